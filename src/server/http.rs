//! The HTTP listeners: `/json`, health, metrics, and the read-only debug paths.

use std::fmt::Write;
use std::pin::pin;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};

use super::MAX_REQUEST_BYTES;
use super::wire::proto::RateLimitResponse;
use super::wire::proto::rate_limit_response::Code;
use super::wire::{request_from_json, response_to_json};
use super::workers::{Shared, Worker};
use crate::policy::{Node, Selector};
use crate::text::printable;

pub(super) async fn serve(
    io: impl AsyncRead + AsyncWrite + Unpin,
    router: Router,
    shared: &Shared,
) -> anyhow::Result<()> {
    let mut builder = hyper::server::conn::http1::Builder::new();
    // hyper starts this timer when it is ready for a request, so it ends idle connections as well as slow ones.
    builder.timer(TokioTimer::new()).header_read_timeout(shared.connections.idle_timeout).max_buf_size(64 << 10);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(io), TowerToHyperService::new(router)));
    tokio::select! {
        biased;
        served = &mut connection => return Ok(served?),
        () = shared.closing.cancelled() => connection.as_mut().graceful_shutdown(),
    }
    Ok(connection.await?)
}

pub(super) fn main_routes() -> Router<Arc<Worker>> {
    let health = |check: Result<(), &'static str>, failure| check.map(|()| "OK").map_err(|reason| (failure, reason));
    let alive =
        async move |worker: State<Arc<Worker>>| health(worker.shared.health.alive(), StatusCode::INTERNAL_SERVER_ERROR);
    let ready =
        async move |worker: State<Arc<Worker>>| health(worker.shared.health.ready(), StatusCode::SERVICE_UNAVAILABLE);
    metrics_routes("/metrics").route("/json", any(json)).route("/healthcheck", get(alive)).route("/ready", get(ready))
}

pub(super) fn metrics_routes(path: &str) -> Router<Arc<Worker>> {
    Router::new().without_v07_checks().route(&path.replace('{', "{{").replace('}', "}}"), get(metrics))
}

pub(super) fn debug_routes() -> Router<Arc<Worker>> {
    Router::new()
        .route("/", get("/rlconfig: print out the currently loaded configuration\n"))
        .route("/rlconfig", get(rlconfig))
}

async fn json(State(worker): State<Arc<Worker>>, request: Request) -> Result<Response, (StatusCode, String)> {
    let (decider, (head, body)) = (&worker.decider, request.into_parts());
    let reading =
        tokio::time::timeout(worker.shared.connections.read_timeout, axum::body::to_bytes(body, MAX_REQUEST_BYTES));
    let answer = match reading.await.map_err(|_| (StatusCode::REQUEST_TIMEOUT, "the body is too slow\n".to_owned()))? {
        Ok(body) => match request_from_json(&body) {
            Ok(request) => decider.decide(request, None, decider.start_span(&head.headers)).await,
            Err(error) => Err(decider.invalid(format!("the body is not a RateLimitRequest in JSON: {error}"))),
        },
        Err(error) => match error.into_inner() {
            error if error.is::<http_body_util::LengthLimitError>() => Ok(decider.refuse_oversized()),
            error => Err(decider.invalid(format!("cannot read the body: {error}"))),
        },
    };
    let response = answer.map_err(|status| {
        let invalid = status.code() == tonic::Code::InvalidArgument;
        (
            if invalid { StatusCode::BAD_REQUEST } else { StatusCode::SERVICE_UNAVAILABLE },
            printable(status.message(), 400) + "\n",
        )
    })?;
    json_response(&response).map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}

fn json_response(response: &RateLimitResponse) -> anyhow::Result<Response> {
    let status =
        if response.overall_code() == Code::OverLimit { StatusCode::TOO_MANY_REQUESTS } else { StatusCode::OK };
    let head = Response::builder().status(status).header(CONTENT_TYPE, "application/json");
    let head =
        response.response_headers_to_add.iter().fold(head, |head, header| head.header(&header.key, &header.value));
    Ok(head.body(Body::from(response_to_json(response)?))?)
}

/// Off the deciding thread, since a large policy makes for a long page.
async fn in_background(render: impl FnOnce() -> String + Send + 'static) -> Result<String, StatusCode> {
    tokio::task::spawn_blocking(render).await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}

async fn metrics(State(worker): State<Arc<Worker>>) -> impl IntoResponse {
    let page = in_background(move || worker.shared.metrics.render(worker.decider.limiter.engine())).await;
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page)
}

/// A line for each limit, as envoyproxy/ratelimit prints it.
async fn rlconfig(State(worker): State<Arc<Worker>>) -> impl IntoResponse {
    let policy = worker.decider.limiter.engine().policy();
    let level = |node: &Node| match node.selector {
        Selector::Any => node.key.clone(),
        _ => format!("{}_{}", node.key, node.selector.text()),
    };
    in_background(move || {
        let mut page = String::new();
        for (node, rule) in policy.rules() {
            let levels: Vec<_> = policy.lineage(node).into_iter().map(level).collect();
            let name = printable(format!("{}.{}", policy.domains()[node.domain].name, levels.join(".")), usize::MAX);
            let limit = rule.limit.as_ref().map(|(limit, _)| limit);
            let unit = limit.map_or("UNKNOWN".to_owned(), |limit| match limit.period.in_units() {
                Some((1, unit)) => unit.name().to_uppercase(),
                _ => limit.period.to_string(),
            });
            let (count, shadow, quota) = (limit.map_or(0, |limit| limit.count), node.shadow, node.quota);
            let _ = writeln!(
                page,
                "{name}: unit={unit} requests_per_unit={count}, shadow_mode: {shadow}, quota_mode: {quota}"
            );
        }
        page
    })
    .await
}
