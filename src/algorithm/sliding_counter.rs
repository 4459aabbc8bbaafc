//! Sliding window counter: this window's count, plus what is still carried of the last one's.
//!
//! The last count is weighted by how much of its window lies within the period that ends with this
//! microsecond, and only whole units are carried. Otherwise a window would admit one less than its
//! limit.

use super::limit::Limit;
use super::wide::mul_div;
use crate::model::clock::Micros;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct SlidingCounter {
    pub current: u64,
    pub previous: u64,
    /// When the current window began.
    pub starts: Micros,
}

impl SlidingCounter {
    pub(super) fn advanced(self, limit: &Limit, now: Micros) -> Self {
        let period = limit.period.micros();
        let starts = now - now % period;
        if starts <= self.starts {
            return self;
        }
        let follows_directly = starts == self.starts + period;
        let previous = if follows_directly { self.current } else { 0 };
        Self {
            current: 0,
            previous,
            starts,
        }
    }

    pub(super) fn held(&self, limit: &Limit, now: Micros) -> u64 {
        let period = limit.period.micros();
        let elapsed = now.saturating_sub(self.starts);
        let (carried, _) = mul_div(self.previous, period - elapsed - 1, period);
        self.current + carried
    }

    /// The count of the window that began at `starts`, unless that has faded.
    pub(super) fn count_of(&mut self, limit: &Limit, starts: Micros) -> Option<&mut u64> {
        if starts >= self.starts {
            Some(&mut self.current)
        } else if starts + limit.period.micros() == self.starts {
            Some(&mut self.previous)
        } else {
            None
        }
    }

    pub(super) fn give_back(&mut self, limit: &Limit, units: u64, charged: Self) {
        if let Some(count) = self.count_of(limit, charged.starts) {
            *count = count.saturating_sub(units);
        }
    }

    /// When usage, now above `level`, is down to it.
    pub(super) fn falls_at(&self, limit: &Limit, level: u64) -> Micros {
        let period = limit.period.micros();
        match level.checked_sub(self.current) {
            Some(room) => self.starts + fades_after(self.previous, room, period),
            None => self.starts + period + fades_after(self.current, level, period),
        }
    }
}

/// How far into the next window at most `level` units of `count` are still carried.
fn fades_after(count: u64, level: u64, period: Micros) -> Micros {
    let (whole, rest) = mul_div(level + 1, period, count);
    period.saturating_sub(whole + u64::from(rest > 0))
}
