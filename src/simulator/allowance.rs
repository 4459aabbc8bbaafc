//! A limit before its algorithm is chosen.

use std::fmt;

use anyhow::{Result, ensure};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::words::seconds;
use crate::algorithm::{Algorithm, Limit, MAX_COUNT, MAX_LOG_COUNT, Period};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct Allowance {
    /// Requests in each period
    #[arg(long, default_value_t = 20, value_name = "COUNT")]
    pub limit: u64,
    /// Such as 500ms, 60s, 1h or 1d
    #[arg(long, default_value = "60s")]
    #[serde(serialize_with = "write_period", deserialize_with = "read_period")]
    pub period: Period,
    /// The capacity of a bucket [default: the limit]
    #[arg(long, value_name = "COUNT")]
    pub burst: Option<u64>,
}

impl Allowance {
    pub(super) fn check(&self) -> Result<()> {
        ensure!(
            (1..=MAX_COUNT).contains(&self.limit),
            "the limit must be from 1 to 10^15"
        );
        ensure!(
            (1..=MAX_COUNT).contains(&self.capacity()),
            "the burst is the whole capacity, from 1 to 10^15"
        );
        Ok(())
    }

    pub(super) fn divided_by(self, scale: u64) -> Self {
        Self {
            limit: self.limit.div_ceil(scale),
            burst: self.burst.map(|burst| burst.div_ceil(scale)),
            ..self
        }
    }

    pub(super) fn capacity(&self) -> u64 {
        self.burst.unwrap_or(self.limit)
    }

    pub(super) fn per_second(&self) -> f64 {
        self.limit as f64 / seconds(self.period.micros())
    }

    pub(super) fn under(&self, algorithm: Algorithm) -> Limit {
        Limit::new(algorithm, self.limit, self.period).with_burst(self.capacity())
    }

    /// Only a limit that a policy may hold.
    pub(super) fn usable_under(&self, algorithm: Algorithm) -> Result<Limit> {
        self.check()?;
        ensure!(
            algorithm != Algorithm::SlidingWindowLog || self.limit <= MAX_LOG_COUNT,
            "a sliding_window_log can count at most {MAX_LOG_COUNT}; use sliding_window_counter"
        );
        Ok(self.under(algorithm))
    }
}

impl fmt::Display for Allowance {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{} per {}, with a capacity of {} for buckets",
            self.limit,
            self.period,
            self.capacity()
        )
    }
}

fn write_period<S: Serializer>(period: &Period, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(period)
}

fn read_period<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Period, D::Error> {
    String::deserialize(deserializer)?
        .parse()
        .map_err(serde::de::Error::custom)
}
