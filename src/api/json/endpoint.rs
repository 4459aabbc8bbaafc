//! The HTTP port of one thread: `/json`, and other routes behind it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::body::Body;
use axum::response::IntoResponse;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, StatusCode};
use hyper::body::Incoming;
use tokio::sync::oneshot;
use tower::ServiceExt;

use super::request::request_from_json;
use crate::api::decider::{Call, CallError, Decider, MAX_REQUEST_BYTES};
use crate::api::response::{Code, Response};
use crate::limiter::{Request, Timing};
use crate::model::text::printable;
use crate::net::{self, BodyBudget, Connections, Handler, Stream, Unread};

static BODIES: BodyBudget = BodyBudget::new();

type HttpResponse = http::Response<Body>;

pub(crate) struct HttpApi {
    pub decider: Arc<Decider>,
    pub other_routes: Router,
}

impl Handler for HttpApi {
    fn serve<'a>(
        &'a self,
        stream: Stream,
        connections: &'a Connections,
    ) -> BoxFuture<'a, Result<()>> {
        let read_timeout = connections.settings.read_timeout;
        // `/json` stands ahead of the router, which would take a good part of a call's time.
        let route = move |request: http::Request<Incoming>| {
            if request.uri().path() == "/json" {
                Either::Left(self.answer(request, read_timeout).map(Ok))
            } else {
                Either::Right(self.other_routes.clone().oneshot(request))
            }
        };
        Box::pin(net::http::serve(stream, connections, route))
    }
}

impl HttpApi {
    async fn answer(&self, call: http::Request<Incoming>, read_timeout: Duration) -> HttpResponse {
        let decider = &self.decider;
        let (head, mut body) = call.into_parts();
        let json = match BODIES
            .read(&mut body, MAX_REQUEST_BYTES, read_timeout)
            .await
        {
            Ok(json) => json,
            Err(Unread::Oversized) => return respond(Ok(decider.refuse_oversized())),
            Err(slow @ Unread::TooSlow) => {
                return problem(
                    StatusCode::REQUEST_TIMEOUT,
                    decider.invalid(slow.to_string()),
                );
            }
            Err(broken) => return respond(Err(decider.invalid(broken.to_string()))),
        };
        match request_from_json(&json) {
            Ok(request) => {
                self.decide(
                    request,
                    decider.begin(&head.headers, Timing::starting_now(None)),
                )
                .await
            }
            Err(error) => {
                // The parser's own words may quote a descriptor's value, so only the client gets them.
                let reason = "the body is not a RateLimitRequest in JSON";
                decider.count_invalid(reason);
                problem(StatusCode::BAD_REQUEST, format!("{reason}: {error}"))
            }
        }
    }

    /// Decides in a task of its own, since hyper drops this future when the client leaves.
    async fn decide(&self, request: Request, call: Call) -> HttpResponse {
        let decider = self.decider.clone();
        let (mut sender, receiver) = oneshot::channel();
        tokio::spawn(Box::pin(async move {
            let result = decider.decide(&request, call, sender.closed()).await;
            if let Err(Ok(undelivered)) = sender.send(result) {
                Box::pin(decider.limiter.free_places(undelivered.places)).await;
            }
        }));
        match receiver.await {
            Ok(result) => respond(result),
            Err(_) => problem(StatusCode::SERVICE_UNAVAILABLE, "the service is stopping"),
        }
    }
}

fn respond(result: Result<Response, CallError>) -> HttpResponse {
    match result {
        Ok(response) => as_json(response)
            .unwrap_or_else(|error| problem(StatusCode::INTERNAL_SERVER_ERROR, error)),
        Err(CallError::Invalid(reason)) => problem(StatusCode::BAD_REQUEST, reason),
        Err(CallError::Undecided(reason)) => problem(StatusCode::SERVICE_UNAVAILABLE, reason),
    }
}

/// The limit's headers stand in the body, and also as real headers.
fn as_json(response: Response) -> Result<HttpResponse> {
    let mut json = Vec::with_capacity(512);
    serde_json::to_writer(&mut json, &response)?;
    let status = match response.overall_code {
        Code::Ok => StatusCode::OK,
        Code::OverLimit => StatusCode::TOO_MANY_REQUESTS,
    };
    let mut head = http::Response::builder().status(status).header(
        CONTENT_TYPE,
        const { HeaderValue::from_static("application/json") },
    );
    for header in response.response_headers_to_add {
        head = head.header(&*header.key, &*header.value);
    }
    Ok(head.body(json.into())?)
}

fn problem(status: StatusCode, reason: impl ToString) -> HttpResponse {
    (status, printable(reason.to_string(), 400) + "\n").into_response()
}
