//! `Request -> Verdict`, for the running service.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::decision::Decision;
use super::engine::{Engine, InForce};
use super::holds::Seat;
use super::meters::{CallResult, ReceiptResult};
use super::plan::Plan;
use super::receipt::Receipt;
use super::request::Request;
use super::settlement::Settling;
use super::timeouts::{Timing, timeout_for};
use super::turn::Turn;
use super::verdict::{Refusal, Undecided, Verdict};
use crate::model::FailureMode;
use crate::model::clock::micros;
use crate::model::throttle::warn_throttled;
use crate::policy::Policy;
use crate::store::{Charge, DecidedBy, Reading, Store, ThreadStore};

/// One thread's way to decide.
pub struct Limiter {
    pub(super) engine: Arc<Engine>,
    pub(super) store: ThreadStore,
}

impl Limiter {
    /// Its connections to Redis run on the current runtime.
    pub fn new(engine: Arc<Engine>) -> Self {
        Self {
            store: engine.storage.for_this_thread(),
            engine,
        }
    }

    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    /// With a shorter timeout than this, a call may be decided without waiting for Redis.
    pub(crate) fn least_timeout(&self) -> Duration {
        timeout_for(self.engine.settings.store_timeout)
    }

    /// Makes events of thresholds and bans, until it is dropped.
    pub(crate) async fn keep_telling(&self) {
        let Engine {
            notices,
            grants,
            events,
            ..
        } = &*self.engine;
        notices.keep_telling(&self.store, grants, events).await;
    }

    /// Answers within the client's `timeout`, whatever the store does.
    pub async fn decide(
        &self,
        request: &Request,
        timeout: Option<Duration>,
    ) -> Result<Verdict, Undecided> {
        self.decide_and_hold(request, &Timing::starting_now(timeout), sleep)
            .await
    }

    /// [`Self::decide`], with `hold` to wait out a leaky bucket's delay. It may return early.
    ///
    /// The future must be run to its end, so that no cost is half recorded.
    pub async fn decide_and_hold<Held: Future>(
        &self,
        request: &Request,
        timing: &Timing,
        hold: impl FnOnce(Duration) -> Held,
    ) -> Result<Verdict, Undecided> {
        if request.descriptors.len() > Request::MAX_DESCRIPTORS {
            return Ok(self.refuse_oversized());
        }
        // The boxes keep rare work out of every call's future, and so out of the processor's cache.
        if request.has_receipts() {
            Box::pin(
                self.settling()
                    .take_receipts(request, self.deadline(timing)),
            )
            .await;
        }
        let holding = match self.decide_without_hold(request, timing).await? {
            (verdict, None) => return Ok(verdict),
            (verdict, Some(turn)) => Box::pin(self.hold(hold(turn.delay), verdict, turn)),
        };
        Ok(holding.await)
    }

    /// When the store's readings are needed.
    fn deadline(&self, timing: &Timing) -> Instant {
        let store_timeout = self.engine.settings.store_timeout;
        let patience = timing.patience().unwrap_or(store_timeout);
        timing.arrived + patience.min(store_timeout)
    }

    /// A hold may last for minutes, so it comes after this has let go of the policy.
    async fn decide_without_hold(
        &self,
        request: &Request,
        timing: &Timing,
    ) -> Result<(Verdict, Option<Box<Turn<'_>>>), Undecided> {
        let in_force = self.engine.in_force.load();
        if in_force.policy.is_pending() {
            self.count_call(CallResult::NoPolicy);
            warn_throttled!("calls are failing, since the xDS server has sent no valid policy yet");
            return Err(Undecided::NoPolicy);
        }

        let request = request.respelled(&in_force.policy);
        let mut plan = self.plan(&in_force.policy, &request);
        plan.excuse_unenforced(self.engine.settings.shadow_mode);
        let seat = self.allow_hold(&mut plan, timing.patience());
        let withdrawal = {
            let readings = self
                .store
                .decide(&plan.charges, self.deadline(timing))
                .await;
            if let Some(verdict) = self.conclude(&in_force, &plan, &readings) {
                let elapsed = timing.arrived.elapsed();
                self.engine.meters.decision_seconds.record(elapsed);
                let time_left = timing
                    .patience()
                    .unwrap_or(Duration::MAX)
                    .saturating_sub(elapsed);
                let turn = Turn::of(&verdict, &plan, &readings, time_left, seat);
                return Ok((verdict, turn));
            }
            let receipts = Decision::new(&plan, &readings, false).receipts();
            Box::pin(self.settling().withdraw(receipts, None, Instant::now()))
        };
        withdrawal.await;
        Err(Undecided::StoreFailed)
    }

    fn plan<'a>(&self, policy: &'a Policy, request: &'a Request) -> Plan<'a> {
        Plan::with(
            policy,
            request,
            Some(&self.engine.grants),
            self.engine.settings.quota_mode,
        )
    }

    /// Waits for the end of the hold. If the service stops first, the call is refused instead, since
    /// one that is cut off would be let through before its turn.
    async fn hold(&self, held: impl Future, mut verdict: Verdict, turn: Box<Turn<'_>>) -> Verdict {
        let comes_at = Instant::now() + turn.delay;
        tokio::select! {
            biased;
            _ = held => return verdict,
            () = self.engine.is_stopping.cancelled() => {}
        }
        warn_throttled!("refusing calls whose turn in a leaky bucket comes after the stop");
        verdict.refuse_for_stopping(turn.queue, micros(comes_at - Instant::now()).max(1));
        // With no time left they go on their tabs, which are settled before the exit.
        self.store.decide(&turn.refunds, Instant::now()).await;
        let receipts = std::mem::take(&mut verdict.receipts);
        self.settling()
            .withdraw(receipts, Some(0), Instant::now())
            .await;
        verdict
    }

    /// Frees the places of a request whose client did not get its receipts. Its reservations stay
    /// spent, since a proxy lets such a request through.
    pub async fn free_places(&self, receipts: Vec<(String, Receipt)>) {
        self.engine
            .meters
            .count_receipts(ReceiptResult::Undelivered, receipts.len());
        let deadline = Instant::now() + self.engine.settings.store_timeout;
        self.settling().withdraw(receipts, None, deadline).await;
    }

    fn settling(&self) -> Settling<'_> {
        Settling {
            engine: &self.engine,
            store: &self.store,
        }
    }

    /// Counts what became of a call, and gives its verdict. `None` if a failure mode fails the call.
    fn conclude(&self, in_force: &InForce, plan: &Plan, readings: &[Reading]) -> Option<Verdict> {
        let shadow_mode = self.engine.settings.shadow_mode;
        let decision = Decision::new(plan, readings, shadow_mode);
        if readings
            .iter()
            .any(|reading| reading.decided_by != DecidedBy::Store)
        {
            let mut deciders = readings.iter().map(|reading| reading.decided_by);
            self.engine.meters.count_deciders(deciders.clone());
            let wants_error = deciders.any(|by| by == DecidedBy::FailureMode(FailureMode::Error));
            // Envoy lets a failed call through, so a refusal that is certain comes first.
            if wants_error && decision.is_admitted() {
                self.count_call(CallResult::Error);
                return None;
            }
        }
        self.count_call(CallResult::of(decision.is_admitted(), shadow_mode));
        in_force.tallies.count(&decision, &self.engine.clock);
        in_force
            .watchers
            .look_at(&decision, &in_force.policy, &self.engine.notices);
        let verdict = decision.verdict();
        if !verdict.receipts.is_empty() {
            self.engine
                .meters
                .count_receipts(ReceiptResult::Issued, verdict.receipts.len());
        }
        Some(verdict)
    }

    /// Leaves a request undecided, because its client has stopped waiting or is about to.
    ///
    /// Its receipts are settled all the same, and so is a cost that is recorded whatever the verdict.
    pub async fn shed(&self, request: &Request) -> Undecided {
        self.count_call(CallResult::Shed);
        if request.descriptors.len() > Request::MAX_DESCRIPTORS {
            return Undecided::Shed;
        }
        if request.has_receipts() {
            Box::pin(self.settling().take_receipts(request, Instant::now())).await;
        }
        let in_force = self.engine.in_force.load();
        let request = request.respelled(&in_force.policy);
        let mut plan = self.plan(&in_force.policy, &request);
        if plan.charges.iter().any(|charge| charge.terms.must_record()) {
            plan.keep_only_what_must_be_recorded();
            // With no time left they go on their tabs, which costs Redis least.
            self.store.decide(&plan.charges, Instant::now()).await;
        }
        Undecided::Shed
    }

    /// The verdict on a call past the size limits. An error would let the request through.
    pub(crate) fn refuse_oversized(&self) -> Verdict {
        self.count_call(CallResult::TooLarge);
        if self.engine.settings.shadow_mode {
            return Verdict::default();
        }
        let refusal = Refusal {
            rule: "(too large)".to_owned(),
            retry_after: None,
        };
        Verdict {
            refusal: Some(refusal),
            ..Verdict::default()
        }
    }

    pub(crate) fn count_call(&self, result: CallResult) {
        self.engine.meters.count_call(result);
    }

    /// Tells leaky buckets how long they may hold this call: not at all, if it gets no seat.
    fn allow_hold(&self, plan: &mut Plan, patience: Option<Duration>) -> Option<Box<Seat<'_>>> {
        let takes_a_turn = |charge: &&Charge| charge.terms.takes_a_turn();
        plan.charges.iter().find(takes_a_turn)?;
        let seat = self
            .engine
            .holds
            .take(plan.charges.iter().filter(takes_a_turn));
        plan.limit_delay(match seat {
            Some(_) => patience.map(micros),
            None => Some(0),
        });
        seat.map(Box::new)
    }
}
