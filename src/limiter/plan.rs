//! From a request's descriptors to the charges that a store decides. There is no clock and no I/O
//! here.

use smallvec::SmallVec;

use super::arrange::arrange;
use super::costing::Costing;
use super::request::{Descriptor, Request};
use crate::algorithm::Period;
use crate::model::clock::Micros;
use crate::model::{FailureMode, Role};
use crate::policy::spec::{ChargeMode, CostKind};
use crate::policy::{Defaults, Domain, Node, Path, Policy, Rule};
use crate::store::{Charge, Charges, LimitId, RuleId};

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
    /// The index of its descriptor in the request.
    pub descriptor: usize,
    /// `None` for an override.
    pub rule: Option<&'a Rule>,
    /// Its cost is recorded even if it is refused, only because the limit has no `cost` key.
    pub is_taken_for_a_report: bool,
}

impl<'a> Origin<'a> {
    pub(crate) const OVERRIDE_LABEL: &'static str = "(override)";

    pub fn label(self) -> &'a str {
        self.rule.map_or(Self::OVERRIDE_LABEL, |rule| &rule.label)
    }

    pub fn name(self) -> &'a str {
        self.rule.map_or("", Rule::name)
    }
}

impl<'a> Plan<'a> {
    /// With `quota_mode`, every descriptor that would be enforced is a quota instead.
    pub fn new(policy: &'a Policy, request: &'a Request, quota_mode: bool) -> Self {
        let domain = policy.domain(&request.domain);
        let mut matches = Vec::new();
        if let Some(domain) = domain {
            let descriptors = request.descriptors.iter();
            matches.extend(descriptors.map(|descriptor| Match::of(policy, domain, descriptor)));
        }
        let exempted_by = nodes(&matches).find(|node| node.exempt && !node.shadow);
        let mut planner = Planner {
            request,
            defaults: policy.defaults(),
            usual_role: if quota_mode {
                Role::Quota
            } else {
                Role::Enforced
            },
            charges: Vec::with_capacity(matches.len()),
            origins: SmallVec::new(),
        };
        if exempted_by.is_none() {
            planner.add_all(&mut matches);
        }
        Self {
            request,
            domain,
            matches,
            charges: planner.charges.into(),
            origins: planner.origins,
            exempted_by,
        }
    }

    /// Tells the leaky buckets how long the request can wait for its turn.
    pub(super) fn limit_delay(&mut self, max_delay: Option<Micros>) {
        let takes_a_turn = |charge: &Charge| charge.terms.takes_a_turn();
        self.change_charges(takes_a_turn, |charge| charge.terms.max_delay = max_delay);
    }

    /// A limit that may not refuse a call may not fail it either.
    pub(super) fn excuse_unenforced(&mut self, shadow_mode: bool) {
        let would_fail = |charge: &Charge| {
            let is_unenforced = shadow_mode || charge.role == Role::Shadow;
            is_unenforced && charge.on_store_failure == FailureMode::Error
        };
        self.change_charges(would_fail, |charge| {
            charge.on_store_failure = FailureMode::Allow
        });
    }

    fn change_charges(&mut self, which: impl Fn(&Charge) -> bool, change: impl Fn(&mut Charge)) {
        if !self.charges.iter().any(&which) {
            return;
        }
        let mut charges = self.charges.to_vec();
        charges
            .iter_mut()
            .filter(|charge| which(charge))
            .for_each(change);
        self.charges = charges.into();
    }
}

fn nodes<'a>(matches: &[Match<'a>]) -> impl Iterator<Item = &'a Node> {
    matches.iter().filter_map(|matched| matched.node)
}

/// Collects the charges of one request, each with its origin.
struct Planner<'a> {
    request: &'a Request,
    defaults: &'a Defaults,
    usual_role: Role,
    charges: Vec<Charge>,
    origins: SmallVec<[Origin<'a>; 3]>,
}

impl<'a> Planner<'a> {
    fn add_all(&mut self, matches: &mut [Match<'a>]) {
        let rules = nodes(matches).flat_map(|node| &node.rules);
        let replaced: SmallVec<[&str; 4]> = rules
            .flat_map(|rule| &rule.replaces)
            .map(String::as_str)
            .collect();
        for (descriptor, matched) in matches.iter_mut().enumerate() {
            if let Some((count, period)) = self.request.descriptors[descriptor].usable_override() {
                self.add_override(descriptor, &matched.path, count, period);
            } else if let Some(node) = matched.node.filter(|node| !node.exempt) {
                let in_force = node
                    .rules
                    .iter()
                    .filter(|rule| !replaced.contains(&rule.name()));
                self.add_rules(
                    descriptor,
                    matched,
                    in_force,
                    role_of(node, self.usual_role),
                );
            }
        }
        if self.charges.len() > 1
            && let Some(order) = arrange(&mut self.charges, self.request)
        {
            self.origins = order.iter().map(|index| self.origins[*index]).collect();
        }
    }

    fn add_rules(
        &mut self,
        descriptor: usize,
        matched: &mut Match<'a>,
        rules: impl Iterator<Item = &'a Rule>,
        role: Role,
    ) {
        // The hash is worked out once for all of a descriptor's limits, and not at all for none.
        let mut identity = None;
        for rule in rules {
            let Some((limit, limit_id)) = &rule.limit else {
                matched.unlimited = Some(rule);
                continue;
            };
            let identity = identity.get_or_insert_with(|| matched.path.identity());
            let costing = self.costing(descriptor, rule.charge, rule.cost);
            self.charges.push(Charge {
                key: identity.counter(*limit_id),
                terms: costing.terms(limit.clone()),
                group: descriptor,
                role,
                rule: rule.id,
                on_store_failure: rule.on_store_failure,
            });
            self.origins.push(Origin {
                descriptor,
                rule: Some(rule),
                is_taken_for_a_report: costing.is_taken_for_a_report(),
            });
        }
    }

    fn add_override(&mut self, descriptor: usize, path: &Path, count: u64, period: Period) {
        let defaults = self.defaults;
        let rule = path.end().and_then(|node| overridden_rule(node, period));
        let algorithm = rule.and_then(Rule::limit).map(|limit| limit.algorithm);
        let limit = defaults.override_limit(count, period, algorithm);
        let mode = rule.map_or(defaults.charge, |rule| rule.charge);
        let costing = self.costing(descriptor, mode, rule.and_then(|rule| rule.cost));
        self.charges.push(Charge {
            key: path.literal_identity().counter(LimitId::of(&limit)),
            terms: costing.terms(limit),
            group: descriptor,
            role: self.usual_role,
            rule: rule.map_or(RuleId::default(), |rule| rule.id),
            on_store_failure: rule.map_or(defaults.on_store_failure, |rule| rule.on_store_failure),
        });
        self.origins.push(Origin {
            descriptor,
            rule: None,
            is_taken_for_a_report: costing.is_taken_for_a_report(),
        });
    }

    fn costing(&self, descriptor: usize, mode: ChargeMode, kind: Option<CostKind>) -> Costing {
        Costing::new(
            self.request,
            &self.request.descriptors[descriptor],
            mode,
            kind,
        )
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
