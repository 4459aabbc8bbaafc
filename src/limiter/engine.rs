//! What all threads share: the policy in force, the counters and the meters.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::future::join_all;
use tokio::sync::Semaphore;

use super::meters::{Meters, RuleTotals, Tallies};
use super::most_refused::RefusedCaller;
use super::refusals::Refusals;
use super::settings::EngineSettings;
use crate::model::clock::Clock;
use crate::policy::Policy;
use crate::store::redis::{self, Backend, RedisStore, SettingsError};
use crate::store::{MemoryStore, Store};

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
    pub(super) settings: EngineSettings,
    pub(super) clock: Clock,
    pub(super) in_force: ArcSwap<InForce>,
    /// The store, or with Redis the fallback.
    pub(super) memory: Arc<MemoryStore>,
    redis: Option<(Arc<Backend>, Option<Arc<Backend>>)>,
    pub(super) refusals: Refusals,
    /// When Redis last left a call undecided.
    pub(super) last_undecided: AtomicU64,
    /// A call needs one of these permits before a leaky bucket may hold it.
    pub(super) holds: Semaphore,
    pub(super) meters: Arc<Meters>,
}

impl Engine {
    /// How often to call [`Self::sweep`].
    pub(crate) const SWEEP_INTERVAL: Duration = Duration::from_millis(250);

    /// Redis need not be up.
    pub async fn start(
        policy: Policy,
        settings: EngineSettings,
        meters: Meters,
        clock: Clock,
    ) -> Result<Arc<Self>, SettingsError> {
        let per_second = Backend::new(&settings.per_second_redis, clock.clone())?;
        let redis = Backend::new(&settings.redis, clock.clone())?.map(|main| (main, per_second));
        let meters = Arc::new(meters);
        let engine = Arc::new(Self {
            in_force: ArcSwap::from_pointee(InForce::new(policy, &meters)),
            memory: Arc::new(MemoryStore::new(&settings.memory)),
            redis,
            refusals: Refusals::new(),
            last_undecided: AtomicU64::new(0),
            holds: Semaphore::new(settings.max_held.min(Semaphore::MAX_PERMITS)),
            meters,
            settings,
            clock,
        });
        join_all(engine.backends().map(redis::discover).collect::<Vec<_>>()).await;
        Ok(engine)
    }

    pub(super) fn store(&self) -> Store {
        match self.redis.clone() {
            Some((main, per_second)) => Store::Redis(RedisStore::new(main, per_second)),
            None => Store::Memory(self.memory.clone(), self.clock.clone()),
        }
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

    fn backends(&self) -> impl Iterator<Item = &Arc<Backend>> {
        self.redis
            .iter()
            .flat_map(|(main, per_second)| std::iter::once(main).chain(per_second))
    }

    /// Where counters live, without credentials.
    pub(crate) fn describe_store(&self) -> String {
        self.backends()
            .next()
            .map_or_else(|| "memory".to_owned(), |backend| backend.describe())
    }

    pub(crate) fn has_local_redis(&self) -> bool {
        self.backends().any(|backend| backend.is_local())
    }

    pub(crate) fn store_is_failing(&self) -> bool {
        self.backends().any(|backend| backend.has_failing_node())
    }

    /// Drops some of what has expired from memory.
    pub fn sweep(&self) {
        let now = self.clock.now();
        self.memory.table().sweep(now);
        self.refusals.0.sweep(self.clock.steady());
        self.meters.refused.sweep(now);
    }

    /// Brings the metrics recorder up to date.
    pub(crate) fn publish_metrics(&self) {
        self.in_force.load().tallies.publish();
        metrics::gauge!("penstock_memory_counters").set(self.memory.table().entries() as f64);
        metrics::counter!("penstock_memory_evictions_total")
            .absolute(self.memory.table().evictions());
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
