//! All six algorithms on one workload.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use super::document::{Document, Report};
use super::explanation::explain;
use super::words::{duration, percent, seconds, share};
use super::{Allowance, Run, Timeline, Traffic, Workload};
use crate::algorithm::{Algorithm, MAX_LOG_COUNT, Snapshot};
use crate::limiter::timeout_for;
use crate::model::clock::Micros;

/// In Redis, of a counter's value and of each entry in a log.
const STATE_BYTES: usize = size_of::<Snapshot>();

#[derive(Serialize)]
pub struct Comparison {
    #[serde(flatten)]
    allowance: Allowance,
    workload: Workload,
    pub results: Vec<Summary>,
    /// Says so if the limit is too large to simulate as it is.
    scaled: Option<String>,
    /// How to read the results, and what to know before using this limit.
    notes: Vec<String>,
    #[serde(skip)]
    pub runs: Vec<Run>,
}

#[derive(Debug, Serialize)]
pub struct Summary {
    pub algorithm: Algorithm,
    pub accepted: u64,
    /// Every refusal, those of retries too.
    pub throttled: u64,
    /// The share of the clients that got through in the end.
    pub absorbed: f64,
    /// The most that reached the back end in any one period.
    pub peak_per_period: u64,
    pub peak_to_limit: f64,
    pub mean_delay_seconds: f64,
    pub max_delay_seconds: f64,
    /// The most that Redis held, apart from the key.
    pub state_bytes: usize,
    pub complexity: &'static str,
    pub explanation: String,
    #[serde(skip)]
    delays: (Micros, Micros),
}

impl Comparison {
    pub(crate) const COLUMNS: [&str; 8] = [
        "Algorithm",
        "Accepted",
        "Throttled",
        "Absorbed",
        "Most in a period",
        "Delay mean / max",
        "State",
        "Time",
    ];

    /// A preset that may send more than `most_requests` is scaled down, and any other workload refused.
    pub fn new(allowance: Allowance, traffic: &Traffic, most_requests: u64) -> Result<Self> {
        allowance.check()?;
        let notes = notes(&allowance);
        let scale = traffic.scale(&allowance, most_requests);
        let asked = allowance;
        let allowance = asked.divided_by(scale);
        let scaled = (scale > 1).then(|| {
            let (asked, used) = (asked.limit, allowance.limit);
            format!("To keep the workload small, the limit and the traffic are divided by {scale}: the counts are for {used} in a period, not {asked}.")
        });
        let rate = traffic.rate.map(|rate| rate / scale as f64);
        let workload = Workload::new(&Traffic { rate, ..*traffic }, &allowance, most_requests)?;
        let runs: Vec<_> = Algorithm::ALL
            .map(|algorithm| Run::new(allowance.under(algorithm), &workload))
            .into();
        let results = runs
            .iter()
            .map(|run| Summary::of(run, workload.requests))
            .collect();
        Ok(Self {
            allowance,
            workload,
            results,
            scaled,
            notes,
            runs,
        })
    }
}

impl Report for Comparison {
    fn write(&self, document: &mut impl Document) {
        document.title("Rate-limit algorithms compared");
        let setting = [
            format!("Limit: {}.", self.allowance),
            format!("Workload: {}.", self.workload),
        ];
        document.list(setting.into_iter().chain(self.scaled.clone()));
        document.table(Self::COLUMNS, self.results.iter().map(Summary::cells));
        document.list(self.notes.iter().cloned());
        document.heading("Why so many passed");
        for (summary, run) in self.results.iter().zip(&self.runs) {
            document.list([format!("{}: {}", summary.algorithm, summary.explanation)]);
            document.picture(|| Timeline::of(run).svg);
        }
    }
}

fn notes(allowance: &Allowance) -> Vec<String> {
    let queue = Duration::from_micros(allowance.under(Algorithm::LeakyBucket).longest_delay());
    let timeout = timeout_for(queue).as_secs_f64();
    let notes = [
        Some(
            "Most in a period is boundary resilience: the busiest stretch of that length, wherever it starts."
                .to_owned(),
        ),
        (!queue.is_zero()).then(|| {
            format!("leaky_bucket needs an Envoy timeout of {timeout}s to use its whole queue, as it does here.")
        }),
        (allowance.limit > MAX_LOG_COUNT)
            .then(|| format!("A policy cannot use sliding_window_log for a limit above {MAX_LOG_COUNT}.")),
    ];
    notes.into_iter().flatten().collect()
}

impl Summary {
    fn of(run: &Run, clients: u64) -> Self {
        let (algorithm, period) = (run.limit.algorithm, run.limit.period.micros());
        let mut passed_at: Vec<_> = run
            .accepted()
            .map(|reply| reply.at.saturating_add(reply.delay))
            .collect();
        let (accepted, peak_per_period) = (
            passed_at.len() as u64,
            most_within(&passed_at, period) as u64,
        );
        let delays = || run.accepted().map(|reply| reply.delay);
        let mean = delays().map(u128::from).sum::<u128>() / u128::from(accepted.max(1));
        let (mean, longest) = (
            mean.try_into().unwrap_or(Micros::MAX),
            delays().max().unwrap_or_default(),
        );
        let (entries, complexity) = if algorithm == Algorithm::SlidingWindowLog {
            // Requests of the same microsecond share an entry.
            passed_at.dedup();
            (1 + most_within(&passed_at, period), "O(log n)")
        } else {
            (1, "O(1)")
        };
        Self {
            algorithm,
            accepted,
            throttled: run.replies.len() as u64 - accepted,
            absorbed: share(accepted, clients),
            peak_per_period,
            peak_to_limit: share(peak_per_period, run.limit.count),
            mean_delay_seconds: seconds(mean),
            max_delay_seconds: seconds(longest),
            state_bytes: entries * STATE_BYTES,
            complexity,
            explanation: explain(run),
            delays: (mean, longest),
        }
    }

    /// Under [`Comparison::COLUMNS`].
    pub fn cells(&self) -> [String; 8] {
        let (mean, longest) = self.delays;
        [
            self.algorithm.to_string(),
            self.accepted.to_string(),
            self.throttled.to_string(),
            percent(self.absorbed),
            format!(
                "{} ({:.2}x limit)",
                self.peak_per_period, self.peak_to_limit
            ),
            if longest == 0 {
                "none".to_owned()
            } else {
                format!("{} / {}", duration(mean), duration(longest))
            },
            format!("{} B", self.state_bytes),
            self.complexity.to_owned(),
        ]
    }
}

/// The most of these ordered times that any stretch of `length` holds.
fn most_within(times: &[Micros], length: Micros) -> usize {
    let from = |first: usize| times[first..].partition_point(|time| time - times[first] < length);
    (0..times.len()).map(from).max().unwrap_or_default()
}
