//! The one page of upstream's debug port that Penstock has.

use std::sync::Arc;

use axum::Router;
use axum::routing::get;

use crate::algorithm::Period;
use crate::limiter::Engine;
use crate::model::text::printable;
use crate::net::http::in_background;
use crate::policy::{Node, Policy, Rule, Selector};

pub(crate) fn debug_routes(engine: Arc<Engine>) -> Router {
    let page = move || -> String {
        let policy = engine.policy();
        policy
            .rules()
            .map(|(node, rule)| line(&policy, node, rule))
            .collect()
    };
    Router::new()
        .route(
            "/",
            get("/rlconfig: print out the currently loaded configuration\n"),
        )
        .route("/rlconfig", get(|| in_background(page)))
}

/// One limit, as upstream prints it.
fn line(policy: &Policy, node: &Node, rule: &Rule) -> String {
    let domain = &policy.domains()[node.domain].name;
    let levels: Vec<_> = policy.lineage(node).into_iter().map(level).collect();
    format!(
        "{}: unit={} requests_per_unit={}, shadow_mode: {}, quota_mode: {}\n",
        printable(format!("{domain}.{}", levels.join(".")), usize::MAX),
        rule.limit()
            .map_or("UNKNOWN".to_owned(), |limit| unit(limit.period)),
        rule.limit().map_or(0, |limit| limit.count),
        node.shadow,
        node.quota,
    )
}

fn level(node: &Node) -> String {
    match node.selector {
        Selector::Any => node.key.to_string(),
        _ => format!("{}_{}", node.key, node.selector.text()),
    }
}

fn unit(period: Period) -> String {
    match period.in_units() {
        Some((1, unit)) => unit.name().to_uppercase(),
        _ => period.to_string(),
    }
}
