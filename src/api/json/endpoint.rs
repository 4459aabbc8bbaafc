//! Answers one call to `/json`.

use std::sync::Arc;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, StatusCode};
use hyper::body::Incoming;

use super::request::request_from_json;
use crate::api::decider::{Decider, MAX_REQUEST_BYTES};
use crate::api::plain_http::{self, HttpResponse, Problem};
use crate::api::response::Response;
use crate::net::{BodyBudget, Unread};

static BODIES: BodyBudget = BodyBudget::new();

pub(in crate::api) async fn answer(
    decider: &Arc<Decider>,
    call: http::Request<Incoming>,
    read_timeout: Duration,
) -> HttpResponse {
    let response = decide(decider, call, read_timeout).await;
    response
        .and_then(as_json)
        .unwrap_or_else(Problem::into_response)
}

async fn decide(
    decider: &Arc<Decider>,
    call: http::Request<Incoming>,
    read_timeout: Duration,
) -> Result<Response, Problem> {
    let (head, mut body) = call.into_parts();
    let json = match BODIES
        .read(&mut body, MAX_REQUEST_BYTES, read_timeout)
        .await
    {
        Ok(json) => json,
        Err(Unread::Oversized) => return Ok(decider.refuse_oversized()),
        Err(slow @ Unread::TooSlow) => {
            let reason = decider.invalid(slow.to_string());
            return Err(Problem::new(StatusCode::REQUEST_TIMEOUT, reason));
        }
        Err(broken) => return Err(decider.invalid(broken.to_string()).into()),
    };
    let request = request_from_json(&json).map_err(|error| {
        // The parser's own words may quote a descriptor's value, so only the client gets them.
        let reason = "the body is not a RateLimitRequest in JSON";
        decider.count_invalid(reason);
        Problem::new(StatusCode::BAD_REQUEST, format!("{reason}: {error}"))
    })?;
    plain_http::decide(decider, request, &head.headers, None).await
}

fn as_json(response: Response) -> Result<HttpResponse, Problem> {
    let mut json = Vec::with_capacity(512);
    serde_json::to_writer(&mut json, &response).map_err(Problem::internal)?;
    let head = plain_http::head(&response, StatusCode::TOO_MANY_REQUESTS).header(
        CONTENT_TYPE,
        const { HeaderValue::from_static("application/json") },
    );
    head.body(json.into()).map_err(Problem::internal)
}
