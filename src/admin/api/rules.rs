//! This replica's policy, and its traffic by rule.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::subject::EntryText;
use crate::admin::problem::Answer;
use crate::algorithm::Period;
use crate::fleet::Fleet;
use crate::limiter::{RefusedCaller, RuleTotals};
use crate::model::Entry;
use crate::model::text::printable;
use crate::net::http::in_background;
use crate::policy::RuleSummary;

const MOST_RULES_LISTED: usize = 1_000;
const MOST_CALLERS_LISTED: usize = 50;

#[derive(Deserialize, JsonSchema)]
pub(super) struct PolicyQuery {
    /// Only the rules that have this text somewhere.
    search: Option<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub(super) struct PolicyView {
    version: String,
    store: String,
    store_failing: bool,
    domains: Vec<String>,
    rule_count: usize,
    /// The first thousand limits, and rules that are exempt or name a plan.
    rules: Vec<RuleSummary>,
}

pub(super) async fn policy(
    State(fleet): State<Arc<Fleet>>,
    query: Result<Query<PolicyQuery>, QueryRejection>,
) -> Answer<PolicyView> {
    let wanted = query?.0.search.unwrap_or_default().trim().to_lowercase();
    let view = in_background(move || {
        let engine = fleet.engine();
        let policy = engine.policy();
        let is_wanted = |rule: &RuleSummary| {
            let mut texts = [&rule.domain, &rule.label, &rule.path, &rule.limit]
                .into_iter()
                .chain(&rule.notes);
            texts.any(|text| text.to_lowercase().contains(&wanted))
        };
        PolicyView {
            version: policy.version().to_owned(),
            store: engine.storage.describe(),
            store_failing: engine.storage.is_failing(),
            domains: policy
                .domains()
                .iter()
                .map(|domain| domain.name.clone())
                .collect(),
            rule_count: policy.rule_count(),
            rules: policy
                .summaries()
                .filter(is_wanted)
                .take(MOST_RULES_LISTED)
                .collect(),
        }
    });
    Ok(Json(view.await?))
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct TopQuery {
    /// Show secret values whole. A read-only token cannot.
    #[serde(default)]
    reveal: bool,
    /// Measure rates for so long, such as `1s`, and list the rules that are busiest then.
    over: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Top {
    /// The busiest thousand.
    pub rules: Vec<RuleTraffic>,
    /// The 50 most refused in the last minute.
    pub refused: Vec<RefusedView>,
    /// Why the latest policy is not the one in force.
    pub policy_problem: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct RuleTraffic {
    /// These count from this replica's start.
    #[serde(flatten)]
    pub totals: RuleTotals,
    pub allowed_per_second: f64,
    pub denied_per_second: f64,
    pub shadow_denied_per_second: f64,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct RefusedView {
    pub domain: String,
    pub rule: String,
    pub entries: Vec<EntryText>,
    /// The entries are exactly as they were sent.
    pub exact: bool,
    /// It names this caller in other calls.
    pub id: String,
    pub label: Option<String>,
    /// The rule is in shadow mode, so it only would have refused.
    pub shadow: bool,
    pub refusals: u64,
}

pub(super) async fn top(
    State(fleet): State<Arc<Fleet>>,
    query: Result<Query<TopQuery>, QueryRejection>,
) -> Answer<Top> {
    let Query(query) = query?;
    let over = query
        .over
        .map(|over| {
            over.parse::<Period>()
                .map_err(|error| format!("`over`: {error}"))
        })
        .transpose()?;
    let engine = fleet.engine();
    let look = || {
        let engine = engine.clone();
        in_background(move || (engine.rule_totals(), Instant::now()))
    };
    let first = look().await?;
    let mut rules = match over {
        Some(over) => {
            tokio::time::sleep(Duration::from_micros(over.micros())).await;
            let (after, until) = look().await?;
            rates(&first.0, after, until - first.1)
        }
        None => rates(&first.0, first.0.clone(), Duration::MAX),
    };
    rules.truncate(MOST_RULES_LISTED);
    let refused = engine.most_refused(MOST_CALLERS_LISTED).into_iter();
    let refused = refused
        .map(|(refused, refusals)| view(&fleet, refused, refusals, query.reveal))
        .collect();
    Ok(Json(Top {
        rules,
        refused,
        policy_problem: engine.policy_problem(),
    }))
}

/// The busiest come first: by their rates, and then by their totals.
fn rates(before: &[RuleTotals], after: Vec<RuleTotals>, elapsed: Duration) -> Vec<RuleTraffic> {
    let before: HashMap<_, _> = before
        .iter()
        .map(|totals| ((&totals.domain, &totals.rule), totals))
        .collect();
    let traffic = |totals: RuleTotals| {
        let earlier = before.get(&(&totals.domain, &totals.rule)).copied();
        let rate = |count: fn(&RuleTotals) -> u64| {
            count(&totals).saturating_sub(earlier.map_or(0, count)) as f64 / elapsed.as_secs_f64()
        };
        RuleTraffic {
            allowed_per_second: rate(|totals| totals.allowed),
            denied_per_second: rate(|totals| totals.denied),
            shadow_denied_per_second: rate(|totals| totals.shadow_denied),
            totals,
        }
    };
    let mut rules: Vec<_> = after.into_iter().map(traffic).collect();
    rules.sort_by_cached_key(|rule| {
        // The bits of a number that is not negative sort as it does.
        let rate = (rule.allowed_per_second + rule.denied_per_second).to_bits();
        let RuleTotals {
            domain,
            rule,
            allowed,
            denied,
            ..
        } = &rule.totals;
        (
            Reverse((rate, allowed + denied)),
            domain.clone(),
            rule.clone(),
        )
    });
    rules
}

fn view(fleet: &Fleet, refused: RefusedCaller, refusals: u64, reveal: bool) -> RefusedView {
    let caller = &refused.caller;
    let policy = fleet.engine().policy();
    let entries: Vec<_> = if reveal && !caller.is_shared() {
        let whole = |entry: &Entry| EntryText {
            key: printable(&entry.key, 128),
            value: printable(&entry.value, usize::MAX),
        };
        refused.entries.iter().map(whole).collect()
    } else {
        caller
            .shown_entries(&policy)
            .map(|(key, value)| EntryText {
                key: key.to_owned(),
                value,
            })
            .collect()
    };
    let is_as_sent =
        |(sent, shown): (&Entry, &EntryText)| sent.key == shown.key && sent.value == shown.value;
    RefusedView {
        domain: caller.domain.clone(),
        exact: !refused.is_cut_short && refused.entries.iter().zip(&entries).all(is_as_sent),
        entries,
        id: caller.to_text(&policy),
        label: fleet.engine().grants.label(caller.id()),
        rule: refused.rule,
        shadow: refused.shadow,
        refusals,
    }
}
