//! The one call that gRPC and `/json` both serve.

use std::sync::Arc;
use std::time::Duration;

use tonic::Status;

use super::telemetry::{Span, Traces};
use super::wire::proto::{RateLimitRequest, RateLimitResponse};
use super::wire::{ResponseSettings, respond};
use crate::limiter::{CallResult, Limiter, Request};

/// A larger request is answered OVER_LIMIT.
pub const MAX_REQUEST_BYTES: usize = 1 << 20;

/// One thread's.
pub(super) struct Decider {
    pub limiter: Limiter,
    pub response: ResponseSettings,
    pub traces: Option<Arc<Traces>>,
}

impl Decider {
    /// `None` while tracing is off.
    pub fn start_span(&self, headers: &http::HeaderMap) -> Option<Box<Span>> {
        self.traces.as_ref().map(|traces| traces.start(headers))
    }

    pub async fn decide(
        &self,
        request: RateLimitRequest,
        timeout: Option<Duration>,
        span: Option<Box<Span>>,
        caller_left: impl Future<Output = ()>,
    ) -> Result<RateLimitResponse, Status> {
        if request.domain.is_empty() {
            return Err(self.invalid("the request has no domain".to_owned()));
        }
        let request = Request::from(request);
        let verdict = self
            .limiter
            .decide_for(&request, timeout, caller_left)
            .await;
        if let Some(span) = span {
            span.finish(&request, &verdict);
        }
        let verdict = verdict.map_err(|error| Status::unavailable(error.to_string()))?;
        Ok(respond(&request, verdict, &self.response))
    }

    pub fn refuse_oversized(&self) -> RateLimitResponse {
        respond(
            &Request::default(),
            self.limiter.refuse_oversized(),
            &self.response,
        )
    }

    pub fn invalid(&self, reason: String) -> Status {
        self.limiter.engine().count_call(CallResult::Invalid);
        Status::invalid_argument(reason)
    }
}
