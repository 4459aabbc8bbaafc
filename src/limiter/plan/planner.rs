//! Makes the charges that each descriptor's limits call for.

use smallvec::SmallVec;

use super::arrange::arrange;
use super::costing::Costing;
use super::origin::{CallerLimits, Match, Origin};
use crate::algorithm::{Action, Limit, Period, Terms};
use crate::limiter::request::Request;
use crate::model::Role;
use crate::policy::spec::{ChargeMode, CostKind};
use crate::policy::{Defaults, Node, Rule};
use crate::store::{Charge, ClaimId, LimitId, RuleId};

/// Collects the charges of one request, each with its origin.
pub(super) struct Planner<'a, 'o> {
    pub request: &'a Request,
    pub defaults: &'a Defaults,
    pub usual_role: Role,
    pub charges: Vec<Charge>,
    pub origins: &'o mut SmallVec<[Origin<'a>; 3]>,
}

impl<'a> Planner<'a, '_> {
    pub(super) fn add_all(&mut self, matches: &mut [Match<'a>]) {
        let rules = matches.iter().flat_map(Match::rules);
        let replaced: SmallVec<[&str; 4]> = rules
            .flat_map(|rule| &rule.replaces)
            .map(String::as_str)
            .collect();
        for (descriptor, matched) in matches.iter_mut().enumerate() {
            if let Some((count, period)) = self.request.descriptors[descriptor].usable_override() {
                self.add_override(descriptor, &matched.limits, count, period);
            } else if let Some(node) = matched.node.filter(|node| !node.exempt) {
                let in_force = matched
                    .rules()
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
            *self.origins = order.iter().map(|index| self.origins[*index]).collect();
        }
    }

    fn add_rules(
        &mut self,
        descriptor: usize,
        matched: &mut Match<'a>,
        rules: impl Iterator<Item = &'a Rule>,
        role: Role,
    ) {
        for rule in rules {
            let Some((limit, (_, limit_id))) =
                matched.limits.limit_of(rule).zip(rule.limit.as_ref())
            else {
                matched.unlimited = Some(rule);
                continue;
            };
            if rule.is_concurrent() && !self.takes_a_place(descriptor, matched) {
                continue;
            }

            let costing = self.costing(descriptor, rule.charge, rule.cost);
            let mut charge = Charge {
                group: descriptor,
                role,
                rule: rule.id,
                on_store_failure: rule.on_store_failure,
                ..Charge::new(
                    matched.limits.identity.counter(*limit_id),
                    costing.terms(limit),
                )
            };
            if rule.shadow {
                // In a group of its own, it counts as it would if it alone were enforced too.
                charge.group = Request::MAX_DESCRIPTORS + self.charges.len();
                charge.role = Role::Shadow;
            }
            let ban = rule.ban().map(|ban| ban_of(&charge, ban, &costing));
            let origin = Origin {
                descriptor,
                rule: Some(rule),
                is_taken_for_a_report: costing.is_taken_for_a_report() && !rule.is_concurrent(),
            };
            self.push(charge, origin, rule.hold_for());
            if let Some(ban) = ban {
                self.push(ban, origin, None);
            }
        }
    }

    /// A refund, or a report to another limit of the same descriptor, comes after the work. Nobody
    /// would bring its receipt back.
    fn takes_a_place(&self, descriptor: usize, matched: &Match) -> bool {
        let takes_reports = |rule: &Rule| !rule.shadow && rule.cost == Some(CostKind::Reported);
        let kind = matched
            .rules()
            .iter()
            .any(takes_reports)
            .then_some(CostKind::Reported);
        self.costing(descriptor, ChargeMode::Allowed, kind)
            .asks_to_pass()
    }

    /// With `hold_for`, a charge that spends makes a claim.
    fn push(&mut self, mut charge: Charge, origin: Origin<'a>, hold_for: Option<Period>) {
        if let Some(hold_for) = hold_for.filter(|_| charge.terms.needs_room()) {
            charge.claim = Some(ClaimId::random());
            charge.terms.claim_lasts = hold_for.micros();
        }
        self.charges.push(charge);
        self.origins.push(origin);
    }

    fn add_override(
        &mut self,
        descriptor: usize,
        limits: &CallerLimits,
        count: u64,
        period: Period,
    ) {
        let defaults = self.defaults;
        let rule = overridden_rule(limits.rules(), period);
        let algorithm = rule.and_then(Rule::limit).map(|limit| limit.algorithm);
        let limit = defaults.override_limit(count, period, algorithm);
        let mode = rule.map_or(defaults.charge, |rule| rule.charge);
        let costing = self.costing(descriptor, mode, rule.and_then(|rule| rule.cost));
        let key = limits.identity.counter(LimitId::of(&limit));
        let charge = Charge {
            group: descriptor,
            role: self.usual_role,
            rule: rule.map_or(RuleId::default(), |rule| rule.id),
            on_store_failure: rule.map_or(defaults.on_store_failure, |rule| rule.on_store_failure),
            ..Charge::new(key, costing.terms(limit))
        };
        let origin = Origin {
            descriptor,
            rule: None,
            is_taken_for_a_report: costing.is_taken_for_a_report(),
        };
        self.push(charge, origin, rule.and_then(Rule::hold_for));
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

fn role_of(node: &Node, usual_role: Role) -> Role {
    if node.shadow {
        Role::Shadow
    } else if node.quota {
        Role::Quota
    } else {
        usual_role
    }
}

/// The charge that checks a ban, and counts a refusal of `guarded` toward it.
fn ban_of(guarded: &Charge, ban: &Limit, costing: &Costing) -> Charge {
    let action = match guarded.terms.action {
        Action::Spend if costing.asks_to_pass() => Action::Strike,
        other => other,
    };
    Charge {
        key: guarded.key.ban(),
        terms: Terms::new(ban.clone(), action, 0),
        ..guarded.clone()
    }
}

/// Of several enforced rates, an override stands for the one with its period, or else for the first.
fn overridden_rule(rules: &[Rule], period: Period) -> Option<&Rule> {
    let rates = || {
        rules
            .iter()
            .filter(|rule| !rule.shadow && !rule.is_concurrent())
    };
    let has_the_period = |rule: &&Rule| rule.limit().is_some_and(|limit| limit.period == period);
    rates().find(has_the_period).or_else(|| rates().next())
}
