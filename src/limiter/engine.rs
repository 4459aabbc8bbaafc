//! What all threads share: the policy in force, the stores and the meters.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::sync::Semaphore;

use super::meters::{Meters, Tallies};
use super::most_refused::MostRefused;
use super::refusals::Refusals;
use super::{
    Answer, CallResult, Limiter, MeterSettings, Outcome, Plan, RefusedCaller, RuleTotals, Verdict,
};
use crate::clock::Clock;
use crate::policy::Policy;
use crate::store::redis::{Backend, RedisSettings, RedisStore, SettingsError};
use crate::store::{MemorySettings, MemoryStore, Store};

#[derive(Clone, Debug)]
pub struct EngineSettings {
    /// Count and report, but never refuse.
    pub shadow_mode: bool,
    /// Treat every rule as a quota.
    pub quota_mode: bool,
    pub store_timeout: Duration,
    /// How many answers leaky buckets may hold at once.
    pub max_held: usize,
    pub memory: MemorySettings,
    pub redis: RedisSettings,
    /// For limits whose period is one second.
    pub per_second_redis: RedisSettings,
    pub meters: MeterSettings,
}

impl Default for EngineSettings {
    fn default() -> Self {
        Self {
            shadow_mode: false,
            quota_mode: false,
            store_timeout: Duration::from_millis(500),
            max_held: 10_000,
            memory: MemorySettings::default(),
            redis: RedisSettings::default(),
            per_second_redis: RedisSettings::default(),
            meters: MeterSettings::default(),
        }
    }
}

/// A policy with the counts of its rules.
pub(super) struct Active {
    pub policy: Arc<Policy>,
    pub tallies: Tallies,
}

pub struct Engine {
    pub(super) settings: EngineSettings,
    pub(super) clock: Clock,
    pub(super) active: ArcSwap<Active>,
    /// The store, or with Redis the fallback.
    pub(super) memory: Arc<MemoryStore>,
    redis: Option<(Arc<Backend>, Option<Arc<Backend>>)>,
    pub(super) refusals: Refusals,
    /// When Redis last left a call undecided.
    pub(super) last_undecided: AtomicU64,
    /// For answers that leaky buckets hold.
    pub(super) places: Semaphore,
    pub(super) meters: Arc<Meters>,
    most_refused: MostRefused,
}

impl Engine {
    /// How often to call [`Self::sweep`].
    pub const SWEEP_INTERVAL: Duration = Duration::from_millis(250);

    /// Install the metrics recorder first. Redis need not be up.
    pub async fn start(
        policy: Policy,
        settings: EngineSettings,
        clock: Clock,
    ) -> Result<Arc<Self>, SettingsError> {
        let per_second = Backend::new(&settings.per_second_redis, clock.clone())?;
        let redis = Backend::new(&settings.redis, clock.clone())?.map(|main| (main, per_second));
        let meters = Arc::new(Meters::new(settings.meters.clone()));
        let engine = Arc::new(Self {
            active: ArcSwap::from_pointee(Active::new(policy, &meters)),
            memory: Arc::new(MemoryStore::new(&settings.memory)),
            redis,
            refusals: Refusals::new(),
            last_undecided: AtomicU64::new(0),
            places: Semaphore::new(settings.max_held.min(Semaphore::MAX_PERMITS)),
            meters,
            most_refused: MostRefused::new(),
            settings,
            clock,
        });
        futures_util::future::join_all(
            engine.backends().map(Backend::discover).collect::<Vec<_>>(),
        )
        .await;
        Ok(engine)
    }

    /// Its connections to Redis run on the current runtime.
    pub fn limiter(self: &Arc<Self>) -> Limiter {
        let store = match self.redis.clone() {
            Some((main, per_second)) => Store::Redis(RedisStore::new(main, per_second)),
            None => Store::Memory(self.memory.clone(), self.clock.clone()),
        };
        Limiter {
            engine: self.clone(),
            store,
        }
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.active.load().policy.clone()
    }

    /// Calls in flight finish under the old policy. Usage carries over, since counters are not named by their rules.
    pub fn set_policy(&self, policy: Policy) {
        let old = self
            .active
            .swap(Arc::new(Active::new(policy, &self.meters)));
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
    pub fn describe_store(&self) -> String {
        self.backends()
            .next()
            .map_or_else(|| "memory".to_owned(), |backend| backend.describe())
    }

    pub fn has_local_redis(&self) -> bool {
        self.backends().any(|backend| backend.is_local())
    }

    pub fn store_is_failing(&self) -> bool {
        self.backends().any(|backend| backend.has_failing_node())
    }

    /// Drops some of what has expired from memory.
    pub fn sweep(&self) {
        let now = self.clock.now();
        self.memory.table().sweep(now);
        self.refusals.0.sweep(self.clock.steady());
        self.most_refused.sweep(now);
    }

    /// Brings the metrics recorder up to date.
    pub fn publish_metrics(&self) {
        self.active.load().tallies.publish();
        metrics::gauge!("penstock_memory_counters").set(self.memory.table().entries() as f64);
        metrics::counter!("penstock_memory_evictions_total")
            .absolute(self.memory.table().evictions());
        metrics::gauge!("penstock_held_calls").set(
            self.settings
                .max_held
                .saturating_sub(self.places.available_permits()) as f64,
        );
    }

    /// Since this replica started, for each rule that has seen traffic.
    pub fn rule_totals(&self) -> Vec<RuleTotals> {
        self.active.load().tallies.publish();
        self.meters.totals()
    }

    /// Those refused in the last minute, the most refused first.
    pub fn most_refused(&self, at_most: usize) -> Vec<RefusedCaller> {
        self.most_refused.top(at_most)
    }

    pub fn count_call(&self, result: CallResult) {
        self.meters.calls[result as usize].increment(1);
    }

    /// Counts what became of a call, and gives its verdict.
    pub(super) fn conclude(&self, active: &Active, plan: &Plan, answers: &[Answer]) -> Verdict {
        let (ruling, shadow_mode) = (&plan.ruling(answers), self.settings.shadow_mode);
        self.count_call(match ruling.admitted {
            true => CallResult::Allowed,
            false if shadow_mode => CallResult::ShadowDenied,
            false => CallResult::Denied,
        });
        active.tallies.count_descriptors(plan);
        for (index, (charge, answer)) in plan.charges.iter().zip(answers).enumerate() {
            let outcome = Outcome::of(charge, answer, ruling, shadow_mode);
            active.tallies.count_charge(plan, index, answer, outcome);
            if outcome == Outcome::Denied {
                self.most_refused.count(plan, index, self.clock.now());
            }
        }
        let verdict = plan.verdict(answers, ruling);
        if shadow_mode {
            Verdict {
                refusal: None,
                headline: None,
                delay: 0,
                ..verdict
            }
        } else {
            verdict
        }
    }
}

impl Active {
    fn new(policy: Policy, meters: &Arc<Meters>) -> Self {
        let policy = Arc::new(policy);
        Self {
            tallies: Tallies::new(policy.clone(), meters.clone()),
            policy,
        }
    }
}
