//! A counter at one moment, and the questions that it can answer.

use super::ban::Conduct;
use super::bucket::Bucket;
use super::fixed_window::FixedWindow;
use super::limit::{Algorithm, Limit};
use super::sliding_counter::SlidingCounter;
use super::sliding_log::LogSummary;
use crate::model::clock::Micros;

/// A counter as three numbers, whose meaning depends on the algorithm. The Redis script stores and
/// returns the same three.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Snapshot(pub [u64; 3]);

/// A snapshot's numbers under the names that its algorithm gives them.
pub(super) enum View {
    Bucket(Bucket),
    Fixed(FixedWindow),
    Sliding(SlidingCounter),
    Log(LogSummary),
    Ban(Conduct),
}

impl View {
    pub(super) fn snapshot(&self) -> Snapshot {
        Snapshot(match self {
            Self::Bucket(bucket) => [bucket.whole, bucket.parts, bucket.at],
            Self::Fixed(window) => [window.count, 0, window.ends],
            Self::Sliding(counter) => [counter.current, counter.previous, counter.starts],
            Self::Log(log) => [log.held, log.blocking, log.newest],
            Self::Ban(conduct) => conduct.numbers(),
        })
    }

    pub(super) fn held(&self, limit: &Limit, now: Micros) -> u64 {
        match self {
            Self::Bucket(bucket) => bucket.held(),
            Self::Fixed(window) => window.count,
            Self::Sliding(counter) => counter.held(limit, now),
            Self::Log(log) => log.held,
            Self::Ban(conduct) => conduct.is_banned(now).into(),
        }
    }
}

impl Snapshot {
    pub(super) fn bucket(self) -> Bucket {
        let [whole, parts, at] = self.0;
        Bucket { whole, parts, at }
    }

    pub(super) fn fixed_window(self) -> FixedWindow {
        let [count, _, ends] = self.0;
        FixedWindow { count, ends }
    }

    pub(super) fn sliding_counter(self) -> SlidingCounter {
        let [current, previous, starts] = self.0;
        SlidingCounter {
            current,
            previous,
            starts,
        }
    }

    pub(super) fn log(self) -> LogSummary {
        let [held, blocking, newest] = self.0;
        LogSummary {
            held,
            blocking,
            newest,
        }
    }

    pub(crate) fn conduct(self) -> Conduct {
        Conduct::from_numbers(self.0)
    }

    /// The counter as it will be at `now`, if nobody calls until then.
    pub(super) fn view(self, limit: &Limit, now: Micros) -> View {
        match limit.algorithm {
            Algorithm::Gcra | Algorithm::TokenBucket | Algorithm::LeakyBucket => {
                View::Bucket(self.bucket().advanced(limit, now))
            }
            Algorithm::FixedWindow => View::Fixed(self.fixed_window().advanced(limit, now)),
            Algorithm::SlidingWindowCounter => {
                View::Sliding(self.sliding_counter().advanced(limit, now))
            }
            Algorithm::SlidingWindowLog | Algorithm::Concurrent => View::Log(self.log()),
            Algorithm::Ban => View::Ban(self.conduct().advanced(limit, now)),
        }
    }

    /// The units in use, rounded up.
    pub fn held(self, limit: &Limit, now: Micros) -> u64 {
        self.view(limit, now).held(limit, now)
    }

    /// The units in use with their fraction, for drawing.
    pub(crate) fn usage(self, limit: &Limit, now: Micros) -> f64 {
        let period = limit.period.micros() as f64;
        match self.view(limit, now) {
            View::Bucket(bucket) => bucket.whole as f64 + bucket.parts as f64 / period,
            view @ (View::Fixed(_) | View::Sliding(_) | View::Log(_) | View::Ban(_)) => {
                view.held(limit, now) as f64
            }
        }
    }

    /// The whole units that are left.
    pub fn remaining(self, limit: &Limit, now: Micros) -> u64 {
        limit.capacity.saturating_sub(self.held(limit, now))
    }

    /// The wait until nothing is in use.
    pub fn reset_after(self, limit: &Limit, now: Micros) -> Micros {
        self.wait_for(limit, now, 0)
    }

    /// The wait until a store can forget the counter.
    pub(crate) fn lasts(self, limit: &Limit, now: Micros) -> Micros {
        if limit.algorithm == Algorithm::Ban {
            return self.conduct().clear_at(limit).saturating_sub(now);
        }
        self.reset_after(limit, now)
    }

    /// `None` unless the limit is a fixed window.
    pub(crate) fn rest_of_window(self, limit: &Limit, now: Micros) -> Option<Micros> {
        match self.view(limit, now) {
            View::Fixed(window) => Some(window.ends - now),
            View::Bucket(_) | View::Sliding(_) | View::Log(_) | View::Ban(_) => None,
        }
    }

    /// The wait until at most `level` units are in use.
    pub(super) fn wait_for(self, limit: &Limit, now: Micros, level: u64) -> Micros {
        let view = self.view(limit, now);
        if view.held(limit, now) <= level {
            return 0;
        }
        let falls_at = match view {
            View::Bucket(bucket) => bucket.at.saturating_add(bucket.time_to(limit, level)),
            View::Fixed(window) => window.ends,
            View::Sliding(counter) => counter.falls_at(limit, level),
            View::Log(log) => log.falls_at(limit, level),
            View::Ban(conduct) => conduct.banned_until,
        };
        falls_at.saturating_sub(now)
    }
}
