//! What a replay found.

use serde::Serialize;

use crate::simulator::document::{Document, Report};
use crate::simulator::log::{LineName, Summary};
use crate::simulator::words::{percent, share};

#[derive(Debug, Serialize)]
pub(crate) struct Findings {
    #[serde(flatten)]
    pub log: Summary,
    pub refused: u64,
    /// Requests that matched nothing in the policy.
    pub unmatched: u64,
    /// The most that were in memory at once.
    pub most_counters: usize,
    pub rules: Vec<RuleFindings>,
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
    #[serde(flatten)]
    pub line: LineName,
}

impl Report for Findings {
    fn write(&self, document: &mut impl Document) {
        document.title("Traffic replayed against the policy");
        let refused = percent(share(self.refused, self.log.requests));
        let mut facts = vec![
            self.log.headline(),
            format!("{} ({refused}) would have been refused.", self.refused),
        ];
        if self.unmatched > 0 {
            facts.push(format!("{} matched no rule.", self.unmatched));
        }
        document.list(facts.into_iter().chain(self.log.details()));
        document.table(
            ["Rule", "Limit", "Requests", "Refused", "Share"],
            self.rules.iter().map(RuleFindings::row),
        );
        if self.rules.iter().any(|rule| !rule.callers.is_empty()) {
            document.heading("Most refused callers");
            document.table(
                ["Rule", "Refused", "First on line", "Caller"],
                self.rules.iter().flat_map(RuleFindings::rows_of_callers),
            );
        }
    }
}

impl RuleFindings {
    fn row(&self) -> [String; 5] {
        let role = if self.shadow { " (shadow)" } else { "" };
        let share = if self.requests > 0 {
            percent(self.refused_share)
        } else {
            "-".to_owned()
        };
        [
            format!("{}{role}", self.rule),
            self.limit.clone(),
            self.requests.to_string(),
            self.refused.to_string(),
            share,
        ]
    }

    fn rows_of_callers(&self) -> impl Iterator<Item = [String; 4]> {
        let row = |Caller {
                       caller,
                       refused,
                       line,
                   }: &Caller| {
            [
                self.rule.clone(),
                refused.to_string(),
                line.to_string(),
                caller.clone(),
            ]
        };
        self.callers.iter().map(row)
    }
}
