//! Checks what the files say, and builds the tree.

mod compiler;
mod keys;
mod plans;
mod selector;
mod siblings;

use std::collections::HashSet;

use self::compiler::{Compiler, MAX_NODES};
use self::siblings::Siblings;
use super::spec::{Descriptors, FileSpec, LimitSpec, NodeSpec};
use super::{Defaults, Diagnostics, Domain, Loaded, Policy};
use crate::algorithm::Limit;
use crate::model::text::quoted;
use crate::store::LimitId;

/// Files with the same domain are one list of top-level nodes, in the order given.
pub(crate) fn compile(
    mut files: Vec<FileSpec>,
    defaults: &Defaults,
    version: String,
    mut diagnostics: Diagnostics,
) -> Loaded {
    let mut policy = Policy {
        defaults: defaults.clone(),
        version,
        ..Policy::default()
    };

    let most_rules: usize = files.iter().map(|file| file.most_rules).sum();
    policy.nodes.reserve_exact(most_rules.min(MAX_NODES));
    // A rule may name a plan of a later file, so all plans come first.
    let mut domains = Vec::new();
    for file in &mut files {
        let domain = domain_of(file, &mut policy, &mut diagnostics);
        Compiler::new(file, domain, &mut policy, &mut diagnostics).add_plans_and_keys(file);
        domains.push(domain);
    }
    let mut tops: Vec<_> = policy.domains.iter().map(|_| Siblings::default()).collect();
    for (mut file, domain) in files.into_iter().zip(domains) {
        let mut compiler = Compiler::new(&file, domain, &mut policy, &mut diagnostics);
        while let Some(node) = file.descriptors.next(compiler.diagnostics) {
            compiler.add(node, None, &mut tops[domain]);
        }
    }
    for (domain, top) in tops.into_iter().enumerate() {
        policy.domains[domain].top = top.finish(&policy.nodes, &mut diagnostics);
    }
    keys::add_sequences(&mut policy, &mut diagnostics);
    warn_of_unknown_replacements(&policy, &mut diagnostics);
    plans::warn_of_usage_that_does_not_carry(&policy, &mut diagnostics);
    diagnostics.tidy();
    Loaded {
        policy: (!diagnostics.has_errors()).then_some(policy),
        diagnostics,
    }
}

/// Returns the index of the file's domain, which is added if it is new.
fn domain_of(file: &FileSpec, policy: &mut Policy, diagnostics: &mut Diagnostics) -> usize {
    diagnostics.enter(&file.name);
    if file.places.lacks("domain", file.domain.as_ref()) {
        let fix = "add `domain: NAME`, with the domain of Envoy's rate-limit filter";
        diagnostics.error(file.places.of("domain"), "the file has no `domain`", fix);
    }
    let name = file.domain.clone().unwrap_or_default();
    let index = policy.domains.len();
    let known = *policy
        .domain_by_name
        .entry(name.as_bytes().into())
        .or_insert(index);
    if known == index {
        policy.domains.push(Domain {
            name,
            index,
            ..Domain::default()
        });
    }
    known
}

fn warn_of_unknown_replacements(policy: &Policy, diagnostics: &mut Diagnostics) {
    if policy.rules().all(|(_, rule)| rule.replaces.is_empty()) {
        return;
    }
    let names: HashSet<(usize, &str)> = policy
        .rules()
        .map(|(node, rule)| (node.domain, rule.name()))
        .collect();
    for (node, rule) in policy.rules() {
        for name in rule
            .replaces
            .iter()
            .filter(|name| !name.is_empty() && !names.contains(&(node.domain, name.as_str())))
        {
            diagnostics.enter(&node.file);
            let message = format!(
                "this rule replaces {}, but no limit has that name",
                quoted(name)
            );
            diagnostics.warn(
                node.at,
                message,
                "give that `name` to the limit it should replace",
            );
        }
    }
}

impl Policy {
    /// A policy whose only rule has this limit, for every value of `key`. The limit is not checked,
    /// so that the simulator can show one that no file may hold.
    pub(crate) fn of_one_limit(domain: &str, key: &str, limit: Limit) -> Self {
        let unlimited = LimitSpec {
            unlimited: Some(true),
            ..LimitSpec::default()
        };
        let node = NodeSpec {
            key: Some(key.to_owned()),
            rate_limit: Some(unlimited),
            ..NodeSpec::default()
        };
        let file = FileSpec {
            domain: Some(domain.to_owned()),
            descriptors: Descriptors::of([node].into_iter()),
            ..FileSpec::default()
        };
        let loaded = compile(
            vec![file],
            &Defaults::default(),
            limit.to_string(),
            Diagnostics::default(),
        );
        let mut policy = loaded.policy.unwrap_or_default();
        for rule in policy.nodes.iter_mut().flat_map(|node| &mut node.rules) {
            rule.limit = Some((limit.clone(), LimitId::of(&limit)));
        }
        policy
    }
}
