//! GCRA, token bucket and leaky bucket: a level that drains at `count` units in each period.
//!
//! The state is the level rather than GCRA's arrival time, so that usage survives a change of
//! limit.

use super::limit::Limit;
use super::wide::{mul_div, saturate};
use crate::model::clock::Micros;

/// The level at time `at` is `whole + parts / period`, which keeps every rate exact.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Bucket {
    pub whole: u64,
    pub parts: u64,
    pub at: Micros,
}

impl Bucket {
    pub(crate) fn advanced(mut self, limit: &Limit, now: Micros) -> Self {
        if now <= self.at {
            return self;
        }
        if self.held() > 0 {
            let drained = mul_div(now - self.at, limit.count, limit.period.micros());
            self.lower(limit, drained);
        }
        self.at = now;
        self
    }

    pub(super) fn held(&self) -> u64 {
        self.whole + u64::from(self.parts > 0)
    }

    /// Lowers the level by so many whole units and parts of one, stopping at zero.
    pub(crate) fn lower(&mut self, limit: &Limit, (whole, parts): (u64, u64)) {
        if (whole, parts) >= (self.whole, self.parts) {
            self.whole = 0;
            self.parts = 0;
            return;
        }
        if parts > self.parts {
            // Borrow one whole unit.
            self.whole -= 1;
            self.parts += limit.period.micros();
        }
        self.whole -= whole;
        self.parts -= parts;
    }

    /// Returns `units`, less whatever of them has drained since the level was `charged`.
    pub(super) fn give_back(&mut self, limit: &Limit, units: u64, charged: Self) {
        let left = charged.advanced(limit, self.at);
        self.lower(limit, (left.whole, left.parts).min((units, 0)));
    }

    /// How long after `at` the level has drained to `level`.
    pub(crate) fn time_to(&self, limit: &Limit, level: u64) -> Micros {
        if self.held() <= level {
            return 0;
        }
        if limit.count == 0 {
            return limit.period.micros();
        }
        let excess = u128::from(self.whole - level) * u128::from(limit.period.micros())
            + u128::from(self.parts);
        saturate(excess.div_ceil(limit.count.into()))
    }

    /// How long a request waits for its turn behind what is in the bucket and `ahead` more units.
    pub(crate) fn turn(&self, limit: &Limit, ahead: u64) -> Micros {
        Self {
            whole: self.whole + ahead,
            ..*self
        }
        .time_to(limit, 0)
    }
}
