//! Decides requests as the service would, but on counters of its own and at a time that is given.

use super::decision::Decision;
use super::plan::Plan;
use super::request::Request;
use crate::model::clock::{Clock, Micros};
use crate::policy::Policy;
use crate::store::{MemorySettings, MemoryStore};

/// The simulator's limiter. It touches no metric, and it holds no call for its delay.
pub(crate) struct Rehearsal {
    pub store: MemoryStore,
}

impl Rehearsal {
    pub(crate) fn new(max_counters: usize) -> Self {
        Self {
            store: MemoryStore::new(&MemorySettings { max_counters }, Clock::default()),
        }
    }

    /// Returns what `read` makes of the decision, such as its verdict.
    pub(crate) fn decide<T>(
        &self,
        policy: &Policy,
        request: &Request,
        now: Micros,
        read: impl FnOnce(&Decision) -> T,
    ) -> T {
        let request = request.respelled(policy);
        let mut plan = Plan::new(policy, &request);
        plan.drop_claims();
        let readings = self.store.decide_at(&plan.charges, now);
        read(&Decision::new(&plan, &readings, false))
    }
}
