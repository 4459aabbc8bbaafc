//! What a run of the load saw.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use hdrhistogram::Histogram;
use parking_lot::Mutex;
use serde::Serialize;

use super::schedule::Schedule;
use crate::model::clock::{SECOND, micros};

pub(super) struct Tally {
    allowed: u64,
    denied: u64,
    failed: u64,
    late: u64,
    first_error: Option<String>,
    /// Of calls that got a verdict, in microseconds.
    latencies: Histogram<u64>,
}

impl Tally {
    pub(super) fn new() -> Result<Self> {
        let latencies = Histogram::new_with_max(3_600 * SECOND, 3)?;
        Ok(Self {
            allowed: 0,
            denied: 0,
            failed: 0,
            late: 0,
            first_error: None,
            latencies,
        })
    }

    pub(super) fn count(&mut self, outcome: Result<bool>, latency: Duration, late: bool) {
        match outcome {
            Ok(allowed) => {
                *if allowed {
                    &mut self.allowed
                } else {
                    &mut self.denied
                } += 1;
                self.late += u64::from(late);
                self.latencies.saturating_record(micros(latency));
            }
            Err(error) => {
                self.failed += 1;
                self.first_error.get_or_insert_with(|| format!("{error:#}"));
            }
        }
    }

    pub(crate) fn finished(&self) -> u64 {
        self.allowed + self.denied + self.failed
    }

    pub(super) fn sum(tallies: &[Mutex<Self>]) -> Result<Self> {
        tallies
            .iter()
            .map(Mutex::lock)
            .try_fold(Self::new()?, |mut sum, tally| {
                sum.allowed += tally.allowed;
                sum.denied += tally.denied;
                sum.late += tally.late;
                sum.first_error = sum.first_error.or(tally.first_error.clone());
                sum.latencies.add(&tally.latencies)?;
                Ok(sum)
            })
    }

    pub(super) fn report(self, elapsed: Duration, schedule: &Schedule) -> Report {
        let (answered, seconds) = (self.allowed + self.denied, elapsed.as_secs_f64());
        let [p50_us, p90_us, p99_us, p999_us, max_us] =
            [0.5, 0.9, 0.99, 0.999, 1.0].map(|share| self.latencies.value_at_quantile(share));
        let errors = schedule.sent() - answered;
        Report {
            per_second: (answered as f64 / seconds).round(),
            seconds,
            allowed: self.allowed,
            denied: self.denied,
            errors,
            late: self.late,
            unsent: schedule.unsent(),
            p50_us,
            p90_us,
            p99_us,
            p999_us,
            max_us,
            first_error: self
                .first_error
                .or((errors > 0).then(|| "no answer came".to_owned())),
        }
    }
}

#[derive(Serialize)]
pub(super) struct Report {
    per_second: f64,
    seconds: f64,
    allowed: u64,
    denied: u64,
    /// Calls that failed, or were never answered.
    pub errors: u64,
    late: u64,
    unsent: u64,
    p50_us: u64,
    p90_us: u64,
    p99_us: u64,
    p999_us: u64,
    max_us: u64,
    first_error: Option<String>,
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            per_second,
            seconds,
            allowed,
            denied,
            errors,
            late,
            unsent,
            ..
        } = self;
        writeln!(out, "{per_second} decisions a second for {seconds:.1} s")?;
        writeln!(
            out,
            "{allowed} allowed, {denied} denied, {errors} failed; {late} late"
        )?;
        let [p50, p90, p99, p999, max] = [
            self.p50_us,
            self.p90_us,
            self.p99_us,
            self.p999_us,
            self.max_us,
        ]
        .map(|us| us as f64 / 1e3);
        write!(
            out,
            "Latency in ms: p50 {p50:.3}, p90 {p90:.3}, p99 {p99:.3}, p99.9 {p999:.3}, max {max:.3}"
        )?;
        if *unsent > 0 {
            write!(
                out,
                "\n{unsent} calls fell due but were not sent: the service or this load could not keep the rate"
            )?;
        }
        self.first_error
            .as_ref()
            .map_or(Ok(()), |error| write!(out, "\nThe first failure: {error}"))
    }
}
