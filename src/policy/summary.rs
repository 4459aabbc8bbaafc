//! A rule in words, for listings.

use serde::{Deserialize, Serialize};

use super::spec::{ChargeMode, HeaderNames};
use super::{Node, Policy, Rule};
use crate::algorithm::Algorithm;
use crate::model::FailureMode;
use crate::model::text::printable;

#[derive(Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct RuleSummary {
    pub domain: String,
    /// The `rule` label of its metrics.
    pub label: String,
    /// What it matches, such as `tenant=acme, user`.
    pub path: String,
    pub limit: String,
    pub algorithm: Option<Algorithm>,
    /// Whatever else is not the usual.
    pub notes: Vec<String>,
    pub place: String,
}

impl Policy {
    /// Every limit, and every rule that is exempt or names a plan, in file order.
    pub(crate) fn summaries(&self) -> impl Iterator<Item = RuleSummary> {
        self.nodes.iter().flat_map(|node| {
            let limits = node.rules.iter().map(|rule| self.summarize(node, rule));
            limits.chain(self.summarize_without_limits(node))
        })
    }

    /// `None` unless the node is exempt or names a plan.
    pub(crate) fn summarize_without_limits(&self, node: &Node) -> Option<RuleSummary> {
        let limit = match self.usual_plan(node) {
            _ if node.exempt => "exempt".to_owned(),
            Some(plan) => format!("{plan}, unless a grant names another"),
            None => return None,
        };
        Some(RuleSummary {
            domain: printable(&self.domains[node.domain].name, 128),
            label: String::new(),
            path: self.describe(node),
            limit,
            algorithm: None,
            notes: Vec::new(),
            place: node.place(),
        })
    }

    pub fn summarize(&self, node: &Node, rule: &Rule) -> RuleSummary {
        let limit = rule.limit.as_ref().map(|(limit, _)| limit);
        let notes = [
            rule.name_start
                .map(|_| format!("named {}", printable(rule.name(), 128))),
            (node.shadow || rule.shadow).then(|| "shadow".to_owned()),
            node.quota.then(|| "quota".to_owned()),
            self.lineage(node)
                .iter()
                .any(|node| node.shared_as.is_some())
                .then(|| "shared counter".to_owned()),
            (rule.charge == ChargeMode::Always).then(|| "charges always".to_owned()),
            rule.cost.map(|kind| format!("costs are {}", kind.name())),
            rule.hold_for()
                .filter(|_| !rule.is_concurrent())
                .map(|time| format!("receipts last {time}")),
            rule.ban().map(ToString::to_string),
            (!rule.notify_at().is_empty()).then(|| format!("notifies at {:?}", rule.notify_at())),
            rule.headers()
                .map(|names| format!("headers {}", listed(names))),
            (rule.on_store_failure != FailureMode::Local)
                .then(|| format!("{} on store failure", rule.on_store_failure.name())),
            (!rule.replaces.is_empty())
                .then(|| format!("replaces {}", printable(rule.replaces.join(", "), 128))),
        ];
        RuleSummary {
            domain: printable(&self.domains[node.domain].name, 128),
            label: printable(&*rule.label, usize::MAX),
            path: self.describe(node),
            limit: limit.map_or_else(|| "unlimited".to_owned(), ToString::to_string),
            algorithm: limit
                .filter(|_| !rule.is_concurrent())
                .map(|limit| limit.algorithm),
            notes: notes.into_iter().flatten().collect(),
            place: node.place(),
        }
    }
}

fn listed(
    HeaderNames {
        limit,
        remaining,
        reset,
    }: &HeaderNames,
) -> String {
    let names = [limit, remaining, reset].into_iter().flatten();
    names.map(String::as_str).collect::<Vec<_>>().join(", ")
}
