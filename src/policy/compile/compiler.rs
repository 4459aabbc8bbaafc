//! Adds the rules and plans of one file to a policy.

use std::sync::Arc;

use smallvec::SmallVec;

use super::siblings::Siblings;
use super::{keys, plans, selector};
use crate::policy::level::Level;
use crate::policy::spec::{FileSpec, LimitSpec, NodeSpec};
use crate::policy::{Defaults, Diagnostics, Node, Policy, Position, Rule, Selector};
use crate::store::{DescriptorHasher, RuleId};

const MAX_DEPTH: usize = 32;
pub(super) const MAX_NODES: usize = 1_000_000;
const MAX_LIMITS_PER_NODE: usize = 16;

pub(super) struct Compiler<'a> {
    pub policy: &'a mut Policy,
    pub diagnostics: &'a mut Diagnostics,
    file: Arc<str>,
    pub domain: usize,
    defaults: Defaults,
}

impl<'a> Compiler<'a> {
    pub(super) fn new(
        file: &FileSpec,
        domain: usize,
        policy: &'a mut Policy,
        diagnostics: &'a mut Diagnostics,
    ) -> Self {
        diagnostics.enter(&file.name);
        let defaults = Defaults {
            algorithm: file.algorithm.or(policy.defaults.algorithm),
            ..policy.defaults.clone()
        };
        Self {
            policy,
            diagnostics,
            file: file.name.clone(),
            domain,
            defaults,
        }
    }

    pub(super) fn add_plans_and_keys(&mut self, file: &mut FileSpec) {
        for key in file.keys.drain(..) {
            let known = &mut self.policy.domains[self.domain].keys;
            keys::register(key, &self.file, known, self.diagnostics);
        }
        for plan in file.plans.drain(..) {
            let index = self.policy.nodes.len();
            if !plans::register(
                &plan,
                index,
                &mut self.policy.domains[self.domain],
                self.diagnostics,
            ) {
                continue;
            }
            let mut spec = NodeSpec {
                key: Some(plan.name),
                rate_limits: Some(plan.spec),
                ..NodeSpec::default()
            };
            spec.places.start = plan.at;
            let node = self.node(&mut spec, Selector::Any, None, true);
            self.policy.nodes.push(node);
            self.policy.nodes[index].rules = self.rules(&mut spec, index).into_iter().collect();
        }
    }

    pub(super) fn add(
        &mut self,
        mut spec: NodeSpec,
        parent: Option<usize>,
        siblings: &mut Siblings,
    ) {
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
        let (valid, selector) = (selector.is_some(), selector.unwrap_or(Selector::Any));
        let node = self.node(&mut spec, selector, parent, false);
        self.policy.nodes.push(node);
        self.policy.nodes[index].plan =
            plans::usual_plan(&spec, &self.policy.domains[self.domain], self.diagnostics);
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

    /// The node without its rules, plan and children.
    fn node(
        &self,
        spec: &mut NodeSpec,
        selector: Selector,
        parent: Option<usize>,
        is_plan: bool,
    ) -> Node {
        let above = parent.map_or(0, |parent| self.policy.nodes[parent].id);
        let kind = [spec.cidr.is_some(), spec.regex.is_some(), is_plan].map(u8::from);
        let mut hasher = DescriptorHasher::new(self.policy.domains[self.domain].name.as_bytes());
        hasher.value(&above.to_le_bytes(), &kind);
        hasher.value(
            spec.key.as_deref().unwrap_or_default().as_bytes(),
            selector.text().as_bytes(),
        );
        Node {
            id: hasher.finish().number() | 1,
            key: spec.key.take().unwrap_or_default().into(),
            rules: SmallVec::new(),
            is_plan,
            plan: None,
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
            at: spec.places.start,
            children: Level::default(),
        }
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
            if rule.name_start.is_none() {
                let path = self.policy.describe(&self.policy.nodes[node]);
                let shadow = if rule.shadow { ", shadow" } else { "" };
                rule.label = match rule.limit().filter(|_| several) {
                    Some(_) if rule.is_concurrent() => {
                        format!("{path} [concurrent{shadow}]").into()
                    }
                    Some(limit) => format!("{path} [{}{shadow}]", limit.period).into(),
                    None => path.into(),
                };
            } else if self.policy.nodes[node].is_plan {
                let plan = &self.policy.nodes[node].key;
                rule.name_start = u8::try_from(plan.len() + 1).ok();
                rule.label = format!("{plan}/{}", rule.label).into();
            }
            rule.id = RuleId::of(&self.policy.domains[self.domain].name, &rule.label);
            rule.index = self.policy.rule_count;
            self.policy.rule_count += 1;
            rules.push(rule);
        }
        rules
    }
}
