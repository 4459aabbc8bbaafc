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
    /// When usage, now above `level`, is down to it. Only zero and the level that was asked about are known.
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

    pub(crate) fn summary(&self, limit: &Limit, now: Micros, needed: u64) -> LogSummary {
        let held = self.total() - self.total_before(self.expired(limit, now));
        if held == 0 {
            return LogSummary {
                held,
                blocking: 0,
                newest: 0,
            };
        }
        let may_stay = limit.capacity.saturating_sub(needed);
        let blocking = if held > may_stay {
            self.entries[self
                .entries
                .partition_point(|entry| entry.total + may_stay < self.total())]
            .at
        } else {
            0
        };
        LogSummary {
            held,
            blocking,
            newest: self.newest(),
        }
    }

    /// `at` is never before the newest entry.
    pub(crate) fn add(&mut self, at: Micros, units: u64) {
        let total = self.total() + units;
        match self.entries.back_mut() {
            Some(newest) if newest.at == at => newest.total = total,
            _ => self.entries.push_back(Entry { at, total }),
        }
    }

    /// Removes the newest units.
    pub(super) fn refund(&mut self, units: u64) {
        let total = self.total().saturating_sub(units).max(self.base);
        let kept = if total == self.base {
            0
        } else {
            self.entries.partition_point(|entry| entry.total < total) + 1
        };
        self.entries.truncate(kept);
        if let Some(newest) = self.entries.back_mut() {
            newest.total = total;
        }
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

impl PartialEq for SlidingLog {
    fn eq(&self, other: &Self) -> bool {
        let same = |(ours, theirs): (&Entry, &Entry)| {
            ours.at == theirs.at && ours.total - self.base == theirs.total - other.base
        };
        self.entries.len() == other.entries.len()
            && self.entries.iter().zip(&other.entries).rev().all(same)
    }
}
