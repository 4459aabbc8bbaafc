//! What a store answers: one reading for each charge.

use smallvec::{SmallVec, smallvec};

use crate::algorithm::{Counter, Snapshot, Terms};
use crate::model::FailureMode;
use crate::model::clock::{Micros, SECOND};

/// What became of one charge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    pub fits: bool,
    /// It counts as a charge of an admitted request. For one that settles: its claim was open.
    pub spent: bool,
    /// The counter after the charge. `None` if the counter played no part.
    pub snapshot: Option<Snapshot>,
    /// The time of the snapshot, by the store's clock.
    pub now: Micros,
    pub decided_by: DecidedBy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecidedBy {
    /// The store that holds the counter.
    Store,
    /// This replica, because Redis has only just refused the same caller many times.
    RecentRefusals,
    /// This replica, because Redis gave no reading in time.
    FailureMode(FailureMode),
    /// Nobody: the charge certainly did not run. The fallback never passes this on.
    Nobody,
    /// The charge may have run, but its reading was lost. The fallback never passes this on.
    Unknown,
}

/// With room for more than two, each of the many moves in a decision would be a call of `memcpy`.
pub type Readings = SmallVec<[Reading; 2]>;

impl Reading {
    /// For a charge whose counter was not looked at, and which therefore stands in nobody's way.
    pub fn blank(decided_by: DecidedBy) -> Self {
        Self {
            fits: true,
            spent: false,
            snapshot: None,
            now: 0,
            decided_by,
        }
    }

    pub fn blanks(charges: usize, decided_by: DecidedBy) -> Readings {
        smallvec![Self::blank(decided_by); charges]
    }

    /// Takes the cost of the terms that were `undone` out of this reading, which is for `terms`.
    pub fn take_back(&mut self, undone: &Terms, terms: &Terms) {
        if let Some(charged) = self.snapshot.filter(|_| !undone.takes_effect(false)) {
            let mut counter =
                Counter::from_snapshot(terms.limit.algorithm, charged, terms.may_stay());
            counter.give_back(&terms.limit, self.now, undone.cost, charged);
            self.snapshot = Some(counter.snapshot(terms, self.now));
        }
    }

    /// The units in use after the charge, or 0 if that is not known.
    pub fn held(&self, terms: &Terms) -> u64 {
        self.snapshot
            .map_or(0, |counter| counter.held(&terms.limit, self.now))
    }

    /// The wait until the same charge would fit.
    pub fn retry_after(&self, terms: &Terms) -> Micros {
        match self.snapshot {
            Some(counter) if terms.needs_room() => match terms.retry_after(counter, self.now) {
                0 => 0,
                // A fixed window starts afresh at its end, even for a cost that can never fit.
                wait => counter
                    .rest_of_window(&terms.limit, self.now)
                    .unwrap_or(wait),
            },
            // It was refused for want of Redis, and nobody knows when that will be back.
            None if !self.fits => SECOND,
            _ => 0,
        }
    }
}
