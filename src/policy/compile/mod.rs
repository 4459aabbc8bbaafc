//! Checks what the files say, and builds the tree.

mod selector;
mod siblings;

use std::collections::HashSet;
use std::sync::Arc;

use smallvec::SmallVec;

use self::siblings::Siblings;
use super::level::Level;
use super::spec::{Descriptors, FileSpec, LimitSpec, NodeSpec};
use super::{Defaults, Diagnostics, Domain, Loaded, Node, Policy, Position, Rule};

use crate::algorithm::Limit;
use crate::model::text::quoted;
use crate::store::{LimitId, RuleId};

const MAX_DEPTH: usize = 32;
const MAX_NODES: usize = 1_000_000;
const MAX_LIMITS_PER_NODE: usize = 16;

/// Files with the same domain are one list of top-level nodes, in the order given.
pub(crate) fn compile(
    files: Vec<FileSpec>,
    defaults: &Defaults,
    version: String,
    mut diagnostics: Diagnostics,
) -> Loaded {
    let mut policy = Policy {
        defaults: defaults.clone(),
        version,
        ..Policy::default()
    };
    let mut tops: Vec<Siblings> = Vec::new();
    let most_rules: usize = files.iter().map(|file| file.most_rules).sum();
    policy.nodes.reserve_exact(most_rules.min(MAX_NODES));
    for mut file in files {
        diagnostics.enter(&file.name);
        if file.places.lacks("domain", file.domain.as_ref()) {
            let fix = "add `domain: NAME`, with the domain of Envoy's rate-limit filter";
            diagnostics.error(file.places.of("domain"), "the file has no `domain`", fix);
        }
        let name = file.domain.unwrap_or_default();
        let domain = *policy
            .domain_by_name
            .entry(name.as_bytes().into())
            .or_insert_with(|| {
                policy.domains.push(Domain {
                    name,
                    index: tops.len(),
                    top: Level::default(),
                });
                tops.push(Siblings::default());
                tops.len() - 1
            });
        let defaults = Defaults {
            algorithm: file.algorithm.or(defaults.algorithm),
            ..defaults.clone()
        };
        let mut compiler = Compiler {
            policy: &mut policy,
            diagnostics: &mut diagnostics,
            file: file.name,
            domain,
            defaults,
        };
        while let Some(node) = file.descriptors.next(compiler.diagnostics) {
            compiler.add(node, None, &mut tops[domain]);
        }
    }
    for (domain, top) in tops.into_iter().enumerate() {
        policy.domains[domain].top = top.finish(&policy.nodes, &mut diagnostics);
    }
    warn_of_unknown_replacements(&policy, &mut diagnostics);
    diagnostics.tidy();
    Loaded {
        policy: (!diagnostics.has_errors()).then_some(policy),
        diagnostics,
    }
}

struct Compiler<'a> {
    policy: &'a mut Policy,
    diagnostics: &'a mut Diagnostics,
    file: Arc<str>,
    domain: usize,
    defaults: Defaults,
}

impl Compiler<'_> {
    fn add(&mut self, mut spec: NodeSpec, parent: Option<usize>, siblings: &mut Siblings) {
        let (index, at) = (self.policy.nodes.len(), spec.places.start);
        if index >= MAX_NODES {
            let message = format!("the policy has more than {MAX_NODES} descriptor rules");
            return self.diagnostics.error(
                Position::default(),
                message,
                "cover many values with one wildcard",
            );
        }
        if std::iter::successors(parent, |above| self.policy.nodes[*above].parent).count()
            >= MAX_DEPTH
        {
            return self.diagnostics.error(
                at,
                format!("descriptors are nested more than {MAX_DEPTH} deep"),
                "use fewer entries",
            );
        }
        let selector = selector::read(&spec, self.diagnostics);
        let (valid, selector) = (selector.is_some(), selector.unwrap_or(super::Selector::Any));
        self.policy.nodes.push(Node {
            key: spec.key.take().unwrap_or_default().into(),
            rules: SmallVec::new(),
            exempt: spec.exempt == Some(true),
            shadow: spec.shadow_mode == Some(true),
            quota: spec.quota_mode == Some(true),
            detailed_metric: spec.detailed_metric == Some(true),
            value_to_metric: spec.value_to_metric == Some(true),
            shared_as: (spec.share_threshold == Some(true)).then(|| selector.text().into()),
            selector,
            metadata: spec.metadata.take().map(Box::new),
            domain: self.domain,
            parent,
            ipv6_prefix: spec
                .ipv6_prefix
                .and_then(|bits| u8::try_from(bits).ok())
                .unwrap_or(64),
            file: self.file.clone(),
            at,
            children: Level::default(),
        });
        if valid {
            siblings.add(index, &self.policy.nodes, self.diagnostics);
        }
        self.policy.nodes[index].rules = self.rules(&mut spec, index).into_iter().collect();
        let mut children = Siblings::default();
        while let Some(child) = spec.descriptors.next(self.diagnostics) {
            self.add(child, Some(index), &mut children);
        }
        self.policy.nodes[index].children = children.finish(&self.policy.nodes, self.diagnostics);
    }

    fn rules(&mut self, spec: &mut NodeSpec, node: usize) -> Vec<Rule> {
        let at = spec.places.of("rate_limits");
        if spec.rate_limit.is_some() && spec.rate_limits.is_some() {
            self.diagnostics.error(
                at,
                "this rule has both `rate_limit` and `rate_limits`",
                "list all under `rate_limits`",
            );
        }
        let limits: Vec<LimitSpec> = spec
            .rate_limit
            .take()
            .into_iter()
            .chain(spec.rate_limits.take().into_iter().flatten())
            .collect();
        if limits.len() > MAX_LIMITS_PER_NODE {
            self.diagnostics.error(
                at,
                format!("a rule can have at most {MAX_LIMITS_PER_NODE} limits"),
                "remove some",
            );
            return Vec::new();
        }
        if !limits.is_empty() && spec.exempt == Some(true) {
            self.diagnostics.warn(
                spec.places.of("exempt"),
                "an exempt rule's limit never applies",
                "remove one or the other",
            );
        }
        let (mut rules, several) = (Vec::<Rule>::with_capacity(limits.len()), limits.len() > 1);
        for limit in limits {
            let (start, replaces_at) = (limit.places.start, limit.places.of("replaces"));
            let Some(mut rule) = Rule::new(limit, &self.defaults, self.diagnostics) else {
                continue;
            };
            let id = |rule: &Rule| rule.limit.as_ref().map(|(_, id)| *id);
            if id(&rule).is_some() && rules.iter().any(|earlier| id(earlier) == id(&rule)) {
                let message = if rule.is_concurrent() {
                    "an earlier limit is `concurrent` too, so they would share a counter"
                } else {
                    "this limit has the algorithm and period of an earlier one, so they would share a counter"
                };
                self.diagnostics
                    .error(start, message, "keep the stricter of the two");
            }
            if (rule.shadow || spec.shadow_mode == Some(true)) && !rule.replaces.is_empty() {
                let message = "a shadow rule still switches off the limits that it replaces";
                self.diagnostics.warn(
                    replaces_at,
                    message,
                    "add `replaces` only when the rule is enforced",
                );
            }
            if !rule.is_named {
                let path = self.policy.describe(&self.policy.nodes[node]);
                let shadow = if rule.shadow { ", shadow" } else { "" };
                rule.label = match rule.limit().filter(|_| several) {
                    Some(_) if rule.is_concurrent() => {
                        format!("{path} [concurrent{shadow}]").into()
                    }
                    Some(limit) => format!("{path} [{}{shadow}]", limit.period).into(),
                    None => path.into(),
                };
            }
            rule.id = RuleId::of(&self.policy.domains[self.domain].name, &rule.label);
            rule.index = self.policy.rule_count;
            self.policy.rule_count += 1;
            rules.push(rule);
        }
        rules
    }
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
