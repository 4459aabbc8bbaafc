//! The decision: descriptors to charges, charges to a store, its answers to a verdict.
//!
//! An [`Engine`] is shared by all threads. Each thread decides through its own [`Limiter`].

mod consult;
mod engine;
mod inspect;
mod meters;
mod most_refused;
mod plan;
mod refusals;
mod request;
mod verdict;

use std::sync::Arc;
use std::time::Duration;

pub use engine::{Engine, EngineSettings};
pub use inspect::{CounterState, InspectError};
pub use meters::{CallResult, MeterSettings, RuleTotals, UPSTREAM_PATH_LABEL};
pub use most_refused::RefusedCaller;
pub use plan::{Match, Origin, Plan};
pub use request::{Descriptor, Override, Request};
use tokio::sync::SemaphorePermit;
use tokio::time::Instant;
pub use verdict::{Answer, Answers, Limited, Outcome, Refusal, Standing, Status, Verdict};

use crate::clock::micros;
use crate::store::{Charge, Store};

/// The part of a caller's timeout that is kept for the answer's way back is a quarter, up to this.
const LONGEST_MARGIN: Duration = Duration::from_millis(25);

/// Why a call has no verdict. Nothing that an end user controls can cause one.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Undecided {
    /// And a rule's failure mode is `error`.
    #[error("the rate-limit store is unavailable")]
    StoreFailed,
    #[error("no policy has arrived yet")]
    NoPolicy,
}

/// What is left of a caller's timeout for Redis and for a leaky bucket's delay.
pub fn patience(timeout: Duration) -> Duration {
    timeout - (timeout / 4).min(LONGEST_MARGIN)
}

/// The shortest timeout, in whole milliseconds, under which a leaky bucket may hold a call for `delay`.
pub fn timeout_for(delay: Duration) -> Duration {
    let timeout = delay.saturating_add((delay / 3).min(LONGEST_MARGIN));
    Duration::from_millis(micros(timeout.saturating_add(Duration::from_nanos(999))).div_ceil(1_000))
}

pub struct Limiter {
    engine: Arc<Engine>,
    store: Store,
}

impl Limiter {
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

    /// [`Self::decide`] for a caller who may leave. That ends a leaky bucket's hold, but never a decision half-way.
    pub async fn decide_for(
        &self,
        request: &Request,
        timeout: Option<Duration>,
        caller_left: impl Future<Output = ()>,
    ) -> Result<Verdict, Undecided> {
        if request.descriptors.len() > Request::MAX_DESCRIPTORS {
            return Ok(self.refuse_oversized());
        }
        let (engine, started) = (&*self.engine, Instant::now());
        let patience = timeout.map(patience);
        let active = engine.active.load();
        if active.policy.is_pending() {
            engine.count_call(CallResult::NoPolicy);
            return Err(Undecided::NoPolicy);
        }
        let mut plan = Plan::new(&active.policy, request, engine.settings.quota_mode);
        let _place = self.reserve_place(&mut plan.charges, patience);
        let deadline = started
            + patience
                .unwrap_or(Duration::MAX)
                .min(engine.settings.store_timeout);
        let verdict = match self.consult(&plan, deadline).await {
            Ok(answers) => engine.conclude(&active, &plan, &answers),
            Err(undecided) => {
                engine.count_call(CallResult::Error);
                return Err(undecided);
            }
        };
        engine.meters.decision_seconds.record(started.elapsed());
        if verdict.delay > 0 {
            let time_left = patience.map_or(Duration::MAX, |patience| {
                patience.saturating_sub(started.elapsed())
            });
            let _ = Box::pin(tokio::time::timeout(
                Duration::from_micros(verdict.delay).min(time_left),
                caller_left,
            ))
            .await;
        }
        Ok(verdict)
    }

    /// The answer to a call past the size limits. An error would let the request through.
    pub fn refuse_oversized(&self) -> Verdict {
        self.engine.count_call(CallResult::TooLarge);
        let refusal = Refusal {
            rule: "(too large)".to_owned(),
            retry_after: None,
        };
        Verdict {
            refusal: (!self.engine.settings.shadow_mode).then_some(refusal),
            ..Verdict::default()
        }
    }

    /// Tells leaky buckets how long this call can be held: not at all, if too many are being held already.
    fn reserve_place(
        &self,
        charges: &mut [Charge],
        patience: Option<Duration>,
    ) -> Option<SemaphorePermit<'_>> {
        let mut queued = charges
            .iter_mut()
            .filter(|charge| charge.terms.takes_a_turn())
            .peekable();
        queued.peek()?;
        let place = self.engine.places.try_acquire().ok();
        let max_delay = if place.is_some() {
            patience.map(micros)
        } else {
            Some(0)
        };
        queued.for_each(|charge| charge.terms.max_delay = max_delay);
        place
    }
}
