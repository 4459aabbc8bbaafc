//! From a request's descriptors to the charges that a store decides. There is no clock and no I/O
//! here.

use smallvec::SmallVec;

use super::request::{Descriptor, Request};
use crate::algorithm::{Action, Limit, Period, Terms};
use crate::model::Role;
use crate::policy::spec::{ChargeMode, FailureMode};
use crate::policy::{Domain, Node, Path, Policy, Rule};
use crate::store::{Charge, Charges, LimitId};

pub struct Plan<'a> {
    pub request: &'a Request,
    /// `None` if the policy does not know it, and then nothing is limited.
    pub domain: Option<&'a Domain>,
    /// There is one for each descriptor, if the domain is known.
    pub matches: Vec<Match<'a>>,
    pub charges: Charges,
    /// There is one for each charge.
    pub origins: SmallVec<[Origin<'a>; 3]>,
    /// The node that exempts the whole request.
    pub exempted_by: Option<&'a Node>,
}

/// Where one descriptor led in the policy.
pub struct Match<'a> {
    pub path: Path<'a, 'a>,
    /// The node whose rules apply. There is none under an override.
    pub node: Option<&'a Node>,
    /// The node's rule without a limit, if it has one that no other rule replaced.
    pub unlimited: Option<&'a Rule>,
}

/// Where one charge came from.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    /// `None` for an override.
    pub rule: Option<&'a Rule>,
    pub on_store_failure: FailureMode,
}

impl<'a> Origin<'a> {
    pub(crate) const OVERRIDE_LABEL: &'static str = "(override)";

    pub fn label(self) -> &'a str {
        self.rule.map_or(Self::OVERRIDE_LABEL, |rule| &rule.label)
    }

    pub fn name(self) -> &'a str {
        self.rule.map_or("", |rule| &rule.name)
    }
}

impl<'a> Plan<'a> {
    /// With `quota_mode`, every descriptor that would be enforced is a quota instead.
    pub fn new(policy: &'a Policy, request: &'a Request, quota_mode: bool) -> Self {
        let mut plan = Self {
            request,
            domain: policy.domain(&request.domain),
            matches: Vec::new(),
            charges: Vec::with_capacity(request.descriptors.len()),
            origins: SmallVec::new(),
            exempted_by: None,
        };
        let Some(domain) = plan.domain else {
            return plan;
        };
        let matches = request
            .descriptors
            .iter()
            .map(|each| Match::of(policy, domain, each));
        plan.matches.extend(matches);
        let exempting = plan.nodes().find(|node| node.exempt && !node.shadow);
        plan.exempted_by = exempting;
        if plan.exempted_by.is_none() {
            let usual_role = if quota_mode {
                Role::Quota
            } else {
                Role::Enforced
            };
            plan.add_charges(policy, usual_role);
        }
        plan
    }

    fn nodes(&self) -> impl Iterator<Item = &'a Node> {
        self.matches.iter().filter_map(|matched| matched.node)
    }

    fn add_charges(&mut self, policy: &Policy, usual_role: Role) {
        let rules = self.nodes().flat_map(|node| &node.rules);
        let replaced: SmallVec<[&String; 4]> = rules.flat_map(|rule| &rule.replaces).collect();
        for (index, descriptor) in self.request.descriptors.iter().enumerate() {
            if let Some((count, period)) = descriptor.usable_override() {
                self.add_override(policy, index, count, period, usual_role);
            } else if let Some(node) = self.matches[index].node.filter(|node| !node.exempt) {
                let in_force = node
                    .rules
                    .iter()
                    .filter(|rule| !replaced.contains(&&rule.name));
                self.add_rules(index, in_force, role_of(node, usual_role));
            }
        }
        if self.charges.len() > 1 {
            Charge::line_up(&mut self.charges);
        }
    }

    fn add_rules(&mut self, descriptor: usize, rules: impl Iterator<Item = &'a Rule>, role: Role) {
        // The hash is worked out once for all of a descriptor's limits, and not at all for none.
        let mut identity = None;
        for rule in rules {
            let matched = &mut self.matches[descriptor];
            let Some((limit, limit_id)) = &rule.limit else {
                matched.unlimited = Some(rule);
                continue;
            };
            let identity = identity.get_or_insert_with(|| matched.path.identity());
            self.charges.push(Charge {
                key: identity.counter(*limit_id),
                terms: self.terms(descriptor, limit.clone(), rule.charge),
                descriptor,
                role,
            });
            self.origins.push(Origin {
                rule: Some(rule),
                on_store_failure: rule.on_store_failure,
            });
        }
    }

    fn add_override(
        &mut self,
        policy: &Policy,
        descriptor: usize,
        count: u64,
        period: Period,
        role: Role,
    ) {
        let defaults = policy.defaults();
        let path = &self.matches[descriptor].path;
        let rule = path.end().and_then(|node| overridden_rule(node, period));
        let algorithm = rule.and_then(Rule::limit).map(|limit| limit.algorithm);
        let charge = rule.map_or(defaults.charge, |rule| rule.charge);
        let on_store_failure = rule.map_or(defaults.on_store_failure, |rule| rule.on_store_failure);
        let limit = defaults.override_limit(count, period, algorithm);
        self.charges.push(Charge {
            key: path.literal_identity().counter(LimitId::of(&limit)),
            terms: self.terms(descriptor, limit, charge),
            descriptor,
            role,
        });
        self.origins.push(Origin {
            rule: None,
            on_store_failure,
        });
    }

    fn terms(&self, descriptor: usize, limit: Limit, charge: ChargeMode) -> Terms {
        let Descriptor { cost, refund, .. } = self.request.descriptors[descriptor];
        Terms {
            action: if refund {
                Action::Refund
            } else {
                Action::Spend
            },
            own: !refund && cost.is_some_and(|cost| cost > 0),
            always: charge == ChargeMode::Always,
            ..Terms::spend(limit, cost.unwrap_or(self.request.cost.max(1).into()))
        }
    }
}

impl<'a> Match<'a> {
    fn of(policy: &'a Policy, domain: &'a Domain, descriptor: &'a Descriptor) -> Self {
        let path = policy.walk(domain, &descriptor.entries);
        let is_overridden = descriptor.usable_override().is_some();
        Self {
            node: path.end().filter(|_| !is_overridden),
            path,
            unlimited: None,
        }
    }
}

fn role_of(node: &Node, usual_role: Role) -> Role {
    if node.shadow {
        Role::Shadow
    } else if node.quota {
        Role::Quota
    } else {
        usual_role
    }
}

/// Of several rules, an override stands for the one with its period, or else for the first.
fn overridden_rule(node: &Node, period: Period) -> Option<&Rule> {
    let has_the_period = |rule: &&Rule| rule.limit().is_some_and(|limit| limit.period == period);
    node.rules
        .iter()
        .find(has_the_period)
        .or(node.rules.first())
}
