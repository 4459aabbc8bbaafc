//! Which column says when a request came.

use anyhow::{Result, anyhow, bail};

use super::options::LogOptions;
use super::row::{Row, plain};
use crate::model::clock::{Micros, SECOND};
use crate::model::files::time::{self, Times};
use crate::model::text::quoted;

/// These are a request's start, whatever other times a line has.
const STARTS: [&str; 3] = ["start_time", "StartUTC", "request_creation_time"];
/// Of several that agree, the first is taken.
const OTHERS: [&str; 9] = [
    "msec",
    "@timestamp",
    "timestamp",
    "datetime",
    "time",
    "ts",
    "time_iso8601",
    "time_local",
    "date",
];

pub(super) fn candidates<'r>(
    row: &'r Row,
    options: &LogOptions,
) -> impl Iterator<Item = usize> + use<'r> {
    let chosen = match &options.time {
        Some(name) => Some(row.namesakes(name)),
        None => row.find(&STARTS).map(|column| vec![column]),
    };
    let others = || {
        OTHERS
            .iter()
            .flat_map(|name| row.namesakes(name))
            .collect::<indexmap::IndexSet<_>>()
            .into_iter()
            .collect()
    };
    chosen.unwrap_or_else(others).into_iter()
}

pub(super) struct TimeField {
    column: usize,
    /// For a time that is only the time of day.
    date: Option<usize>,
    /// NGINX and Caddy log when a request ended. This has the seconds that it took.
    duration: Option<usize>,
    times: Times,
    /// Many lines in a row have the same text.
    latest: (Vec<u8>, Micros),
}

impl TimeField {
    fn at(column: usize, row: &Row, options: &LogOptions) -> Self {
        let duration = match &*plain(row.name(column)) {
            "msec" => row.find(&["request_time"]),
            "ts" if row.find(&["request.uri"]).is_some() => row.find(&["duration"]),
            _ => None,
        };
        Self {
            column,
            date: row.find(&["date"]),
            duration,
            times: Times::new(options.time_format.clone(), options.time_zone.clone()),
            latest: (Vec::new(), 0),
        }
    }

    pub(super) fn columns(&self) -> impl Iterator<Item = usize> + use<> {
        [Some(self.column), self.date, self.duration]
            .into_iter()
            .flatten()
    }

    pub(super) fn describe(&self, row: &Row) -> String {
        let name = quoted(row.name(self.column));
        self.duration.map_or(name.clone(), |duration| {
            format!("{name} less {}", quoted(row.name(duration)))
        })
    }

    pub(super) fn read(&mut self, row: &Row) -> Result<Micros, String> {
        // Seconds have a point. A whole number is in some other unit that Caddy was told to use.
        let duration = Some(row.cell(self.duration))
            .filter(|text| text.contains(&b'.'))
            .and_then(time::seconds);
        Ok(self.logged(row)?.saturating_sub(duration.unwrap_or(0)))
    }

    fn logged(&mut self, row: &Row) -> Result<Micros, String> {
        let text = row.cell(Some(self.column));
        if matches!(text, [_, b':', ..] | [_, _, b':', ..]) {
            return self
                .times
                .read([row.cell(self.date), text].join(&b' ').trim_ascii());
        }
        let (latest_text, latest) = &mut self.latest;
        if text.is_empty() || text != &latest_text[..] {
            *latest = self.times.read(text)?;
            text.clone_into(latest_text);
        }
        Ok(*latest)
    }
}

/// Looks at the first requests, to choose among the columns that may be the time.
#[derive(Default)]
pub(super) struct Chooser {
    /// The best column that has had a time.
    best: Option<usize>,
}

impl Chooser {
    pub(super) fn look_at(&mut self, row: &Row, options: &LogOptions) -> Result<()> {
        let read = |column| {
            Some((
                column,
                TimeField::at(column, row, options).logged(row).ok()?,
            ))
        };
        let mut times: Vec<_> = candidates(row, options).filter_map(read).collect();
        // Beside a date, a small number is how long the request took.
        if times.iter().any(|(_, at)| *at >= time::EARLIEST_UNIX) {
            times.retain(|(_, at)| *at >= time::EARLIEST_UNIX);
        }
        let Some(&(first, at)) = times.first() else {
            return Ok(());
        };
        if let Some((other, _)) = times.iter().find(|(_, other)| other.abs_diff(at) >= SECOND) {
            let [first, other] = [first, *other].map(|column| quoted(row.name(column)));
            bail!(
                "{first} and {other} are different times; say with --time which is the request's"
            );
        }
        self.best = self.best.or(Some(first));
        Ok(())
    }

    pub(super) fn choose(self, row: &Row, options: &LogOptions) -> Result<TimeField> {
        // If none could be read, each line will say why.
        let column = self.best.or_else(|| candidates(row, options).next());
        let has_none = || {
            anyhow!(
                "it has no field with the time; choose one with --time from {}",
                row.listed()
            )
        };
        Ok(TimeField::at(column.ok_or_else(has_none)?, row, options))
    }
}
