//! Puts nearly ordered records in order. Envoy logs a request when it ends, under the time that it
//! began.

use super::record::{Place, Record};
use crate::model::clock::Micros;

/// Records are sorted in batches, which for a nearly ordered log costs less than a heap.
const SMALLEST_BATCH: usize = 4_096;
/// The most that are held back after a batch, however little time they span.
const MOST_HELD: usize = 100_000;

/// Records that wait to be sorted.
#[derive(Default)]
pub(super) struct Unsorted {
    pub records: Vec<Record>,
    latest: Micros,
    /// For each file, how many more of its lines went forward in time than back.
    trends: Vec<i64>,
}

impl Unsorted {
    pub(super) fn push(&mut self, record: Record) {
        match self.trends.get_mut(record.place.file()) {
            Some(trend) => *trend += record.at.cmp(&self.latest) as i64,
            None => self.trends.resize(record.place.file() + 1, 0),
        }
        self.latest = record.at;
        self.records.push(record);
    }

    /// Records of the same time keep the order of their lines, or in a file with the newest first, the reverse.
    pub(super) fn sort(&mut self) {
        for record in &mut self.records {
            let is_newest_first = self.trends[record.place.file()] < 0;
            record.turn = if is_newest_first {
                record.place.mirrored()
            } else {
                record.place
            };
        }
        self.records.sort_by_key(Record::order);
    }
}

pub(super) struct Reorder {
    tolerance: Micros,
    held: Unsorted,
    sort_at: usize,
    /// The order of the last record that has left.
    passed: (Micros, Place),
}

/// A record belongs before one that has left already.
#[derive(Debug, thiserror::Error)]
#[error("the log is out of order")]
pub(super) struct OutOfOrder;

impl Reorder {
    pub(super) fn new(tolerance: Micros) -> Self {
        Self {
            tolerance,
            held: Unsorted::default(),
            sort_at: SMALLEST_BATCH,
            passed: Default::default(),
        }
    }

    /// Now and then returns the records that no later line should come before.
    pub(super) fn push(&mut self, record: Record) -> Result<Option<Vec<Record>>, OutOfOrder> {
        // Going by this record, not the newest, lets one time far in the future do no lasting harm.
        let settled = record.at.saturating_sub(self.tolerance);
        self.held.push(record);
        if self.held.records.len() < self.sort_at {
            return Ok(None);
        }
        self.sort()?;
        let held = &mut self.held.records;
        let ready = held
            .partition_point(|record| record.at < settled)
            .max(held.len().saturating_sub(MOST_HELD));
        self.sort_at = 2 * (held.len() - ready) + SMALLEST_BATCH;
        self.passed = held[..ready].last().map_or(self.passed, Record::order);
        Ok(Some(held.drain(..ready).collect()))
    }

    pub(super) fn finish(mut self) -> Result<Vec<Record>, OutOfOrder> {
        self.sort()?;
        Ok(self.held.records)
    }

    fn sort(&mut self) -> Result<(), OutOfOrder> {
        self.held.sort();
        match self.held.records.first() {
            Some(first) if first.order() < self.passed => Err(OutOfOrder),
            _ => Ok(()),
        }
    }
}
