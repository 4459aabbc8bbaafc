//! Counts the decisions that are made under one policy.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use metrics::{Counter, counter};

use super::series::Meters;
use super::tally::{Names, Tally};
use crate::limiter::decision::{Decided, Decision, Outcome};
use crate::limiter::plan::{Origin, Plan};
use crate::model::clock::Clock;
use crate::model::text::printable;
use crate::policy::{Node, Path, Policy, Rule};

/// A policy with more rules gets series only for those that see traffic.
const MOST_RULES_SHOWN_IDLE: usize = 1_000;

pub(in crate::limiter) struct Tallies {
    policy: Arc<Policy>,
    meters: Arc<Meters>,
    by_rule: Box<[Tally]>,
    warned_by_rule: Box<[AtomicBool]>,
    by_domain: Box<[DomainTallies]>,
}

struct DomainTallies {
    overrides: Tally,
    warned_of_overrides: AtomicBool,
    unmatched: Counter,
    exempt: Counter,
}

impl Tallies {
    pub(crate) fn new(policy: Arc<Policy>, meters: Arc<Meters>) -> Self {
        let by_domain = policy.domains().iter().map(|domain| DomainTallies {
            overrides: Tally::default(),
            warned_of_overrides: false.into(),
            unmatched: counter!("penstock_unmatched_descriptors_total", "domain" => domain.name.clone()),
            exempt: counter!("penstock_exempt_calls_total", "domain" => domain.name.clone()),
        });
        let tallies = Self {
            by_domain: by_domain.collect(),
            by_rule: (0..policy.rule_count()).map(|_| Tally::default()).collect(),
            warned_by_rule: (0..policy.rule_count()).map(|_| false.into()).collect(),
            policy,
            meters,
        };
        if tallies.by_rule.len() <= MOST_RULES_SHOWN_IDLE {
            for (node, rule) in tallies.policy.rules() {
                tallies.meters.publish_zeros(&tallies.names(node, rule));
            }
        }
        tallies
    }

    pub(crate) fn count(&self, decision: &Decision, clock: &Clock) {
        let plan = decision.plan;
        let Some(domain) = plan.domain else {
            let descriptors = plan.request.descriptors.len();
            self.meters.unknown_domain.increment(descriptors as u64);
            return;
        };
        let domain = &self.by_domain[domain.index];
        if plan.exempted_by.is_some() {
            domain.exempt.increment(1);
            return;
        }
        self.count_uncharged(plan, domain);
        for decided in decision.charges() {
            self.count_charge(&decided, domain);
            if decided.outcome == Outcome::Denied {
                self.meters.refused.count(&decided, clock.now());
            }
        }
    }

    /// Counts the descriptors that made no charge, and the overrides that were ignored.
    fn count_uncharged(&self, plan: &Plan, domain: &DomainTallies) {
        for (matched, descriptor) in plan.matches.iter().zip(&plan.request.descriptors) {
            let has_override = descriptor.limit.is_some_and(|limit| limit.period.is_some());
            if descriptor.limit.is_some() && !has_override {
                self.meters.ignored_overrides.increment(1);
            }
            let has_rule = matched.node.is_some_and(|node| !node.rules.is_empty());
            if let Some(rule) = matched.unlimited {
                self.by_rule[rule.index].add_outcome(Outcome::Allowed);
            } else if !has_rule && !has_override {
                domain.unmatched.increment(1);
            }
        }
    }

    fn count_charge(&self, decided: &Decided, domain: &DomainTallies) {
        let rule = decided.origin.rule;
        let detailed = rule.and_then(|rule| self.detailed(&decided.matched.path, rule));
        let tally = match (&detailed, rule) {
            (Some(detailed), _) => detailed,
            (None, Some(rule)) => &self.by_rule[rule.index],
            (None, None) => &domain.overrides,
        };
        tally.add_outcome(decided.outcome);
        if decided.origin.is_taken_for_a_report && !decided.reading.spent {
            self.warn_once_of_recorded_refusal(decided);
        }

        let limit = &decided.charge.terms.limit;
        let held = decided.reading.held(&decided.charge.terms);
        #[expect(
            clippy::cast_possible_truncation,
            clippy::cast_sign_loss,
            reason = "a share of a count"
        )]
        let near = (limit.capacity as f64 * self.meters.near_limit_ratio) as u64;
        if decided.outcome == Outcome::Allowed && held > near {
            tally.add_near_limit();
        }
        if let Some(extra) = &self.meters.extra {
            tally.add_extra(extra.of_charge(decided, held, near));
        }
    }

    /// The default suits reports, and locks out a caller whose costs are weights.
    fn warn_once_of_recorded_refusal(&self, decided: &Decided) {
        let domain = decided.matched.path.domain;
        let warned = match decided.origin.rule {
            Some(rule) => &self.warned_by_rule[rule.index],
            None => &self.by_domain[domain.index].warned_of_overrides,
        };
        if !warned.load(Ordering::Relaxed) && !warned.swap(true, Ordering::Relaxed) {
            tracing::warn!(
                domain = printable(&domain.name, 128),
                rule = decided.origin.label(),
                "a descriptor's own cost was refused, and recorded all the same; \
                 set `cost: asked` on this limit if its costs are weights, or `cost: reported` to keep this"
            );
        }
    }

    /// Moves the counts to the recorder.
    pub(crate) fn publish(&self) {
        for (node, rule) in self.policy.rules() {
            if let Some(counts) = self.by_rule[rule.index].take() {
                self.meters.publish(self.names(node, rule), &counts);
            }
        }
        for (domain, tallies) in self.policy.domains().iter().zip(&self.by_domain) {
            if let Some(counts) = tallies.overrides.take() {
                let names = Names {
                    domain: domain.name.clone(),
                    rule: Origin::OVERRIDE_LABEL.to_owned(),
                    levels: vec!["override".to_owned()],
                };
                self.meters.publish(names, &counts);
            }
        }
        self.meters.publish_detailed();
    }

    fn names(&self, node: &Node, rule: &Rule) -> Names {
        let mut levels = Vec::new();
        if let Some(extra) = &self.meters.extra
            && rule.limit.is_some()
        {
            let lineage = self.policy.lineage(node);
            levels.extend(lineage.into_iter().map(|node| extra.name_level(node, None)));
        }
        Names {
            domain: self.policy.domains()[node.domain].name.clone(),
            rule: rule.label.clone(),
            levels,
        }
    }

    /// The tally of a rule that puts values from the request in its label. `None` for any other.
    fn detailed(&self, path: &Path, rule: &Rule) -> Option<Arc<Tally>> {
        let described = path.describe_with_values()?;
        let node = path.end()?;
        let mut levels = Vec::new();
        if let Some(extra) = &self.meters.extra {
            levels.extend(
                path.metric_values()?
                    .map(|(node, value)| extra.name_level(node, value)),
            );
        }
        let label_is_path = rule.name.is_empty() && node.rules.len() == 1;
        let names = Names {
            domain: path.domain.name.clone(),
            rule: if label_is_path {
                described
            } else {
                format!("{}: {described}", rule.label)
            },
            levels,
        };
        let overflow = || Names {
            rule: format!("{} (overflow)", rule.label),
            ..self.names(node, rule)
        };
        Some(self.meters.detailed_tally(names, overflow))
    }
}

impl Drop for Tallies {
    /// The last calls under a replaced policy are counted too.
    fn drop(&mut self) {
        self.publish();
    }
}
