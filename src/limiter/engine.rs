//! What all threads share: the policy in force, the counters and the meters.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::holds::Holds;
use super::meters::{Calls, Meters, RefusedCaller, RuleRates, RuleTotals, Tallies, take_rate};
use super::settings::EngineSettings;
use super::watch::{Leaders, Notices, Watchers};
use crate::grants::GrantTable;
use crate::model::clock::Clock;
use crate::policy::Policy;
use crate::store::Storage;
use crate::telemetry::Events;

/// A policy with the counts of its rules.
pub(super) struct InForce {
    pub policy: Arc<Policy>,
    pub tallies: Tallies,
    pub watchers: Watchers,
}

impl InForce {
    fn new(policy: Arc<Policy>, meters: &Arc<Meters>) -> Self {
        Self {
            tallies: Tallies::new(policy.clone(), meters.clone()),
            watchers: Watchers::new(&policy),
            policy,
        }
    }
}

pub struct Engine {
    pub storage: Storage,
    pub grants: GrantTable,
    pub(crate) events: Arc<Events>,
    pub(super) notices: Notices,
    /// Why the latest policy is not the one in force.
    policy_problem: Mutex<Option<String>>,
    pub(super) settings: EngineSettings,
    pub(super) clock: Clock,
    pub(super) in_force: ArcSwap<InForce>,
    /// The policies that have been replaced, and that calls in flight still use.
    retired: Mutex<Vec<Arc<InForce>>>,
    pub(super) holds: Holds,
    pub(super) is_stopping: CancellationToken,
    pub(super) meters: Arc<Meters>,
}

impl Engine {
    /// How often to call [`Self::sweep`].
    pub const SWEEP_INTERVAL: Duration = Duration::from_millis(250);

    pub fn new(
        policy: impl Into<Arc<Policy>>,
        storage: Storage,
        settings: EngineSettings,
        meters: Meters,
        clock: Clock,
    ) -> Arc<Self> {
        let meters = Arc::new(meters);
        Arc::new(Self {
            storage,
            grants: GrantTable::new(clock.clone()),
            events: Arc::new(Events::new()),
            notices: Notices::new(),
            policy_problem: Mutex::default(),
            in_force: ArcSwap::from_pointee(InForce::new(policy.into(), &meters)),
            retired: Mutex::default(),
            holds: Holds::new(settings.max_held),
            is_stopping: CancellationToken::new(),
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
        *self.policy_problem.lock() = None;
        let mut retired = self.retired.lock();
        let new = Arc::new(InForce::new(policy.into(), &self.meters));
        retired.push(self.in_force.swap(new));
        self.free_unused(&mut retired);
    }

    pub(crate) fn is_in_shadow_mode(&self) -> bool {
        self.settings.shadow_mode
    }

    pub(crate) fn note_refused_policy(&self, problem: String) {
        *self.policy_problem.lock() = Some(problem);
    }

    pub(crate) fn policy_problem(&self) -> Option<String> {
        self.policy_problem.lock().clone()
    }

    /// Freeing a large policy would take too long for whichever call happens to use it last.
    fn free_unused(&self, retired: &mut Vec<Arc<InForce>>) {
        let mut has_freed = false;
        for unused in retired.extract_if(.., |old| Arc::strong_count(old) == 1) {
            unused.tallies.publish();
            has_freed = true;
        }
        if has_freed {
            self.in_force.load().tallies.drop_other_series();
        }
    }

    /// From now on, a call that would be held for its turn in a leaky bucket is refused.
    pub fn refuse_held_calls(&self) {
        self.is_stopping.cancel();
    }

    /// Drops some of what has expired from memory.
    pub fn sweep(&self) {
        self.storage.sweep();
        self.meters.refused.sweep(self.clock.now());
        self.free_unused(&mut self.retired.lock());
    }

    /// Brings the metrics up to date.
    pub fn publish_metrics(&self) {
        self.publish_tallies();
        self.storage.publish_metrics();
        // An alert on its rate needs the series before its first rise.
        metrics::counter!("penstock_missing_plans_total").increment(0);
        metrics::gauge!("penstock_granted_callers").set(self.grants.callers() as f64);
        metrics::gauge!("penstock_held_calls").set(self.holds.taken() as f64);
    }

    fn publish_tallies(&self) {
        let retired = self.retired.lock();
        for in_force in retired.iter().chain([&self.in_force.load_full()]) {
            in_force.tallies.publish();
        }
    }

    /// Writes the series of rules and domains, which the metrics recorder does not have.
    pub(crate) fn render_series(&self, page: &mut String) {
        self.meters.render(page);
    }

    /// The totals for each rule that has seen traffic.
    pub(crate) fn rule_totals(&self) -> Vec<RuleTotals> {
        self.publish_tallies();
        self.meters.totals()
    }

    /// The rates since the last call, which was so many seconds ago.
    pub(crate) fn sample(&self, seconds: f64) -> (Calls, Vec<RuleRates>) {
        let pulse = &self.meters.pulse;
        let calls = pulse.with(pulse, |count, _| take_rate(count, seconds));
        (calls, self.in_force.load().tallies.sample(seconds))
    }

    /// There is one for each limit whose largest users are kept.
    pub(crate) fn boards(&self) -> Vec<Arc<Leaders>> {
        self.in_force.load().watchers.boards.clone()
    }

    /// The callers who were refused in the last minute, the most refused first.
    pub(crate) fn most_refused(&self, at_most: usize) -> Vec<(RefusedCaller, u64)> {
        self.meters.refused.top(at_most)
    }
}
