//! What all threads share: the policy in force, the counters and the meters.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::sync::Semaphore;

use super::meters::{Meters, RuleTotals, Tallies};
use super::most_refused::RefusedCaller;
use super::settings::EngineSettings;
use crate::model::clock::Clock;
use crate::policy::Policy;
use crate::store::Storage;

/// A policy with the counts of its rules.
pub(super) struct InForce {
    pub policy: Arc<Policy>,
    pub tallies: Tallies,
}

impl InForce {
    fn new(policy: Policy, meters: &Arc<Meters>) -> Self {
        let policy = Arc::new(policy);
        Self {
            tallies: Tallies::new(policy.clone(), meters.clone()),
            policy,
        }
    }
}

pub struct Engine {
    pub storage: Storage,
    pub(super) settings: EngineSettings,
    pub(super) clock: Clock,
    pub(super) in_force: ArcSwap<InForce>,
    /// A call needs one of these permits before a leaky bucket may hold it.
    pub(super) holds: Semaphore,
    pub(super) meters: Arc<Meters>,
}

impl Engine {
    /// How often to call [`Self::sweep`].
    pub const SWEEP_INTERVAL: Duration = Duration::from_millis(250);

    pub fn new(
        policy: Policy,
        storage: Storage,
        settings: EngineSettings,
        meters: Meters,
        clock: Clock,
    ) -> Arc<Self> {
        let meters = Arc::new(meters);
        Arc::new(Self {
            storage,
            in_force: ArcSwap::from_pointee(InForce::new(policy, &meters)),
            holds: Semaphore::new(settings.max_held.min(Semaphore::MAX_PERMITS)),
            meters,
            settings,
            clock,
        })
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.in_force.load().policy.clone()
    }

    /// Calls in flight finish under the old policy. Usage carries over, since counters are not
    /// named by their rules.
    pub fn set_policy(&self, policy: Policy) {
        let old = self
            .in_force
            .swap(Arc::new(InForce::new(policy, &self.meters)));
        // Freeing a large policy takes too long for whichever call happens to use it last.
        std::thread::spawn(move || {
            while Arc::strong_count(&old) > 1 {
                std::thread::sleep(Duration::from_millis(10));
            }
        });
    }

    /// Drops some of what has expired from memory.
    pub fn sweep(&self) {
        self.storage.sweep();
        self.meters.refused.sweep(self.clock.now());
    }

    /// Brings the metrics recorder up to date.
    pub fn publish_metrics(&self) {
        self.in_force.load().tallies.publish();
        self.storage.publish_metrics();
        let held = self
            .settings
            .max_held
            .saturating_sub(self.holds.available_permits());
        metrics::gauge!("penstock_held_calls").set(held as f64);
    }

    /// The totals since this replica started, for each rule that has seen traffic.
    pub(crate) fn rule_totals(&self) -> Vec<RuleTotals> {
        self.in_force.load().tallies.publish();
        self.meters.totals()
    }

    /// The callers who were refused in the last minute, the most refused first.
    pub(crate) fn most_refused(&self, at_most: usize) -> Vec<RefusedCaller> {
        self.meters.refused.top(at_most)
    }
}
