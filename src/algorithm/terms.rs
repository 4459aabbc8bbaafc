//! What one request asks of one counter, apart from which counter it is.

use super::bucket::Bucket;
use super::fixed_window::FixedWindow;
use super::limit::{Algorithm, Limit, MAX_COUNT};
use super::snapshot::Snapshot;
use crate::model::clock::{Micros, SECOND};

/// Nobody knows when a request will end and free its place, so a caller is told to try this soon.
const RETRY_FOR_A_PLACE: Micros = SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Asks for the cost. A cost of 0 only checks that one unit remains.
    Spend,
    /// Returns the cost, stopping at zero.
    Refund,
    /// Undoes the charge that left this snapshot, because its request was refused after all.
    GiveBack(Snapshot),
    /// Adds a cost that was admitted or reported without the store, whatever the room.
    Record(Stamp),
    /// Puts the cost in the place of a claim, unless that is settled already.
    Settle {
        /// What the claim asked for. A cost beyond it is added at the time of the stamp.
        estimate: u64,
        stamp: Stamp,
        /// The claim was made without the store, so it may still be on its way there.
        leaves_a_mark: bool,
        /// The claim's units still count. Only a replica that lacks the store needs to be told.
        is_current: bool,
    },
    /// Checks a ban, and counts a strike if the charge before it does not fit.
    Strike,
    /// Tells a ban how its caller has fared without the store.
    Merge(Snapshot),
    /// Makes the window under way end when the limit's calendar says, since that has changed.
    Realign,
}

/// Says which time usage belongs to: a fixed window's end, a sliding counter's window's start, the
/// time of a log's entry, or when it is sure to have drained from a bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp(pub Micros);

impl Stamp {
    /// A time that has not come yet counts as the present.
    pub const NOW: Self = Self(Micros::MAX);

    /// For usage that came about at this time.
    pub fn of(limit: &Limit, at: Micros) -> Self {
        let period = limit.period.micros();
        match limit.algorithm {
            Algorithm::Gcra | Algorithm::TokenBucket | Algorithm::LeakyBucket => {
                let full = Bucket {
                    whole: limit.capacity,
                    parts: 0,
                    at,
                };
                Self(at.saturating_add(full.time_to(limit, 0)))
            }
            Algorithm::FixedWindow => Self(FixedWindow::default().advanced(limit, at).ends),
            Algorithm::SlidingWindowCounter => Self(at - at % period),
            Algorithm::SlidingWindowLog | Algorithm::Concurrent | Algorithm::Ban => Self(at),
        }
    }

    /// Whether usage with this stamp may still count in full.
    pub(crate) fn is_current(self, limit: &Limit, now: Micros) -> bool {
        let ends_with_stamp =
            limit.algorithm.is_bucket() || limit.algorithm == Algorithm::FixedWindow;
        let after_stamp = if ends_with_stamp {
            0
        } else {
            limit.period.micros()
        };
        now < self.0.saturating_add(after_stamp)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Terms {
    pub limit: Limit,
    pub action: Action,
    pub cost: u64,
    /// What earlier descriptors of the same request ask of the same counter.
    pub ahead: u64,
    /// The cost is recorded even if the request is refused.
    pub always: bool,
    /// The limit's costs are no reports. That chooses the number to read in a value that has two.
    pub asked: bool,
    /// The longest that the request can wait for its turn in a leaky bucket.
    pub max_delay: Option<Micros>,
    /// How long the claim is kept that these terms make or settle. It is 0 if they have none.
    pub claim_lasts: Micros,
}

impl Terms {
    /// Costs stop here: past any ceiling, and small enough to add up exactly.
    pub const MAX_COST: u64 = 2 * MAX_COUNT + 1;

    pub fn new(limit: Limit, action: Action, cost: u64) -> Self {
        Self {
            limit,
            action,
            cost: cost.min(Self::MAX_COST),
            ahead: 0,
            always: false,
            asked: false,
            max_delay: None,
            claim_lasts: 0,
        }
    }

    pub fn spend(limit: Limit, cost: u64) -> Self {
        Self::new(limit, Action::Spend, cost)
    }

    /// The room that must be free for these terms to fit.
    pub fn needed(&self) -> u64 {
        self.ahead + self.cost.max(1)
    }

    /// How many units may be in use for these terms to fit.
    pub fn may_stay(&self) -> u64 {
        self.limit.capacity.saturating_sub(self.needed())
    }

    pub fn needs_room(&self) -> bool {
        matches!(self.action, Action::Spend | Action::Strike)
    }

    /// A claim matters even if it is for nothing, since a true cost can take its place.
    fn matters(&self) -> bool {
        self.cost > 0 || self.claim_lasts > 0 || matches!(self.action, Action::Merge(_))
    }

    /// Whether the counter changes even if the request is refused.
    pub fn must_record(&self) -> bool {
        (self.always || !self.needs_room()) && self.matters()
    }

    /// Whether the counter changes, given whether the terms are spent.
    pub fn takes_effect(&self, spent: bool) -> bool {
        (spent && self.matters()) || self.must_record()
    }

    pub fn takes_a_turn(&self) -> bool {
        self.limit.algorithm == Algorithm::LeakyBucket && self.needs_room() && self.cost > 0
    }

    /// Whether the counter has room for these terms.
    pub fn fit(&self, counter: Snapshot, now: Micros) -> bool {
        if !self.needs_room() {
            return true;
        }
        let has_room = counter.held(&self.limit, now) + self.needed() <= self.limit.capacity;
        has_room && self.turn_overdue_by(counter, now) == 0
    }

    /// The shortest wait after which these terms fit, or one period if they never can.
    pub fn retry_after(&self, counter: Snapshot, now: Micros) -> Micros {
        let Some(level) = self.limit.capacity.checked_sub(self.needed()) else {
            return self.limit.period.micros();
        };
        let until_room = counter.wait_for(&self.limit, now, level);
        if self.limit.algorithm == Algorithm::Concurrent {
            return until_room.min(RETRY_FOR_A_PLACE);
        }
        until_room.max(self.turn_overdue_by(counter, now))
    }

    /// How long a leaky bucket holds the request whose cost has just gone into `counter`.
    pub fn delay(&self, counter: Snapshot) -> Micros {
        if !self.takes_a_turn() {
            return 0;
        }
        counter.bucket().time_to(&self.limit, self.cost)
    }

    /// How far the request's turn in a leaky bucket lies beyond what its client will wait.
    fn turn_overdue_by(&self, counter: Snapshot, now: Micros) -> Micros {
        let Some(max_delay) = self.max_delay.filter(|_| self.takes_a_turn()) else {
            return 0;
        };
        let bucket = counter.bucket().advanced(&self.limit, now);
        bucket
            .turn(&self.limit, self.ahead)
            .saturating_sub(max_delay)
    }
}
