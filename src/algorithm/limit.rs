//! What a rule allows.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::calendar::Calendar;
use super::period::Period;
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
    /// So many requests at once. It is a log whose entries leave by their receipts.
    #[serde(skip)]
    Concurrent = 7,
    /// The refusals by another limit, and the ban that they lead to.
    #[serde(skip)]
    Ban = 8,
}

impl Algorithm {
    /// Those that a rate can have.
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
            Self::Concurrent => "concurrent",
            Self::Ban => "ban",
        }
    }

    /// Whether its capacity may differ from its count.
    pub fn is_bucket(self) -> bool {
        match self {
            Self::Gcra | Self::TokenBucket | Self::LeakyBucket => true,
            Self::FixedWindow
            | Self::SlidingWindowLog
            | Self::SlidingWindowCounter
            | Self::Concurrent
            | Self::Ban => false,
        }
    }

    /// Whether it keeps the time of each request.
    pub(crate) fn is_log(self) -> bool {
        matches!(self, Self::SlidingWindowLog | Self::Concurrent)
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
    /// Only a ban has these.
    pub ban_times: Option<Arc<BanTimes>>,
}

impl Limit {
    pub fn new(algorithm: Algorithm, count: u64, period: Period) -> Self {
        Self {
            algorithm,
            count,
            capacity: count,
            period,
            calendar: None,
            ban_times: None,
        }
    }

    /// A ban after so many refusals within one period.
    pub fn ban(after: u64, period: Period, times: BanTimes) -> Self {
        Self {
            capacity: 1,
            ban_times: Some(Arc::new(times)),
            ..Self::new(Algorithm::Ban, after, period)
        }
    }

    /// The largest count that its algorithm can have.
    pub(crate) fn most(&self) -> u64 {
        if self.algorithm.is_log() {
            MAX_LOG_COUNT
        } else {
            MAX_COUNT
        }
    }

    /// Changes the count. A `burst` that was set stays, unless nothing is to pass at all.
    pub(crate) fn set_count(&mut self, count: u64) {
        let count = count.min(self.most());
        if self.capacity == self.count || count == 0 {
            self.capacity = count;
        }
        self.count = count;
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
    /// stops at one period's limit, so that it ends too. Requests at once are bounded by their memory.
    pub(crate) fn ceiling(&self) -> u64 {
        match self.algorithm {
            Algorithm::FixedWindow => 2 * MAX_COUNT,
            Algorithm::Concurrent => 2 * MAX_LOG_COUNT,
            Algorithm::Ban => 0,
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
        let Self { count, period, .. } = self;
        if let Some(times) = &self.ban_times {
            return write!(
                formatter,
                "after {count} refused within {period}, bans for {times}"
            );
        }
        if self.algorithm == Algorithm::Concurrent {
            return write!(formatter, "{count} at once, each for at most {period}");
        }
        write!(formatter, "{count} per {period}, {}", self.algorithm)?;
        if self.algorithm.is_bucket() {
            write!(formatter, ", burst {}", self.capacity)?;
        }
        match &self.calendar {
            Some(calendar) if calendar.first_day() > 1 => write!(
                formatter,
                ", from day {} in {}",
                calendar.first_day(),
                calendar.zone_name()
            ),
            Some(calendar) => write!(formatter, ", by the calendar in {}", calendar.zone_name()),
            None => Ok(()),
        }
    }
}

/// How long bans last.
#[derive(Clone, Debug, PartialEq)]
pub struct BanTimes {
    /// The first ban lasts the first of these, and so on. The last repeats.
    pub lengths: Vec<Period>,
    /// After so long without a ban, the next one is a first one again.
    pub forget_after: Period,
}

impl fmt::Display for BanTimes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lengths: Vec<_> = self.lengths.iter().map(Period::to_string).collect();
        write!(formatter, "{}", lengths.join(", then "))?;
        if lengths.len() > 1 {
            write!(formatter, ", afresh after {}", self.forget_after)?;
        }
        Ok(())
    }
}
