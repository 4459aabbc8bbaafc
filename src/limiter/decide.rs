//! `Request -> Verdict`, for the running service.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::SemaphorePermit;
use tokio::time::Instant;

use super::decision::Decision;
use super::engine::Engine;
use super::meters::CallResult;
use super::plan::Plan;
use super::request::Request;
use super::timeouts::patience;
use super::verdict::{Refusal, Undecided, Verdict};
use crate::model::clock::micros;
use crate::store::{Charge, Store};

/// One thread's way to decide.
pub struct Limiter {
    pub(super) engine: Arc<Engine>,
    pub(super) store: Store,
}

impl Limiter {
    /// Its connections to Redis run on the current runtime.
    pub fn new(engine: Arc<Engine>) -> Self {
        Self {
            store: engine.store(),
            engine,
        }
    }

    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    /// Answers within the caller's `timeout`, whatever the store does.
    pub fn decide(
        &self,
        request: &Request,
        timeout: Option<Duration>,
    ) -> impl Future<Output = Result<Verdict, Undecided>> {
        self.decide_for(request, timeout, std::future::pending())
    }

    /// [`Self::decide`] for a caller who may leave. That ends a leaky bucket's hold, but never a
    /// decision half-way.
    pub(crate) async fn decide_for(
        &self,
        request: &Request,
        timeout: Option<Duration>,
        caller_left: impl Future<Output = ()>,
    ) -> Result<Verdict, Undecided> {
        if request.descriptors.len() > Request::MAX_DESCRIPTORS {
            return Ok(self.refuse_oversized());
        }
        let Engine {
            settings,
            meters,
            clock,
            ..
        } = &*self.engine;
        let started = Instant::now();
        let patience = timeout.map(patience);
        let in_force = self.engine.in_force.load();
        if in_force.policy.is_pending() {
            self.count_call(CallResult::NoPolicy);
            return Err(Undecided::NoPolicy);
        }

        let mut plan = Plan::new(&in_force.policy, request, settings.quota_mode);
        let _hold = self.allow_hold(&mut plan.charges, patience);
        let deadline = started
            + patience
                .unwrap_or(Duration::MAX)
                .min(settings.store_timeout);
        let readings = self.consult(&plan, deadline).await;
        let readings = readings.inspect_err(|_| self.count_call(CallResult::Error))?;
        let verdict = {
            let decision = Decision::new(&plan, &readings, settings.shadow_mode);
            self.count_call(CallResult::of(decision.is_admitted(), settings.shadow_mode));
            in_force.tallies.count(&decision, clock);
            decision.verdict()
        };
        meters.decision_seconds.record(started.elapsed());

        if verdict.delay > 0 {
            let time_left = patience
                .unwrap_or(Duration::MAX)
                .saturating_sub(started.elapsed());
            let delay = Duration::from_micros(verdict.delay).min(time_left);
            // The box keeps this rare timer out of every call's future.
            let _ = Box::pin(tokio::time::timeout(delay, caller_left)).await;
        }
        Ok(verdict)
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
        self.engine.meters.calls[result as usize].increment(1);
    }

    /// Tells leaky buckets how long they may hold this call: not at all, if they hold too many.
    ///
    /// The call counts as held for as long as the permit lives.
    fn allow_hold(
        &self,
        charges: &mut [Charge],
        patience: Option<Duration>,
    ) -> Option<SemaphorePermit<'_>> {
        if !charges.iter().any(|charge| charge.terms.takes_a_turn()) {
            return None;
        }
        let permit = self.engine.holds.try_acquire().ok();
        let max_delay = match permit {
            Some(_) => patience.map(micros),
            None => Some(0),
        };
        for charge in charges
            .iter_mut()
            .filter(|charge| charge.terms.takes_a_turn())
        {
            charge.terms.max_delay = max_delay;
        }
        permit
    }
}
