//! Where a request's descriptors led in the policy, and where its charges came from.

use crate::algorithm::Limit;
use crate::grants::{Caller, Entitlement, GrantTable};
use crate::limiter::request::Descriptor;
use crate::policy::{Domain, Node, Path, Policy, Rule};
use crate::store::{CounterKey, DescriptorId};

/// Stands for an override, where otherwise a rule's label would.
pub(crate) const OVERRIDE: &str = "(override)";

/// Where one descriptor led in the policy.
pub struct Match<'a> {
    pub path: Path<'a, 'a>,
    /// The node that applies. There is none under an override.
    pub node: Option<&'a Node>,
    pub(crate) limits: CallerLimits<'a>,
    /// The rule without a limit, if there is one that no other rule replaced.
    pub unlimited: Option<&'a Rule>,
}

/// The limits that one caller has at one node, by its plan and its grants.
#[derive(Default)]
pub(crate) struct CallerLimits<'a> {
    /// It is not worked out for a descriptor that has no counters.
    pub identity: DescriptorId,
    /// The node that holds the rules: that of a plan, or the one that was matched.
    pub owner: Option<&'a Node>,
    entitlement: Entitlement<'a>,
}

impl<'a> CallerLimits<'a> {
    pub(crate) fn of(
        identity: DescriptorId,
        node: &'a Node,
        policy: &'a Policy,
        grants: Option<&GrantTable>,
    ) -> Self {
        let domain = &policy.domains()[node.domain];
        let entitlement = grants
            .map(|grants| grants.entitlement(identity, policy, domain))
            .unwrap_or_default();
        let plan = policy
            .usual_plan(node)
            .map(|usual| entitlement.plan.unwrap_or(usual));
        Self {
            identity,
            owner: Some(plan.unwrap_or(node)),
            entitlement,
        }
    }

    pub(crate) fn rules(&self) -> &'a [Rule] {
        self.owner.map_or(&[], |owner| &owner.rules)
    }

    /// `None` if the rule is unlimited.
    pub(crate) fn limit_of(&self, rule: &Rule) -> Option<Limit> {
        Some(self.entitlement.limit(rule.name(), rule.limit()?))
    }

    /// The limit of the counter with this key, if the caller still has it.
    pub(crate) fn limit_of_counter(&self, key: CounterKey) -> Option<Limit> {
        self.counters()
            .find(|(known, _)| *known == key)
            .map(|(_, limit)| limit)
    }

    pub(crate) fn counters(&self) -> impl Iterator<Item = (CounterKey, Limit)> {
        let counter = |rule: &Rule| {
            Some((
                self.identity.counter(rule.limit.as_ref()?.1),
                self.limit_of(rule)?,
            ))
        };
        self.rules().iter().filter_map(counter)
    }

    /// The id of the owner, and the rule's position in it, by which another replica finds the rule.
    pub(crate) fn reference_to(&self, rule: &Rule) -> (u64, usize) {
        let first = self.rules().first().map_or(0, |first| first.index);
        (self.owner.map_or(0, |owner| owner.id), rule.index - first)
    }
}

impl<'a> Match<'a> {
    pub(super) fn of(
        policy: &'a Policy,
        domain: &'a Domain,
        descriptor: &'a Descriptor,
        grants: Option<&GrantTable>,
    ) -> Self {
        let path = policy.walk(domain, &descriptor.entries);
        let end = path.end().filter(|_| descriptor.receipt().is_none());
        let identity = match end {
            _ if descriptor.usable_override().is_some() => Some(path.literal_identity()),
            Some(node) if node.has_limits() => Some(path.identity()),
            _ => None,
        };
        Self::at(policy, path, end, identity, descriptor, grants)
    }

    /// For a descriptor whose values are not known, but only the caller that they stand for.
    pub(super) fn of_caller(
        policy: &'a Policy,
        domain: &'a Domain,
        descriptor: &'a Descriptor,
        caller: &Caller,
        grants: &GrantTable,
    ) -> Self {
        let end = policy.node_with_id(caller.node);
        Self::at(
            policy,
            policy.walk(domain, &[]),
            end,
            Some(caller.id()),
            descriptor,
            Some(grants),
        )
    }

    fn at(
        policy: &'a Policy,
        path: Path<'a, 'a>,
        end: Option<&'a Node>,
        identity: Option<DescriptorId>,
        descriptor: &Descriptor,
        grants: Option<&GrantTable>,
    ) -> Self {
        let limits = match (end, identity) {
            (Some(node), Some(identity)) => CallerLimits::of(identity, node, policy, grants),
            _ => CallerLimits {
                identity: identity.unwrap_or_default(),
                ..CallerLimits::default()
            },
        };
        let node = end.filter(|_| descriptor.usable_override().is_none());
        Self {
            path,
            node,
            limits,
            unlimited: None,
        }
    }

    /// The rules that apply to the descriptor.
    pub(crate) fn rules(&self) -> &'a [Rule] {
        if self.node.is_some() {
            self.limits.rules()
        } else {
            &[]
        }
    }

    /// Whose counters the descriptor uses.
    pub(crate) fn caller(&self, descriptor: &Descriptor) -> Caller {
        if self.node.is_some() {
            return Caller::of_path(&self.path);
        }
        let mut caller = Caller::of_values(self.path.domain, &descriptor.entries);
        caller.node = self.path.end().map_or(0, |node| node.id);
        caller
    }
}

/// Where one charge came from.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    /// The index of its descriptor in the request.
    pub descriptor: usize,
    /// `None` for an override.
    pub rule: Option<&'a Rule>,
    /// Its cost is recorded even if it is refused, only because the limit has no `cost` key.
    pub is_taken_for_a_report: bool,
}

impl<'a> Origin<'a> {
    pub fn label(self) -> &'a str {
        self.rule.map_or(OVERRIDE, |rule| &rule.label)
    }

    pub fn name(self) -> &'a str {
        self.rule.map_or("", Rule::name)
    }
}
