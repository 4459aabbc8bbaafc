//! Sliding window log: every unit is held for exactly one period.

use std::collections::VecDeque;

use super::limit::Limit;
use crate::model::clock::Micros;

/// Running totals rather than counts, so that every question is a binary search.
#[derive(Clone, Copy, Debug)]
struct Entry {
    at: Micros,
    total: u64,
}

#[derive(Clone, Debug, Default)]
pub(super) struct SlidingLog {
    /// The running total before the first entry.
    base: u64,
    entries: VecDeque<Entry>,
}

/// As much of a log as one answer needs.
#[derive(Clone, Copy, Debug)]
pub(super) struct LogSummary {
    pub held: u64,
    /// The time of the entry whose leaving makes room for the request that was asked about.
    pub blocking: Micros,
    pub newest: Micros,
}

impl LogSummary {
    /// When usage, now above `level`, is down to it. Only zero and the level that was asked about
    /// are known.
    pub(crate) fn falls_at(&self, limit: &Limit, level: u64) -> Micros {
        limit.period.micros()
            + if level == 0 {
                self.newest
            } else {
                self.blocking
            }
    }
}

impl SlidingLog {
    /// The log that holds its units longest, of all that could have this summary. `may_stay` is the
    /// level that the summary was asked about.
    pub(super) fn from_summary(summary: LogSummary, may_stay: u64) -> Self {
        let mut log = Self::default();
        let leaving_first = summary.held.saturating_sub(may_stay);
        log.add(summary.blocking, leaving_first);
        log.add(summary.newest, summary.held - leaving_first);
        log
    }

    /// The time and the units of each entry, the newest first.
    pub(super) fn newest_first(&self) -> impl Iterator<Item = (Micros, u64)> {
        let entries = self.entries.iter().enumerate().rev();
        entries.map(|(index, entry)| (entry.at, entry.total - self.total_before(index)))
    }

    fn total_before(&self, index: usize) -> u64 {
        index
            .checked_sub(1)
            .map_or(self.base, |previous| self.entries[previous].total)
    }

    fn total(&self) -> u64 {
        self.total_before(self.entries.len())
    }

    fn expired(&self, limit: &Limit, now: Micros) -> usize {
        self.entries
            .partition_point(|entry| entry.at + limit.period.micros() <= now)
    }

    pub(crate) fn newest(&self) -> Micros {
        self.entries.back().map_or(0, |entry| entry.at)
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        size_of::<Self>() + self.entries.capacity() * size_of::<Entry>()
    }

    pub(super) fn advance(&mut self, limit: &Limit, now: Micros) {
        let expired = self.expired(limit, now);
        self.base = self.total_before(expired);
        self.entries.drain(..expired);
    }

    /// `may_stay` is how many units may be held for the request that asks to fit.
    pub(super) fn summary(&self, limit: &Limit, now: Micros, may_stay: u64) -> LogSummary {
        let total = self.total();
        let held = total - self.total_before(self.expired(limit, now));
        let mut summary = LogSummary {
            held,
            blocking: 0,
            newest: 0,
        };
        if held > 0 {
            summary.newest = self.newest();
        }
        if held > may_stay {
            let leaves_too_much = |entry: &Entry| entry.total + may_stay < total;
            summary.blocking = self.entries[self.entries.partition_point(leaves_too_much)].at;
        }
        summary
    }

    /// A time before the newest entry counts as that entry's, which keeps the log in order.
    pub(super) fn add(&mut self, at: Micros, units: u64) {
        if units == 0 {
            return;
        }
        let total = self.total() + units;
        match self.entries.back_mut() {
            Some(newest) if newest.at >= at => newest.total = total,
            _ => self.entries.push_back(Entry { at, total }),
        }
    }

    /// Removes the newest units.
    pub(super) fn refund(&mut self, units: u64) {
        let total = self.total().saturating_sub(units);
        if total <= self.base {
            self.entries.clear();
            return;
        }
        let newest = self.entries.partition_point(|entry| entry.total < total);
        self.entries.truncate(newest + 1);
        self.entries[newest].total = total;
    }

    /// Removes the oldest units.
    pub(super) fn drop_oldest(&mut self, units: u64) {
        self.base = self.total().min(self.base + units);
        let emptied = self
            .entries
            .partition_point(|entry| entry.total <= self.base);
        self.entries.drain(..emptied);
    }

    /// Removes units only from the entry made at `at`.
    pub(super) fn give_back(&mut self, units: u64, at: Micros) {
        let Ok(index) = self.entries.binary_search_by_key(&at, |entry| entry.at) else {
            return;
        };
        let size = self.entries[index].total - self.total_before(index);
        self.entries
            .range_mut(index..)
            .for_each(|entry| entry.total -= units.min(size));
        if units >= size {
            self.entries.remove(index);
        }
    }
}
