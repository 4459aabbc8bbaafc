//! Sliding window counter: this window's count, plus the last one's weighted by how much of it still overlaps.

use super::limit::Limit;
use super::wide::mul_div;
use crate::model::clock::Micros;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct SlidingCounter {
    pub current: u64,
    pub previous: u64,
    pub starts: Micros,
}

impl SlidingCounter {
    pub(crate) fn advanced(self, limit: &Limit, now: Micros) -> Self {
        let period = limit.period.micros();
        let starts = now - now % period;
        if starts <= self.starts {
            return self;
        }
        Self {
            current: 0,
            previous: if starts == self.starts + period {
                self.current
            } else {
                0
            },
            starts,
        }
    }

    pub(super) fn held(&self, limit: &Limit, now: Micros) -> u64 {
        let (faded, _) = mul_div(
            self.previous,
            now.saturating_sub(self.starts),
            limit.period.micros(),
        );
        self.current + self.previous - faded
    }

    pub(super) fn give_back(&mut self, limit: &Limit, units: u64, charged: Self) {
        if charged.starts == self.starts {
            self.current = self.current.saturating_sub(units);
        } else if charged.starts + limit.period.micros() == self.starts {
            self.previous = self.previous.saturating_sub(units);
        }
    }

    /// When usage, now above `level`, is down to it.
    pub(crate) fn falls_at(&self, limit: &Limit, level: u64) -> Micros {
        let period = limit.period.micros();
        match level.checked_sub(self.current) {
            Some(room) => self.starts + period - mul_div(room, period, self.previous).0,
            None => self.starts + 2 * period - mul_div(level, period, self.current).0,
        }
    }
}
