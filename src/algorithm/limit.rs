//! What a rule allows.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::period::{Calendar, Period};
use super::wide::mul_div;
use crate::model::clock::Micros;

/// The largest count or capacity. Twice this is still exact in the doubles that Lua counts with.
pub const MAX_COUNT: u64 = 1_000_000_000_000_000;
/// The largest count of a sliding log, which keeps an entry for each admitted request.
pub const MAX_LOG_COUNT: u64 = 10_000;

/// How usage is counted.
// The numbers are part of every counter's key in Redis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Algorithm {
    /// A steady rate with room for a burst.
    Gcra = 1,
    /// The same verdicts as GCRA, told as tokens that refill.
    TokenBucket = 2,
    /// Holds each answer until the request's turn, so that requests leave evenly spaced.
    LeakyBucket = 3,
    /// A count that starts afresh in each window.
    FixedWindow = 4,
    /// Remembers each request for one period.
    SlidingWindowLog = 5,
    /// This window's count plus a fading share of the last one's.
    SlidingWindowCounter = 6,
}

impl Algorithm {
    pub const ALL: [Self; 6] = [
        Self::Gcra,
        Self::TokenBucket,
        Self::LeakyBucket,
        Self::FixedWindow,
        Self::SlidingWindowLog,
        Self::SlidingWindowCounter,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Gcra => "gcra",
            Self::TokenBucket => "token_bucket",
            Self::LeakyBucket => "leaky_bucket",
            Self::FixedWindow => "fixed_window",
            Self::SlidingWindowLog => "sliding_window_log",
            Self::SlidingWindowCounter => "sliding_window_counter",
        }
    }

    /// Whether its capacity may differ from its count.
    pub fn is_bucket(self) -> bool {
        match self {
            Self::Gcra | Self::TokenBucket | Self::LeakyBucket => true,
            Self::FixedWindow | Self::SlidingWindowLog | Self::SlidingWindowCounter => false,
        }
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

/// `count` units in each `period`, of which at most `capacity` are in use at once.
#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    pub algorithm: Algorithm,
    pub count: u64,
    pub capacity: u64,
    pub period: Period,
    /// Set for a fixed window that follows the calendar instead of the Unix epoch.
    pub calendar: Option<Calendar>,
}

impl Limit {
    pub fn new(algorithm: Algorithm, count: u64, period: Period) -> Self {
        Self {
            algorithm,
            count,
            capacity: count,
            period,
            calendar: None,
        }
    }

    /// Sets the capacity of a bucket. A window has none apart from its count.
    pub fn with_burst(self, burst: u64) -> Self {
        if self.algorithm.is_bucket() {
            Self {
                capacity: burst,
                ..self
            }
        } else {
            self
        }
    }

    /// How long the last request in a full leaky bucket waits for its turn.
    pub(crate) fn longest_delay(&self) -> Micros {
        if self.algorithm != Algorithm::LeakyBucket || self.count == 0 {
            return 0;
        }
        let (whole, rest) = mul_div(
            self.capacity.saturating_sub(1),
            self.period.micros(),
            self.count,
        );
        whole.saturating_add(u64::from(rest > 0))
    }

    /// The most that a counter records.
    ///
    /// A fixed window's debt ends with the window, so only the arithmetic bounds it. Any other debt
    /// stops at one period's limit, so that it ends too.
    pub(crate) fn ceiling(&self) -> u64 {
        match self.algorithm {
            Algorithm::FixedWindow => 2 * MAX_COUNT,
            Algorithm::Gcra
            | Algorithm::TokenBucket
            | Algorithm::LeakyBucket
            | Algorithm::SlidingWindowLog
            | Algorithm::SlidingWindowCounter => self.capacity + self.count,
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{} per {}, {}",
            self.count, self.period, self.algorithm
        )?;
        if self.algorithm.is_bucket() {
            write!(formatter, ", burst {}", self.capacity)?;
        }
        match &self.calendar {
            Some(calendar) => write!(formatter, ", by the calendar in {}", calendar.zone_name()),
            None => Ok(()),
        }
    }
}
