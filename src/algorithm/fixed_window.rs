//! Fixed window: a count that starts afresh when its window ends.

use super::limit::Limit;
use crate::model::clock::Micros;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct FixedWindow {
    pub count: u64,
    pub ends: Micros,
}

impl FixedWindow {
    pub(crate) fn advanced(self, limit: &Limit, now: Micros) -> Self {
        if now < self.ends {
            return self;
        }
        let ends = match &limit.calendar {
            Some(calendar) => calendar.boundary(now, 1),
            None => now - now % limit.period.micros() + limit.period.micros(),
        };
        Self { count: 0, ends }
    }

    /// A new billing day may have moved the end of the window that was charged.
    pub(super) fn give_back(&mut self, units: u64, charged: Self, now: Micros) {
        if charged.ends == self.ends || now < charged.ends {
            self.count = self.count.saturating_sub(units);
        }
    }
}
