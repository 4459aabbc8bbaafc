//! Which logs to read, and how.

use std::path::PathBuf;
use std::str::FromStr;

use jiff::tz::TimeZone;

use super::descriptor_fields::DescriptorFields;
use super::presets;
use super::template::Template;
use crate::algorithm::Period;
use crate::model::files::time::TimeFormat;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "reading")]
pub(crate) struct LogOptions {
    /// Access logs, CSV or JSON Lines, which may be gzipped; - reads standard input
    #[arg(id = "log", long = "log", value_name = "FILE", num_args = 1..)]
    pub paths: Vec<PathBuf>,
    /// A format string of Envoy or NGINX, for a log in a format of its own
    ///
    /// These are known without it: istio, envoy, alb, main, combined, vhost_combined and common.
    #[arg(long, value_name = "FORMAT", value_parser = presets::named_or_written)]
    pub(super) log_format: Option<Template>,
    /// A descriptor that each line sends [default: those of the policy]
    ///
    /// Each entry is KEY=FIELD, or KEY for a field of that name, or KEY:=VALUE for a constant. A
    /// replay takes several.
    #[arg(long = "descriptor", value_name = "KEY=FIELD,...")]
    pub descriptors: Vec<DescriptorFields>,
    /// Only the lines that have one of these values, or with != none of them; may be repeated
    ///
    /// A value may end with *, as in status=4* or path!=/health,/static/*
    #[arg(long = "where", value_name = "FIELD=VALUE,...")]
    pub conditions: Vec<Condition>,
    /// How many addresses at the end of a list, such as X-Forwarded-For, are your own proxies'
    #[arg(long, value_name = "COUNT", default_value = "0")]
    pub(super) trusted_hops: usize,
    /// The field with each request's cost [default: what the policy's keys say, or 1]
    #[arg(long, value_name = "FIELD")]
    pub cost: Option<String>,
    /// The field with the time [default: the request's start, or the only time that there is]
    #[arg(long, value_name = "FIELD")]
    pub(super) time: Option<String>,
    /// For times that could be read two ways: seconds, milliseconds, or a pattern such as '%d/%m/%Y
    /// %H:%M:%S'
    #[arg(long, value_name = "FORMAT")]
    pub(super) time_format: Option<TimeFormat>,
    /// The zone of times that name none
    #[arg(long, value_name = "ZONE", default_value = "UTC", value_parser = TimeZone::get)]
    pub(super) time_zone: TimeZone,
    /// How far out of order a line may be before the log is sorted on disk
    #[arg(long, value_name = "PERIOD", default_value = "1m")]
    pub(super) reorder: Period,
}

impl LogOptions {
    /// The same, but each line sends only this descriptor.
    pub(crate) fn sending(&self, descriptor: DescriptorFields) -> Self {
        Self {
            descriptors: vec![descriptor],
            ..self.clone()
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Condition {
    pub field: String,
    values: Vec<String>,
    is_negated: bool,
}

impl Condition {
    /// The value, if just one meets it.
    pub(crate) fn only_value(&self) -> Option<&str> {
        match &self.values[..] {
            [value] if !self.is_negated && !value.contains('*') => Some(value),
            _ => None,
        }
    }

    pub(super) fn holds_for(&self, value: &[u8]) -> bool {
        let matches = |wanted: &String| match wanted.strip_suffix('*') {
            Some(start) => value.starts_with(start.as_bytes()),
            None => value == wanted.as_bytes(),
        };
        self.values.iter().any(matches) != self.is_negated
    }
}

impl FromStr for Condition {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let fix = "write FIELD=VALUE or FIELD!=VALUE, such as status=401,403 or status=4*";
        let (field, values) = text.split_once('=').ok_or(fix)?;
        if field.is_empty() || field.ends_with(['<', '>']) || values.starts_with('=') {
            return Err(fix);
        }
        Ok(Self {
            field: field.trim_end_matches('!').trim().to_owned(),
            values: values
                .split(',')
                .map(|value| value.trim().to_owned())
                .collect(),
            is_negated: field.ends_with('!'),
        })
    }
}
