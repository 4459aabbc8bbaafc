//! The HTTP listeners: health, metrics, and the read-only debug paths.

use std::fmt::Write;
use std::pin::pin;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::get;
use futures_util::FutureExt;
use futures_util::future::Either;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tower::ServiceExt;

use super::json;
use super::workers::Worker;
use crate::policy::{Node, Selector};
use crate::text::printable;

/// With `decides`, it also serves `/json`, ahead of the router, which would take a good part of the call's time.
pub(super) async fn serve(
    io: impl AsyncRead + AsyncWrite + Unpin,
    router: Router,
    decides: bool,
    worker: &Arc<Worker>,
) -> anyhow::Result<()> {
    let service = service_fn(|request: http::Request<Incoming>| {
        if decides && request.uri().path() == "/json" {
            Either::Left(json::serve(request, worker.clone()).map(Ok))
        } else {
            Either::Right(router.clone().oneshot(request))
        }
    });
    let (mut builder, shared) = (hyper::server::conn::http1::Builder::new(), &worker.shared);
    // hyper starts this timer when it is ready for a request, so it ends idle connections as well as slow ones.
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(shared.connections.idle_timeout)
        .max_buf_size(64 << 10);
    let mut connection = pin!(
        builder
            .writev(false)
            .serve_connection(TokioIo::new(io), service)
    );
    tokio::select! {
        biased;
        served = &mut connection => return Ok(served?),
        () = shared.closing.cancelled() => connection.as_mut().graceful_shutdown(),
    }
    Ok(connection.await?)
}

pub(super) fn main_routes() -> Router<Arc<Worker>> {
    let health = |check: Result<(), &'static str>, failure| {
        check.map(|()| "OK").map_err(|reason| (failure, reason))
    };
    let alive = async move |worker: State<Arc<Worker>>| {
        health(
            worker.shared.health.alive(),
            StatusCode::INTERNAL_SERVER_ERROR,
        )
    };
    let ready = async move |worker: State<Arc<Worker>>| {
        health(
            worker.shared.health.ready(),
            StatusCode::SERVICE_UNAVAILABLE,
        )
    };
    metrics_routes("/metrics")
        .route("/healthcheck", get(alive))
        .route("/ready", get(ready))
}

pub(super) fn metrics_routes(path: &str) -> Router<Arc<Worker>> {
    Router::new()
        .without_v07_checks()
        .route(&path.replace('{', "{{").replace('}', "}}"), get(metrics))
}

pub(super) fn debug_routes() -> Router<Arc<Worker>> {
    Router::new()
        .route(
            "/",
            get("/rlconfig: print out the currently loaded configuration\n"),
        )
        .route("/rlconfig", get(rlconfig))
}

/// Off the deciding thread, since a large policy makes for a long page.
async fn in_background(
    render: impl FnOnce() -> String + Send + 'static,
) -> Result<String, StatusCode> {
    tokio::task::spawn_blocking(render)
        .await
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}

async fn metrics(State(worker): State<Arc<Worker>>) -> impl IntoResponse {
    let page = in_background(move || {
        worker
            .shared
            .metrics
            .render(worker.decider.limiter.engine())
    })
    .await;
    (
        [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")],
        page,
    )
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
