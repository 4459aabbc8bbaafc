//! A rule in words, for listings.

use serde::{Deserialize, Serialize};

use super::spec::{ChargeMode, HeaderNames};
use super::{Node, Policy, Rule};
use crate::algorithm::Algorithm;
use crate::model::FailureMode;
use crate::model::text::printable;

#[derive(Debug, Serialize, Deserialize)]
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
    pub fn summarize(&self, node: &Node, rule: &Rule) -> RuleSummary {
        let limit = rule.limit.as_ref().map(|(limit, _)| limit);
        let notes = [
            rule.is_named
                .then(|| format!("named {}", printable(rule.name(), 128))),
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
