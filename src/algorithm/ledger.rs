//! One face for all algorithms: a [`Ledger`] is changed, and a [`Snapshot`] of it is asked questions.

use super::bucket::Bucket;
use super::fixed_window::FixedWindow;
use super::sliding_counter::SlidingCounter;
use super::sliding_log::{LogSummary, SlidingLog};
use super::{Algorithm, Limit, Terms};
use crate::clock::Micros;

/// A ledger as three numbers, whose meaning depends on the algorithm. The Redis script stores and returns the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Snapshot(pub [u64; 3]);

enum View {
    Bucket(Bucket),
    Fixed(FixedWindow),
    Sliding(SlidingCounter),
    Log(LogSummary),
}

impl View {
    fn snapshot(&self) -> Snapshot {
        Snapshot(match *self {
            Self::Bucket(Bucket { whole, parts, at }) => [whole, parts, at],
            Self::Fixed(FixedWindow { count, ends }) => [count, 0, ends],
            Self::Sliding(SlidingCounter {
                current,
                previous,
                starts,
            }) => [current, previous, starts],
            Self::Log(LogSummary {
                held,
                blocking,
                newest,
            }) => [held, blocking, newest],
        })
    }

    fn held(&self, limit: &Limit, now: Micros) -> u64 {
        match self {
            Self::Bucket(bucket) => bucket.held(),
            Self::Fixed(window) => window.count,
            Self::Sliding(counter) => counter.held(limit, now),
            Self::Log(log) => log.held,
        }
    }
}

impl Snapshot {
    fn bucket(self) -> Bucket {
        let [whole, parts, at] = self.0;
        Bucket { whole, parts, at }
    }

    fn fixed_window(self) -> FixedWindow {
        let [count, _, ends] = self.0;
        FixedWindow { count, ends }
    }

    fn sliding_counter(self) -> SlidingCounter {
        let [current, previous, starts] = self.0;
        SlidingCounter {
            current,
            previous,
            starts,
        }
    }

    fn log(self) -> LogSummary {
        let [held, blocking, newest] = self.0;
        LogSummary {
            held,
            blocking,
            newest,
        }
    }

    fn view(self, limit: &Limit, now: Micros) -> View {
        match limit.algorithm {
            Algorithm::FixedWindow => View::Fixed(self.fixed_window().advanced(limit, now)),
            Algorithm::SlidingWindowCounter => {
                View::Sliding(self.sliding_counter().advanced(limit, now))
            }
            Algorithm::SlidingWindowLog => View::Log(self.log()),
            _ => View::Bucket(self.bucket().advanced(limit, now)),
        }
    }

    /// Units in use, rounded up.
    pub fn held(self, limit: &Limit, now: Micros) -> u64 {
        self.view(limit, now).held(limit, now)
    }

    /// Units in use with their fraction, for drawing.
    pub fn usage(self, limit: &Limit, now: Micros) -> f64 {
        let period = limit.period.micros() as f64;
        match self.view(limit, now) {
            View::Bucket(bucket) => bucket.whole as f64 + bucket.parts as f64 / period,
            View::Sliding(SlidingCounter {
                current,
                previous,
                starts,
            }) => {
                current as f64
                    + previous as f64 * (1.0 - now.saturating_sub(starts) as f64 / period)
            }
            whole => whole.held(limit, now) as f64,
        }
    }

    /// Whole units left.
    pub fn remaining(self, limit: &Limit, now: Micros) -> u64 {
        limit.capacity.saturating_sub(self.held(limit, now))
    }

    /// The wait until nothing is in use.
    pub fn reset_after(self, limit: &Limit, now: Micros) -> Micros {
        self.wait_for(limit, now, 0)
    }

    /// With the terms' cost added, or refunded. For a log it is an estimate, since the entries are not here.
    pub fn after(self, terms: &Terms, now: Micros) -> Self {
        let limit = &terms.limit;
        let Self([mut units, second, mut time]) = self.view(limit, now).snapshot();
        if terms.needs_room() {
            units += terms
                .cost
                .min(limit.ceiling().saturating_sub(self.held(limit, now)));
            time = if limit.algorithm == Algorithm::SlidingWindowLog {
                time.max(now)
            } else {
                time
            };
        } else {
            units = units.saturating_sub(terms.cost);
        }
        Self([units, second, time])
    }

    pub fn fits(self, terms: &Terms, now: Micros) -> bool {
        !terms.needs_room()
            || (self.held(&terms.limit, now) + terms.needed() <= terms.limit.capacity
                && self.overdue(terms, now) == 0)
    }

    /// The shortest wait after which the terms fit; one period if they never can.
    pub fn retry_after(self, terms: &Terms, now: Micros) -> Micros {
        match terms.limit.capacity.checked_sub(terms.needed()) {
            Some(level) => self
                .wait_for(&terms.limit, now, level)
                .max(self.overdue(terms, now)),
            None => terms.limit.period.micros(),
        }
    }

    /// How long a leaky bucket holds the request whose cost has just gone into this snapshot.
    pub fn delay(self, terms: &Terms) -> Micros {
        if terms.takes_a_turn() {
            self.bucket().time_to(&terms.limit, terms.cost)
        } else {
            0
        }
    }

    /// How far the request's turn in a leaky bucket lies beyond what its caller will wait.
    fn overdue(self, terms: &Terms, now: Micros) -> Micros {
        let Some(max_delay) = terms.max_delay.filter(|_| terms.takes_a_turn()) else {
            return 0;
        };
        self.bucket()
            .advanced(&terms.limit, now)
            .turn(&terms.limit, terms.ahead)
            .saturating_sub(max_delay)
    }

    fn wait_for(self, limit: &Limit, now: Micros, level: u64) -> Micros {
        let view = self.view(limit, now);
        if view.held(limit, now) <= level {
            return 0;
        }
        let falls_at = match view {
            View::Bucket(bucket) => bucket.at.saturating_add(bucket.time_to(limit, level)),
            View::Fixed(window) => window.falls_at(),
            View::Sliding(counter) => counter.falls_at(limit, level),
            View::Log(log) => log.falls_at(limit, level),
        };
        falls_at.saturating_sub(now)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Ledger {
    Bucket(Bucket),
    Fixed(FixedWindow),
    Sliding(SlidingCounter),
    Log(Box<SlidingLog>),
}

impl Ledger {
    pub fn new(algorithm: Algorithm) -> Self {
        match algorithm {
            Algorithm::FixedWindow => Self::Fixed(FixedWindow::default()),
            Algorithm::SlidingWindowCounter => Self::Sliding(SlidingCounter::default()),
            Algorithm::SlidingWindowLog => Self::Log(Box::default()),
            _ => Self::Bucket(Bucket::default()),
        }
    }

    pub fn snapshot(&self, limit: &Limit, now: Micros, needed: u64) -> Snapshot {
        let view = match self {
            Self::Bucket(bucket) => View::Bucket(bucket.advanced(limit, now)),
            Self::Fixed(window) => View::Fixed(window.advanced(limit, now)),
            Self::Sliding(counter) => View::Sliding(counter.advanced(limit, now)),
            Self::Log(log) => View::Log(log.summary(limit, now, needed)),
        };
        view.snapshot()
    }

    /// Brings the ledger up to `now`, as every change needs first.
    pub fn advance(&mut self, limit: &Limit, now: Micros) {
        match self {
            Self::Bucket(bucket) => *bucket = bucket.advanced(limit, now),
            Self::Fixed(window) => *window = window.advanced(limit, now),
            Self::Sliding(counter) => *counter = counter.advanced(limit, now),
            Self::Log(log) => log.advance(limit, now),
        }
    }

    /// Records `cost`, or as much as fits under the limit's ceiling. A log enters it at time `stamp`.
    pub fn add(&mut self, limit: &Limit, now: Micros, stamp: Micros, cost: u64) {
        let units = cost.min(
            limit
                .ceiling()
                .saturating_sub(self.snapshot(limit, now, 0).held(limit, now)),
        );
        match self {
            _ if units == 0 => {}
            Self::Bucket(bucket) => bucket.whole += units,
            Self::Fixed(window) => window.count += units,
            Self::Sliding(counter) => counter.current += units,
            Self::Log(log) => log.add(stamp, units),
        }
    }

    pub fn refund(&mut self, limit: &Limit, units: u64) {
        match self {
            Self::Bucket(bucket) => bucket.lower(limit, (units, 0)),
            Self::Fixed(window) => window.count = window.count.saturating_sub(units),
            Self::Sliding(counter) => counter.current = counter.current.saturating_sub(units),
            Self::Log(log) => log.refund(units),
        }
    }

    /// Returns what is still held of the `units` whose charge left the ledger as `charged`.
    pub fn give_back(&mut self, limit: &Limit, units: u64, charged: Snapshot) {
        match self {
            Self::Bucket(bucket) => bucket.give_back(limit, units, charged.bucket()),
            Self::Fixed(window) => window.give_back(units, charged.fixed_window()),
            Self::Sliding(counter) => counter.give_back(limit, units, charged.sliding_counter()),
            Self::Log(log) => log.give_back(units, charged.log().newest),
        }
    }

    pub fn log(&self) -> Option<&SlidingLog> {
        if let Self::Log(log) = self {
            Some(log)
        } else {
            None
        }
    }
}
