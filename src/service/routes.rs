//! The HTTP paths for those who watch the service: health, readiness and metrics.

use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use http::StatusCode;
use http::header::CONTENT_TYPE;

use super::health::Health;
use crate::limiter::Engine;
use crate::net::http::in_background;
use crate::telemetry::Metrics;

const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

pub(super) fn health(health: &Arc<Health>) -> Router {
    let probe = |check: fn(&Health) -> Result<(), &'static str>, failure: StatusCode| {
        let health = health.clone();
        get(async move || match check(&health) {
            Ok(()) => (StatusCode::OK, "OK"),
            Err(reason) => (failure, reason),
        })
    };
    Router::new()
        .route(
            "/healthcheck",
            probe(Health::alive, StatusCode::INTERNAL_SERVER_ERROR),
        )
        .route(
            "/ready",
            probe(Health::ready, StatusCode::SERVICE_UNAVAILABLE),
        )
}

pub(super) fn metrics(path: &str, metrics: Arc<Metrics>, engine: Arc<Engine>) -> Router {
    let render = move || {
        engine.publish_metrics();
        let mut page = metrics.render(&engine.policy());
        engine.render_series(&mut page);
        page
    };
    let page = async move || {
        (
            [(CONTENT_TYPE, PROMETHEUS_TEXT)],
            in_background(render).await,
        )
    };
    // The path is a setting, and must not be read as a pattern.
    let literal = path.replace('{', "{{").replace('}', "}}");
    Router::new()
        .without_v07_checks()
        .route(&literal, get(page))
}
