//! What a replay found.

use std::fmt;

use jiff::Timestamp;
use serde::Serialize;

use crate::model::clock::Micros;
use crate::model::text::count;
use crate::simulator::document::{Document, Report};
use crate::simulator::words::{duration, percent, seconds, share};

const MOST_PROBLEMS_KEPT: usize = 20;

#[derive(Debug, Default, Serialize)]
pub(crate) struct Findings {
    pub requests: u64,
    pub refused: u64,
    /// Requests that matched nothing in the policy.
    pub unmatched: u64,
    /// Requests too far out of order to be decided at their own time.
    pub late: u64,
    pub starts: Timestamp,
    pub seconds: f64,
    /// The most that were in memory at once.
    pub most_counters: usize,
    pub rules: Vec<RuleFindings>,
    pub unreadable: u64,
    /// The first of the unreadable lines.
    pub problems: Vec<Problem>,
    pub notes: Vec<String>,
    #[serde(skip)]
    length: Micros,
}

#[derive(Debug, Serialize)]
pub(crate) struct RuleFindings {
    pub rule: String,
    pub limit: String,
    /// Its refusals are those that it would make if it were enforced.
    pub shadow: bool,
    pub requests: u64,
    pub refused: u64,
    pub refused_share: f64,
    /// The most refused first.
    pub callers: Vec<Caller>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Caller {
    pub caller: String,
    pub refused: u64,
    /// Of its first refusal, which tells who it is even while its values are shortened.
    pub line: u64,
}

/// A line that could not be read.
#[derive(Debug, Serialize)]
pub(crate) struct Problem {
    pub line: u64,
    pub cause: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "line {}: {}", self.line, self.cause)
    }
}

impl Findings {
    pub(super) fn count_unreadable(&mut self, problem: Problem) {
        self.unreadable += 1;
        if self.problems.len() < MOST_PROBLEMS_KEPT {
            self.problems.push(problem);
        }
    }

    pub(super) fn set_span(&mut self, first: Micros, last: Micros) {
        self.starts = first
            .try_into()
            .ok()
            .and_then(|at| Timestamp::from_microsecond(at).ok())
            .unwrap_or_default();
        (self.length, self.seconds) = (last - first, seconds(last - first));
    }
}

impl Report for Findings {
    fn write(&self, document: &mut impl Document) {
        document.title("Traffic replayed against the policy");
        let (requests, length) = (count(self.requests, "request"), duration(self.length));
        let facts = [
            Some(format!("{requests} over {length}, from {}.", self.starts)),
            Some(format!(
                "{} ({}) would have been refused.",
                self.refused,
                percent(share(self.refused, self.requests))
            )),
            (self.unmatched > 0).then(|| {
                format!(
                    "{} matched no rule; --descriptor maps fields to keys.",
                    self.unmatched
                )
            }),
            self.problems.first().map(|first| {
                format!(
                    "{} could not be read, starting with {first}.",
                    count(self.unreadable, "line")
                )
            }),
        ];
        document.list(
            facts
                .into_iter()
                .flatten()
                .chain(self.notes.iter().cloned()),
        );
        let row = |RuleFindings {
                       rule,
                       limit,
                       shadow,
                       requests,
                       refused,
                       refused_share,
                       ..
                   }: &RuleFindings| {
            let rule = if *shadow {
                format!("{rule} (shadow)")
            } else {
                rule.clone()
            };
            [
                rule,
                limit.clone(),
                requests.to_string(),
                refused.to_string(),
                percent(*refused_share),
            ]
        };
        document.table(
            ["Rule", "Limit", "Requests", "Refused", "Share"],
            self.rules.iter().map(row),
        );
        if self.rules.iter().any(|rule| !rule.callers.is_empty()) {
            document.heading("Most refused callers");
            let rows = self.rules.iter().flat_map(|rule| {
                rule.callers.iter().map(
                    |Caller {
                         caller,
                         refused,
                         line,
                     }| {
                        [
                            rule.rule.clone(),
                            refused.to_string(),
                            line.to_string(),
                            caller.clone(),
                        ]
                    },
                )
            });
            document.table(["Rule", "Refused", "First on line", "Caller"], rows);
        }
    }
}
