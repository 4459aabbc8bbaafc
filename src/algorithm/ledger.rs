//! One face for the state of all algorithms.

use super::bucket::Bucket;
use super::fixed_window::FixedWindow;
use super::limit::{Algorithm, Limit};
use super::sliding_counter::SlidingCounter;
use super::sliding_log::SlidingLog;
use super::snapshot::{Snapshot, View};
use crate::model::clock::Micros;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Ledger {
    Bucket(Bucket),
    Fixed(FixedWindow),
    Sliding(SlidingCounter),
    Log(Box<SlidingLog>),
}

impl Ledger {
    pub(super) fn new(algorithm: Algorithm) -> Self {
        match algorithm {
            Algorithm::FixedWindow => Self::Fixed(FixedWindow::default()),
            Algorithm::SlidingWindowCounter => Self::Sliding(SlidingCounter::default()),
            Algorithm::SlidingWindowLog => Self::Log(Box::default()),
            Algorithm::Gcra | Algorithm::TokenBucket | Algorithm::LeakyBucket => {
                Self::Bucket(Bucket::default())
            }
        }
    }

    pub(super) fn snapshot(&self, limit: &Limit, now: Micros, needed: u64) -> Snapshot {
        let view = match self {
            Self::Bucket(bucket) => View::Bucket(bucket.advanced(limit, now)),
            Self::Fixed(window) => View::Fixed(window.advanced(limit, now)),
            Self::Sliding(counter) => View::Sliding(counter.advanced(limit, now)),
            Self::Log(log) => View::Log(log.summary(limit, now, needed)),
        };
        view.snapshot()
    }

    /// Brings the ledger up to `now`, as every change needs first.
    pub(super) fn advance(&mut self, limit: &Limit, now: Micros) {
        match self {
            Self::Bucket(bucket) => *bucket = bucket.advanced(limit, now),
            Self::Fixed(window) => *window = window.advanced(limit, now),
            Self::Sliding(counter) => *counter = counter.advanced(limit, now),
            Self::Log(log) => log.advance(limit, now),
        }
    }

    /// Records `cost`, or as much as fits under the limit's ceiling. A log enters it at time `stamp`.
    pub(crate) fn add(&mut self, limit: &Limit, now: Micros, stamp: Micros, cost: u64) {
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

    pub(super) fn refund(&mut self, limit: &Limit, units: u64) {
        match self {
            Self::Bucket(bucket) => bucket.lower(limit, (units, 0)),
            Self::Fixed(window) => window.count = window.count.saturating_sub(units),
            Self::Sliding(counter) => counter.current = counter.current.saturating_sub(units),
            Self::Log(log) => log.refund(units),
        }
    }

    /// Returns what is still held of the `units` whose charge left the ledger as `charged`.
    pub(super) fn give_back(&mut self, limit: &Limit, units: u64, charged: Snapshot) {
        match self {
            Self::Bucket(bucket) => bucket.give_back(limit, units, charged.bucket()),
            Self::Fixed(window) => window.give_back(units, charged.fixed_window()),
            Self::Sliding(counter) => counter.give_back(limit, units, charged.sliding_counter()),
            Self::Log(log) => log.give_back(units, charged.log().newest),
        }
    }

    pub(super) fn log(&self) -> Option<&SlidingLog> {
        if let Self::Log(log) = self {
            Some(log)
        } else {
            None
        }
    }
}
