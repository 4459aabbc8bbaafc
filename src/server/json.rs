//! `/json`: `ShouldRateLimit` over plain HTTP.

use std::sync::Arc;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use tokio::sync::oneshot;
use tokio::time::timeout;
use tonic::Status;

use super::MAX_REQUEST_BYTES;
use super::telemetry::Span;
use super::wire::proto::rate_limit_response::Code;
use super::wire::proto::{RateLimitRequest, RateLimitResponse};
use super::wire::{request_from_json, response_to_json};
use super::workers::Worker;
use crate::text::printable;

pub(super) async fn serve(request: Request<Incoming>, worker: Arc<Worker>) -> Response {
    let (decider, (head, body)) = (&worker.decider, request.into_parts());
    let answer = match timeout(
        worker.shared.connections.read_timeout,
        Limited::new(body, MAX_REQUEST_BYTES).collect(),
    )
    .await
    {
        Ok(Ok(body)) => match request_from_json(&body.to_bytes()) {
            Ok(request) => decide(request, decider.start_span(&head.headers), worker.clone()).await,
            Err(error) => Err(decider.invalid(format!(
                "the body is not a RateLimitRequest in JSON: {error}"
            ))),
        },
        Ok(Err(error)) if error.is::<LengthLimitError>() => Ok(decider.refuse_oversized()),
        Ok(Err(error)) => Err(decider.invalid(format!("cannot read the body: {error}"))),
        Err(_) => return problem(StatusCode::REQUEST_TIMEOUT, "the body is too slow"),
    };
    match answer {
        Ok(response) => verdict(response)
            .unwrap_or_else(|error| problem(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string())),
        Err(status) if status.code() == tonic::Code::InvalidArgument => {
            problem(StatusCode::BAD_REQUEST, status.message())
        }
        Err(status) => problem(StatusCode::SERVICE_UNAVAILABLE, status.message()),
    }
}

/// In a task of its own, since hyper drops this one when the client leaves, and no cost may be half recorded.
async fn decide(
    request: RateLimitRequest,
    span: Option<Box<Span>>,
    worker: Arc<Worker>,
) -> Result<RateLimitResponse, Status> {
    let (mut sender, answer) = oneshot::channel();
    tokio::spawn(Box::pin(async move {
        let answer = worker
            .decider
            .decide(request, None, span, sender.closed())
            .await;
        let _ = sender.send(answer);
    }));
    answer
        .await
        .map_err(|_| Status::unavailable("the service is stopping"))?
}

fn verdict(response: RateLimitResponse) -> anyhow::Result<Response> {
    let status = if response.overall_code() == Code::OverLimit {
        StatusCode::TOO_MANY_REQUESTS
    } else {
        StatusCode::OK
    };
    let head = Response::builder().status(status).header(
        CONTENT_TYPE,
        const { HeaderValue::from_static("application/json") },
    );
    let body = Body::from(response_to_json(&response)?);
    Ok(response
        .response_headers_to_add
        .into_iter()
        .fold(head, |head, header| head.header(header.key, header.value))
        .body(body)?)
}

fn problem(status: StatusCode, reason: &str) -> Response {
    (status, printable(reason, 400) + "\n").into_response()
}
