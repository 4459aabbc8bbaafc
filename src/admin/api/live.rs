//! The whole fleet at one glance, put together from its replicas' reports.

use std::cmp::Reverse;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Serialize;

use super::subject::Named;
use crate::fleet::{Fleet, RefusedRow, Report};
use crate::grants::Caller;
use crate::limiter::{BLOCKED, Calls, OVERRIDE};
use crate::policy::Policy;

const MOST_RULES: usize = 100;
const MOST_CALLERS: usize = 50;
const UNKNOWN_RULE: &str = "(a rule of another policy)";

#[derive(Serialize, JsonSchema)]
pub(super) struct Live {
    /// The one that answers comes first.
    replicas: Vec<Replica>,
    /// Why other replicas may be missing.
    fleet_problem: Option<String>,
    store: String,
    shadow_mode: bool,
    domains: Vec<String>,
    /// The calls in the last second, over all replicas.
    calls: Calls,
    /// The busiest in the last second.
    rules: Vec<RuleRow>,
    /// The most refused in the last minute.
    refused: Vec<Refused>,
    /// The domain and the name of each limit whose usage is kept.
    usage: Vec<(String, String)>,
}

#[derive(Serialize, JsonSchema)]
struct Replica {
    name: String,
    version: String,
    policy_version: String,
    /// Why its latest policy is not the one in force.
    policy_problem: Option<String>,
    store_failing: bool,
    /// Why it cannot keep its grants up to date.
    grants_problem: Option<String>,
    calls: Calls,
}

#[derive(Serialize, JsonSchema)]
struct RuleRow {
    domain: String,
    rule: String,
    /// What it matches.
    path: String,
    allowed: f64,
    denied: f64,
    shadow_denied: f64,
}

#[derive(Serialize, JsonSchema)]
struct Refused {
    #[serde(flatten)]
    named: Named,
    rule: String,
    /// The override of a request that was refused.
    limit: Option<String>,
    /// The cost of that request.
    cost: u64,
    shadow: bool,
    refusals: u64,
}

pub(super) async fn live(State(fleet): State<Arc<Fleet>>) -> Json<Live> {
    let (own, others) = fleet.reports().await;
    let engine = fleet.engine();
    let policy = engine.policy();
    let mut fleet_problem = others.as_ref().err().map(ToString::to_string);
    let mut reports = others.unwrap_or_default();
    reports.sort_by(|left, right| left.name.cmp(&right.name));
    reports.insert(0, own);
    let expected = usize::from(engine.storage.replicas());
    if reports.len() < expected {
        fleet_problem.get_or_insert(format!(
            "only {} of {expected} replicas have reported",
            reports.len()
        ));
    }
    Json(Live {
        calls: reports.iter().fold(Calls::default(), |sum, report| {
            sum.with(&report.calls, |left, right| left + right)
        }),
        rules: rules(&reports, &policy),
        refused: refused(&reports, &fleet, &policy),
        replicas: reports.into_iter().map(Replica::from).collect(),
        fleet_problem,
        store: engine.storage.describe(),
        shadow_mode: engine.is_in_shadow_mode(),
        domains: policy
            .domains()
            .iter()
            .map(|domain| domain.name.clone())
            .collect(),
        usage: engine
            .boards()
            .iter()
            .map(|board| (board.domain.clone(), board.limit.clone()))
            .collect(),
    })
}

impl From<Report> for Replica {
    fn from(report: Report) -> Self {
        let Report {
            name,
            version,
            policy_version,
            policy_problem,
            store_failing,
            grants_problem,
            calls,
            ..
        } = report;
        Self {
            name,
            version,
            policy_version,
            policy_problem,
            store_failing,
            grants_problem,
            calls,
        }
    }
}

fn rules(reports: &[Report], policy: &Policy) -> Vec<RuleRow> {
    let mut sums = IndexMap::<_, [f64; 3]>::new();
    for rule in reports.iter().flat_map(|report| &report.rules) {
        let sum = sums.entry(rule.reference).or_default();
        *sum = std::array::from_fn(|index| sum[index] + rule.rates[index]);
    }
    sums.sort_by(|_, left, _, right| right.iter().sum::<f64>().total_cmp(&left.iter().sum()));
    let row = |(reference, rates): (_, [f64; 3])| {
        let [allowed, denied, shadow_denied] = rates;
        let [domain, rule, path] = describe(reference, policy)
            .unwrap_or_else(|| ["", UNKNOWN_RULE, ""].map(str::to_owned));
        RuleRow {
            domain,
            rule,
            path,
            allowed,
            denied,
            shadow_denied,
        }
    };
    sums.into_iter().take(MOST_RULES).map(row).collect()
}

/// A rule's domain, label and path.
fn describe((node, position): (u64, usize), policy: &Policy) -> Option<[String; 3]> {
    if node == 0 {
        return Some([&policy.domains().get(position)?.name, OVERRIDE, ""].map(str::to_owned));
    }
    let node = policy.node_with_id(node)?;
    let label = node.rules.get(position)?.label.to_string();
    Some([
        policy.domains()[node.domain].name.clone(),
        label,
        policy.describe(node),
    ])
}

fn refused(reports: &[Report], fleet: &Fleet, policy: &Policy) -> Vec<Refused> {
    let mut sums = IndexMap::<_, (&RefusedRow, u64)>::new();
    for row in reports.iter().flat_map(|report| &report.refused) {
        sums.entry((&row.caller, row.shadow)).or_insert((row, 0)).1 += row.refusals;
    }
    sums.sort_by_cached_key(|(caller, _), (_, refusals)| (Reverse(*refusals), *caller));
    let view = |(row, refusals): (&RefusedRow, u64)| {
        let rule = match (row.rule, &row.limit) {
            (Some(reference), _) => {
                describe(reference, policy).map_or(UNKNOWN_RULE.to_owned(), |[_, label, _]| label)
            }
            (None, Some(_)) => OVERRIDE.to_owned(),
            (None, None) => BLOCKED.to_owned(),
        };
        let named = Named::of(
            &Caller::from_text(&row.caller).ok()?,
            policy,
            &fleet.engine().grants,
        );
        Some(Refused {
            named,
            rule,
            limit: row.limit.clone(),
            cost: row.cost,
            shadow: row.shadow,
            refusals,
        })
    };
    sums.into_values()
        .take(MOST_CALLERS)
        .filter_map(view)
        .collect()
}
