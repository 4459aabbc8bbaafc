//! Puts nearly ordered records in order. Envoy logs a request when it ends, under the time that it
//! began.

use super::log::Record;
use crate::model::clock::Micros;

/// Records are sorted in batches, which for a nearly ordered log costs less than a heap.
const SMALLEST_BATCH: usize = 4_096;
/// The most that are held back after a batch, however little time they span.
const MOST_HELD: usize = 100_000;

pub(super) struct Reorder {
    tolerance: Micros,
    held: Vec<Record>,
    sort_at: usize,
}

impl Reorder {
    pub(super) fn new(tolerance: Micros) -> Self {
        Self {
            tolerance,
            held: Vec::new(),
            sort_at: SMALLEST_BATCH,
        }
    }

    /// Now and then returns the records that no later line should come before.
    pub(super) fn push(&mut self, record: Record) -> Option<Vec<Record>> {
        // Going by this record, not the newest, lets one time far in the future do no lasting harm.
        let settled = record.at.saturating_sub(self.tolerance);
        self.held.push(record);
        if self.held.len() < self.sort_at {
            return None;
        }
        self.sort();
        let ready = self
            .held
            .partition_point(|held| held.at < settled)
            .max(self.held.len().saturating_sub(MOST_HELD));
        self.sort_at = 2 * (self.held.len() - ready) + SMALLEST_BATCH;
        Some(self.held.drain(..ready).collect())
    }

    pub(super) fn finish(mut self) -> Vec<Record> {
        self.sort();
        self.held
    }

    /// Records of the same time keep the order of their lines.
    fn sort(&mut self) {
        self.held.sort_by_key(|record| record.at);
    }
}
