//! The one call that every way of asking makes.

use std::sync::Arc;

use http::HeaderMap;

use super::response::Response;
use super::settings::ResponseSettings;
use crate::limiter::{CallResult, Limiter, Request, Timing, Undecided, Verdict};
use crate::model::text::printable;
use crate::model::throttle::warn_throttled;
use crate::net::Work;
use crate::telemetry::{Span, Traces};

/// A larger request is answered OVER_LIMIT.
pub const MAX_REQUEST_BYTES: usize = 1 << 20;

/// Puts a span round one thread's limiter, and turns its verdicts into responses.
pub(crate) struct Decider {
    pub limiter: Limiter,
    pub response: ResponseSettings,
    pub traces: Option<Arc<Traces>>,
}

/// What is known of a call apart from its request.
pub(super) struct Call {
    pub timing: Timing,
    /// It has waited so long that it is not to be decided.
    pub is_shed: bool,
    /// The call counts against its connection's share of the thread until it is decided.
    pub work: Option<Work>,
    span: Option<Box<Span>>,
}

/// Why a call gets no response. Each way of asking has its own codes for these.
#[derive(Debug, thiserror::Error)]
pub(super) enum CallError {
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Undecided(#[from] Undecided),
}

impl Decider {
    pub(super) fn begin(&self, headers: &HeaderMap, timing: Timing) -> Call {
        let span = self.traces.as_ref().map(|traces| traces.start(headers));
        Call {
            timing,
            is_shed: false,
            work: None,
            span,
        }
    }

    /// The future must be run to its end, so that no cost is half recorded. `client_left` only cuts
    /// a leaky bucket's hold short.
    pub(super) async fn decide(
        &self,
        request: &Request,
        call: &mut Call,
        client_left: impl Future<Output = ()>,
    ) -> Result<Response, CallError> {
        if request.domain.is_empty() {
            return Err(self.invalid("the request has no domain".to_owned()));
        }
        let hold = |delay| {
            if let Some(work) = &mut call.work {
                work.set_aside();
            }
            tokio::time::timeout(delay, client_left)
        };
        let verdict = if call.is_shed {
            Err(self.limiter.shed(request).await)
        } else {
            self.limiter
                .decide_and_hold(request, &call.timing, hold)
                .await
        };
        if let Some(span) = call.span.take().filter(|span| span.is_sampled()) {
            finish(*span, request, &verdict);
        }
        Ok(Response::new(request, verdict?, &self.response))
    }

    pub(super) fn refuse_oversized(&self) -> Response {
        let verdict = self.limiter.refuse_oversized();
        Response::new(&Request::default(), verdict, &self.response)
    }

    /// The reason goes into the log, so it must hold nothing of the request.
    pub(super) fn count_invalid(&self, reason: &str) {
        self.limiter.count_call(CallResult::Invalid);
        warn_throttled!(reason = printable(reason, 400), "a call was not valid");
    }

    pub(super) fn invalid(&self, reason: String) -> CallError {
        self.count_invalid(&reason);
        CallError::Invalid(reason)
    }
}

fn finish(mut span: Span, request: &Request, verdict: &Result<Verdict, Undecided>) {
    span.set_request(&request.domain, request.descriptors.len());
    match verdict {
        Ok(verdict) => span.set_verdict(verdict.refusal.as_ref().map(|refusal| &*refusal.rule)),
        Err(error) => span.set_error(error.to_string()),
    }
}
