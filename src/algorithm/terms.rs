//! What one request asks of one counter.

use super::{Algorithm, Limit, MAX_COUNT, Snapshot};
use crate::clock::Micros;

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
    pub const MAX_COST: u64 = 2 * MAX_COUNT + 1;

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
    pub fn needed(&self) -> u64 {
        self.ahead + self.cost.max(1)
    }

    pub fn needs_room(&self) -> bool {
        self.action == Action::Spend
    }

    /// Whether the counter changes even if the request is refused.
    pub fn must_record(&self) -> bool {
        self.cost > 0 && (self.own || self.always || !self.needs_room())
    }

    pub fn takes_a_turn(&self) -> bool {
        self.limit.algorithm == Algorithm::LeakyBucket && self.needs_room() && self.cost > 0
    }

    /// What undoes these terms after they were spent, leaving what a refusal would have recorded.
    pub fn give_back(&self, charged: Snapshot) -> Option<Self> {
        (self.needs_room() && self.cost > 0 && !self.always).then(|| Self {
            action: Action::GiveBack(charged),
            ..self.clone()
        })
    }
}
