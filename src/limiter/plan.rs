//! From a request's descriptors to the charges that a store decides. No clock, no I/O.

use smallvec::SmallVec;

use super::{Descriptor, Request};
use crate::algorithm::{Action, Limit, Period, Terms};
use crate::policy::spec::{ChargeMode, FailureMode};
use crate::policy::{Domain, Node, Path, Policy, Rule};
use crate::store::{Charge, Charges, LimitId, Role};

pub struct Plan<'a> {
    pub request: &'a Request,
    /// `None` if the policy does not know it, and then nothing is limited.
    pub domain: Option<&'a Domain>,
    /// One for each descriptor, if the domain is known.
    pub matches: Vec<Match<'a>>,
    pub charges: Charges,
    /// One for each charge.
    pub origins: SmallVec<[Origin<'a>; 3]>,
    /// The node that exempts the whole request.
    pub exempted_by: Option<&'a Node>,
}

pub struct Match<'a> {
    pub path: Path<'a, 'a>,
    /// The node whose rules apply. There is none under an override.
    pub node: Option<&'a Node>,
    /// A rule without a limit, that no other replaced.
    pub unlimited: Option<&'a Rule>,
}

#[derive(Clone, Copy)]
pub struct Origin<'a> {
    /// `None` for an override.
    pub rule: Option<&'a Rule>,
    pub on_store_failure: FailureMode,
}

impl<'a> Origin<'a> {
    pub const OVERRIDE_LABEL: &'static str = "(override)";

    pub fn label(self) -> &'a str {
        self.rule.map_or(Self::OVERRIDE_LABEL, |rule| &rule.label)
    }
}

impl<'a> Plan<'a> {
    /// With `quota_mode`, every enforced descriptor counts as a quota.
    pub fn new(policy: &'a Policy, request: &'a Request, quota_mode: bool) -> Self {
        let (domain, charges) = (
            policy.domain(&request.domain),
            Vec::with_capacity(request.descriptors.len()),
        );
        let mut plan = Self {
            request,
            domain,
            matches: Vec::new(),
            charges,
            origins: SmallVec::new(),
            exempted_by: None,
        };
        let Some(domain) = domain else { return plan };
        plan.matches
            .extend(request.descriptors.iter().map(|descriptor| {
                let path = policy.walk(domain, &descriptor.entries);
                Match {
                    node: path.end().filter(|_| override_of(descriptor).is_none()),
                    path,
                    unlimited: None,
                }
            }));
        let nodes = || plan.matches.iter().filter_map(|matched| matched.node);
        let replaced: SmallVec<[&String; 4]> = nodes()
            .flat_map(|node| &node.rules)
            .flat_map(|rule| &rule.replaces)
            .collect();
        plan.exempted_by = nodes().find(|node| node.exempt && !node.shadow);
        if plan.exempted_by.is_some() {
            return plan;
        }
        let enforced = if quota_mode {
            Role::Quota
        } else {
            Role::Enforced
        };
        for (index, descriptor) in request.descriptors.iter().enumerate() {
            match (override_of(descriptor), plan.matches[index].node) {
                (Some((count, period)), _) => {
                    plan.add_override(policy, index, count, period, enforced)
                }
                (None, Some(node)) if !node.exempt => {
                    let role = if node.shadow {
                        Role::Shadow
                    } else if node.quota {
                        Role::Quota
                    } else {
                        enforced
                    };
                    plan.add_rules(
                        index,
                        node.rules
                            .iter()
                            .filter(|rule| !replaced.contains(&&rule.name)),
                        role,
                    );
                }
                (None, _) => {}
            }
        }
        if plan.charges.len() > 1 {
            Charge::line_up(&mut plan.charges);
        }
        plan
    }

    fn add_rules(&mut self, descriptor: usize, rules: impl Iterator<Item = &'a Rule>, role: Role) {
        let mut identity = None;
        for rule in rules {
            let Some((limit, limit_id)) = &rule.limit else {
                self.matches[descriptor].unlimited = Some(rule);
                continue;
            };
            let key = identity
                .get_or_insert_with(|| self.matches[descriptor].path.identity())
                .counter(*limit_id);
            self.charges.push(Charge {
                key,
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
        let (path, defaults) = (&self.matches[descriptor].path, policy.defaults());
        // Of several limits it stands for the one with its period, or else the first.
        let other_period = |rule: &&Rule| {
            rule.limit
                .as_ref()
                .is_none_or(|(limit, _)| limit.period != period)
        };
        let rule = path
            .end()
            .and_then(|node| node.rules.iter().min_by_key(other_period));
        let algorithm = rule
            .and_then(|rule| rule.limit.as_ref())
            .map(|(limit, _)| limit.algorithm);
        let (charge, on_store_failure) = rule
            .map_or((defaults.charge, defaults.on_store_failure), |rule| {
                (rule.charge, rule.on_store_failure)
            });
        let limit = defaults.override_limit(count, period, algorithm);
        let key = path.literal_identity().counter(LimitId::of(&limit));
        self.charges.push(Charge {
            key,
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

fn override_of(descriptor: &Descriptor) -> Option<(u64, Period)> {
    let limit = descriptor
        .limit
        .filter(|_| !descriptor.entries.is_empty())?;
    Some((limit.count.into(), limit.period?))
}
