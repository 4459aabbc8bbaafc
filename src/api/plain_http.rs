//! What `/json` and `/check` have in common.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::IntoResponse;
use http::{HeaderMap, StatusCode};
use tokio::sync::oneshot;

use super::decider::{CallError, Decider};
use super::response::{Code, Response};
use crate::limiter::{Request, Timing};
use crate::model::text::printable;

pub(super) type HttpResponse = http::Response<Body>;

/// Decides in a task of its own, since hyper drops this future when the client leaves.
pub(super) async fn decide(
    decider: &Arc<Decider>,
    request: Request,
    headers: &HeaderMap,
    timeout: Option<Duration>,
) -> Result<Response, Problem> {
    let mut call = decider.begin(headers, Timing::starting_now(timeout));
    let decider = decider.clone();
    let (mut sender, receiver) = oneshot::channel();
    tokio::spawn(Box::pin(async move {
        let result = decider.decide(&request, &mut call, sender.closed()).await;
        if let Err(Ok(undelivered)) = sender.send(result) {
            Box::pin(decider.limiter.free_places(undelivered.places)).await;
        }
    }));
    let is_stopping = |_| Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the service is stopping");
    Ok(receiver.await.map_err(is_stopping)??)
}

/// The verdict's status, and the limit's headers as real headers.
pub(super) fn head(response: &Response, refusal: StatusCode) -> http::response::Builder {
    let status = match response.overall_code {
        Code::Ok => StatusCode::OK,
        Code::OverLimit => refusal,
    };
    let mut head = http::Response::builder().status(status);
    for header in &response.response_headers_to_add {
        head = head.header(&*header.key, &*header.value);
    }
    head
}

/// An answer that is no verdict.
pub(super) struct Problem {
    status: StatusCode,
    reason: String,
}

impl Problem {
    pub(super) fn new(status: StatusCode, reason: impl ToString) -> Self {
        Self {
            status,
            reason: reason.to_string(),
        }
    }

    pub(super) fn internal(error: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error)
    }

    pub(super) fn into_response(self) -> HttpResponse {
        (self.status, printable(self.reason, 400) + "\n").into_response()
    }
}

impl From<CallError> for Problem {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Invalid(reason) => Self::new(StatusCode::BAD_REQUEST, reason),
            CallError::Undecided(reason) => Self::new(StatusCode::SERVICE_UNAVAILABLE, reason),
        }
    }
}
