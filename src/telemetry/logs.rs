//! Logs, on standard error.

use std::fmt;
use std::io::IsTerminal;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogSettings {
    pub level: String,
    pub format: LogFormat,
    /// The names of two fields of a JSON line.
    pub time_field: String,
    pub message_field: String,
}

impl Default for LogSettings {
    fn default() -> Self {
        let (time_field, message_field) = ("timestamp".to_owned(), "message".to_owned());
        Self {
            level: "info".to_owned(),
            format: LogFormat::Text,
            time_field,
            message_field,
        }
    }
}

impl LogSettings {
    pub fn install(&self) -> Result<()> {
        let level: LevelFilter = self
            .level
            .parse()
            .ok()
            .context("log.level must be error, warn, info or debug")?;
        // At finer levels libraries print whole frames and commands, credentials included.
        let filter = Targets::new()
            .with_target("penstock", level)
            .with_default(level.min(LevelFilter::WARN));
        let filter = filter.with_target("metrics_exporter_dogstatsd", LevelFilter::OFF);
        let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
        let layer = match self.format {
            LogFormat::Text => layer
                .with_ansi(std::io::stderr().is_terminal())
                .with_target(false)
                .boxed(),
            LogFormat::Json => layer.event_format(JsonLine(self.clone())).boxed(),
        };
        Ok(tracing_subscriber::registry()
            .with(layer)
            .with(filter)
            .try_init()?)
    }
}

struct JsonLine(LogSettings);

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static>
    FormatEvent<S, N> for JsonLine
{
    fn format_event(
        &self,
        _: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let (mut fields, mut time) = (Fields(Map::new()), String::new());
        event.record(&mut fields);
        SystemTime.format_time(&mut Writer::new(&mut time))?;
        let Fields(mut fields) = fields;
        let message = fields.remove("message").unwrap_or_default();
        fields.insert(self.0.message_field.clone(), message);
        fields.insert(self.0.time_field.clone(), time.into());
        fields.insert(
            "level".to_owned(),
            event.metadata().level().as_str().to_lowercase().into(),
        );
        writeln!(writer, "{}", Value::Object(fields))
    }
}

struct Fields(Map<String, Value>);

impl Visit for Fields {
    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.insert(field.name().to_owned(), value.into());
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().to_owned(), value.into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
