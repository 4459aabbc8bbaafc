//! What reading the logs came to, apart from what was done with their requests.

use std::fmt;

use indexmap::IndexSet;
use jiff::Timestamp;
use serde::Serialize;

use super::record::{Place, Record};
use crate::model::clock::{Micros, SECOND};
use crate::model::text::count;
use crate::simulator::words::{duration, seconds};

const MOST_PROBLEMS_KEPT: usize = 20;

#[derive(Debug, Default, Serialize)]
pub(crate) struct Summary {
    pub requests: u64,
    starts: Timestamp,
    seconds: f64,
    /// How the files were read. What holds for several is said once.
    pub(super) read_as: IndexSet<String>,
    /// The requests that `--where` left out.
    pub(super) left_out: u64,
    /// The lines that stand for no request, such as the proxy's own messages.
    pub(super) other_lines: u64,
    pub unreadable: u64,
    /// The first of the unreadable lines.
    problems: Vec<Problem>,
    pub notes: Vec<String>,
    #[serde(skip)]
    pub(super) files: Vec<String>,
    #[serde(skip)]
    pub(super) first_other_line: Option<Place>,
    #[serde(skip)]
    span: Option<(Micros, Micros)>,
    #[serde(skip)]
    has_fractions_of_seconds: bool,
}

/// A line, with its file if there are several.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct LineName {
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
    line: u64,
}

impl fmt::Display for LineName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.line)?;
        self.file
            .iter()
            .try_for_each(|file| write!(formatter, " of {file}"))
    }
}

/// A line that could not be read.
#[derive(Debug, Serialize)]
pub(crate) struct Problem {
    #[serde(flatten)]
    pub(super) line: LineName,
    pub(super) cause: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "line {}: {}", self.line, self.cause)
    }
}

impl Summary {
    pub(super) fn of_files(files: Vec<String>) -> Self {
        Self {
            files,
            ..Self::default()
        }
    }

    pub(crate) fn name(&self, place: Place) -> LineName {
        LineName {
            file: (self.files.len() > 1).then(|| self.files[place.file()].clone()),
            line: place.line(),
        }
    }

    pub(super) fn count_request(&mut self, Record { at, .. }: &Record) {
        self.requests += 1;
        self.has_fractions_of_seconds |= at % SECOND != 0;
        let (first, last) = self.span.unwrap_or((*at, *at));
        self.span = Some((first.min(*at), last.max(*at)));
    }

    pub(super) fn count_unreadable(&mut self, problem: Problem) {
        self.unreadable += 1;
        if self.problems.len() < MOST_PROBLEMS_KEPT {
            self.problems.push(problem);
        }
    }

    pub(super) fn finish(&mut self) {
        let (first, _) = self.span.unwrap_or_default();
        let starts = first
            .try_into()
            .ok()
            .and_then(|at| Timestamp::from_microsecond(at).ok());
        self.starts = starts.unwrap_or_default();
        self.seconds = seconds(self.length());
    }

    pub(crate) fn length(&self) -> Micros {
        self.span.map_or(0, |(first, last)| last - first)
    }

    /// Says so if the log's times are too coarse for a limit that works within a second.
    pub(crate) fn note_coarse_times(&mut self, period: Micros) {
        if !self.has_fractions_of_seconds && period <= SECOND {
            self.notes.push("The log has only whole seconds, so the requests of each count as arriving at once.".to_owned());
        }
    }

    pub(crate) fn headline(&self) -> String {
        format!(
            "{} over {}, from {}.",
            count(self.requests, "request"),
            duration(self.length()),
            self.starts
        )
    }

    /// The rest, in sentences.
    pub(crate) fn details(&self) -> Vec<String> {
        let mut details: Vec<_> = self.read_as.iter().cloned().collect();
        if self.left_out > 0 {
            details.push(format!(
                "--where left out {}.",
                count(self.left_out, "request")
            ));
        }
        if let Some(first) = self.first_other_line {
            let (lines, first) = (count(self.other_lines, "line"), self.name(first));
            details.push(format!(
                "{lines} held no request, starting with line {first}."
            ));
        }
        if let Some(first) = self.problems.first() {
            details.push(format!(
                "{} could not be read, starting with {first}.",
                count(self.unreadable, "line")
            ));
        }
        details.extend(self.notes.iter().cloned());
        details
    }
}
