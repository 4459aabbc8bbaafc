//! How one counter stood when Redis last showed it.

use crate::algorithm::{Counter, Snapshot, Terms};
use crate::model::clock::Micros;
use crate::store::table::Kept;

/// How long a sighting may answer a flood, and so how long a refund or a reset through another
/// replica may go unseen.
pub(super) const FRESH_FOR: Micros = 100_000;

/// Redis's clock less this replica's steady one. It wraps where Redis is behind.
#[derive(Clone, Copy, Default)]
pub(super) struct Skew(pub u64);

impl Skew {
    pub(super) fn between(store_time: Micros, now: Micros) -> Self {
        Self(store_time.wrapping_sub(now))
    }

    pub(super) fn store_time(self, now: Micros) -> Micros {
        now.wrapping_add(self.0)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Sighting {
    pub snapshot: Snapshot,
    /// When it was taken, by the clock of the Redis node.
    pub taken_at: Micros,
    /// When it arrived here, by the steady clock.
    pub learned_at: Micros,
    /// The level that a log's snapshot knows the wait for. Any log's count fits in this.
    pub may_stay: u16,
    /// How many refusals in quick succession led up to it.
    pub refusals: u8,
    /// A call of the flood has gone to Redis to renew it.
    pub is_being_renewed: bool,
}

impl Kept for Sighting {}

impl Sighting {
    pub(super) fn new(
        snapshot: Snapshot,
        terms: &Terms,
        taken_at: Micros,
        learned_at: Micros,
    ) -> Self {
        Self {
            snapshot,
            taken_at,
            learned_at,
            may_stay: may_stay(terms),
            refusals: 0,
            is_being_renewed: false,
        }
    }

    pub(super) fn skew(&self) -> Skew {
        Skew::between(self.taken_at, self.learned_at)
    }

    pub(super) fn age(&self, now: Micros) -> Micros {
        now.saturating_sub(self.learned_at)
    }

    /// Whether this overtook the reply to a call that was `sent` at that time, and is the newer.
    ///
    /// Redis's clock alone cannot say, since it may step back, as it does in a failover.
    pub(super) fn supersedes(&self, other: &Self, sent: Micros) -> bool {
        sent < self.learned_at && other.taken_at < self.taken_at
    }

    /// Whether its snapshot is the one that Redis would have given for these terms.
    pub(super) fn was_taken_for(&self, terms: &Terms) -> bool {
        self.may_stay == may_stay(terms)
    }

    pub(super) fn counter(&self, terms: &Terms) -> Counter {
        Counter::from_snapshot(terms.limit.algorithm, self.snapshot, self.may_stay.into())
    }
}

/// It is the same for all terms where the snapshot does not depend on them.
fn may_stay(terms: &Terms) -> u16 {
    if !terms.limit.algorithm.is_log() {
        return 0;
    }
    u16::try_from(terms.may_stay()).unwrap_or(u16::MAX)
}
