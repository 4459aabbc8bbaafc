//! What one request asks of one counter.

use super::limit::{Algorithm, Limit, MAX_COUNT};
use super::snapshot::Snapshot;
use crate::model::clock::Micros;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Asks for the cost. A cost of 0 only checks that one unit remains.
    Spend,
    /// Returns the cost, stopping at zero.
    Refund,
    /// Undoes the charge that left this snapshot, because another part of its request was refused.
    GiveBack(Snapshot),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Terms {
    pub limit: Limit,
    pub action: Action,
    pub cost: u64,
    /// What earlier descriptors of the same request ask of the same counter.
    pub ahead: u64,
    /// The cost is positive and the descriptor's own, so it may be a report of work already done.
    pub own: bool,
    /// The cost is recorded whatever the verdict.
    pub always: bool,
    /// The longest that the caller can wait for its turn in a leaky bucket.
    pub max_delay: Option<Micros>,
}

impl Terms {
    /// Costs stop here: past any ceiling, and small enough to add up exactly.
    pub(crate) const MAX_COST: u64 = 2 * MAX_COUNT + 1;

    pub fn spend(limit: Limit, cost: u64) -> Self {
        let cost = cost.min(Self::MAX_COST);
        Self {
            limit,
            action: Action::Spend,
            cost,
            ahead: 0,
            own: false,
            always: false,
            max_delay: None,
        }
    }

    /// The room that must be free for this to pass.
    pub(crate) fn needed(&self) -> u64 {
        self.ahead + self.cost.max(1)
    }

    pub(crate) fn needs_room(&self) -> bool {
        self.action == Action::Spend
    }

    /// Whether the counter changes even if the request is refused.
    pub(crate) fn must_record(&self) -> bool {
        self.cost > 0 && (self.own || self.always || !self.needs_room())
    }

    pub(crate) fn takes_a_turn(&self) -> bool {
        self.limit.algorithm == Algorithm::LeakyBucket && self.needs_room() && self.cost > 0
    }

    /// What undoes these terms after they were spent, leaving what a refusal would have recorded.
    pub fn give_back(&self, charged: Snapshot) -> Option<Self> {
        (self.needs_room() && self.cost > 0 && !self.always).then(|| Self {
            action: Action::GiveBack(charged),
            ..self.clone()
        })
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
        until_room.max(self.turn_overdue_by(counter, now))
    }

    /// How long a leaky bucket holds the request whose cost has just gone into `counter`.
    pub fn delay(&self, counter: Snapshot) -> Micros {
        if !self.takes_a_turn() {
            return 0;
        }
        counter.bucket().time_to(&self.limit, self.cost)
    }

    /// How far the request's turn in a leaky bucket lies beyond what its caller will wait.
    fn turn_overdue_by(&self, counter: Snapshot, now: Micros) -> Micros {
        let Some(max_delay) = self.max_delay.filter(|_| self.takes_a_turn()) else {
            return 0;
        };
        let bucket = counter.bucket().advanced(&self.limit, now);
        bucket
            .turn(&self.limit, self.ahead)
            .saturating_sub(max_delay)
    }

    /// The counter with the cost added, or refunded. For a log it is an estimate, since the entries are not here.
    pub(crate) fn applied_to(&self, counter: Snapshot, now: Micros) -> Snapshot {
        let limit = &self.limit;
        let Snapshot([mut units, second, mut time]) = counter.view(limit, now).snapshot();
        if self.needs_room() {
            units += self
                .cost
                .min(limit.ceiling().saturating_sub(counter.held(limit, now)));
            time = if limit.algorithm == Algorithm::SlidingWindowLog {
                time.max(now)
            } else {
                time
            };
        } else {
            units = units.saturating_sub(self.cost);
        }
        Snapshot([units, second, time])
    }
}
