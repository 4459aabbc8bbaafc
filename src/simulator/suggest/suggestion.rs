//! What `suggest` found.

use serde::Serialize;

use super::candidates::Candidate;
use crate::model::text::count;
use crate::simulator::document::{Document, Report};
use crate::simulator::log::Summary;
use crate::simulator::words::{percent, share};

/// The shares of callers that peaks are shown for, in thousandths, with their headings.
pub(super) const PERCENTILES: [(usize, &str); 5] = [
    (500, "Median"),
    (900, "90%"),
    (990, "99%"),
    (999, "99.9%"),
    (1_000, "Most"),
];

#[derive(Debug, Serialize)]
pub(crate) struct Suggestion {
    #[serde(flatten)]
    pub log: Summary,
    pub callers: u64,
    /// The requests that name no caller.
    pub unmatched: u64,
    pub peaks: Vec<Peak>,
    pub period: String,
    pub candidates: Vec<Candidate>,
    /// That of the tightest candidate which refuses at most one caller in a hundred.
    pub policy: String,
    #[serde(skip)]
    pub plot: String,
}

#[derive(Debug, Serialize)]
pub(crate) struct Peak {
    pub within: String,
    /// For each of [`PERCENTILES`].
    pub percentiles: [u64; PERCENTILES.len()],
}

impl Report for Suggestion {
    fn write(&self, document: &mut impl Document) {
        document.title("Limits that fit this traffic");
        let mut facts = vec![
            self.log.headline(),
            format!("They came from {}.", count(self.callers, "caller")),
        ];
        if self.unmatched > 0 {
            facts.push(format!(
                "{} named no caller, and would not be limited.",
                self.unmatched
            ));
        }
        document.list(facts.into_iter().chain(self.log.details()));

        document.heading("Callers' bursts and peak rates");
        let header: [_; 6] = with_first("Most within", PERCENTILES.map(|(_, heading)| heading));
        let row = |peak: &Peak| {
            with_first(
                peak.within.clone(),
                peak.percentiles.map(|most| most.to_string()),
            )
        };
        document.table(header, self.peaks.iter().map(row));
        document.picture(|| self.plot.clone());

        document.heading("Candidates");
        let row = |candidate: &Candidate| {
            let with_share = |part, whole| format!("{part} ({})", percent(share(part, whole)));
            [
                format!("{} per {}", candidate.count, self.period),
                candidate.burst.to_string(),
                with_share(candidate.refused_callers, self.callers),
                with_share(candidate.refused, self.log.requests),
            ]
        };
        document.table(
            ["Limit", "Burst", "Callers refused", "Requests refused"],
            self.candidates.iter().map(row),
        );

        document.heading("The tightest that refuses at most 1% of callers");
        document.code(&self.policy);
    }
}

fn with_first<T: Clone>(first: T, rest: [T; 5]) -> [T; 6] {
    std::array::from_fn(|index| {
        index
            .checked_sub(1)
            .map_or(&first, |index| &rest[index])
            .clone()
    })
}
