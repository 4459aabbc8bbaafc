//! Counts the decisions that are made under one policy.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use super::pulse::{RuleRates, add_one, take_rate};
use super::series::Meters;
use super::tally::{Counts, Names, Tally};
use crate::limiter::decision::{Decided, Decision, Outcome};
use crate::limiter::plan::{OVERRIDE, Plan};
use crate::model::clock::Clock;
use crate::model::text::printable;
use crate::policy::{Domain, Node, Path, Policy, Rule};

/// A policy with more rules gets series only for those that see traffic.
const MOST_RULES_SHOWN_IDLE: usize = 1_000;

pub(in crate::limiter) struct Tallies {
    policy: Arc<Policy>,
    meters: Arc<Meters>,
    /// In a large policy, most rules never see traffic.
    by_rule: Box<[OnceLock<Box<RuleTallies>>]>,
    warned_by_rule: Box<[AtomicBool]>,
    by_domain: Box<[DomainTallies]>,
}

/// What was allowed, denied, and would have been denied, since the console's last sample.
type Recent = [AtomicU64; 3];

#[derive(Default)]
struct RuleTallies {
    tally: Tally,
    recent: Recent,
}

#[derive(Default)]
struct DomainTallies {
    overrides: Tally,
    warned_of_overrides: AtomicBool,
    unmatched: AtomicU64,
    exempt: AtomicU64,
    blocked: AtomicU64,
    recent_overrides: Recent,
}

impl Tallies {
    pub(crate) fn new(policy: Arc<Policy>, meters: Arc<Meters>) -> Self {
        let tallies = Self {
            by_domain: policy
                .domains()
                .iter()
                .map(|_| DomainTallies::default())
                .collect(),
            by_rule: (0..policy.rule_count()).map(|_| OnceLock::new()).collect(),
            warned_by_rule: (0..policy.rule_count()).map(|_| false.into()).collect(),
            policy,
            meters,
        };
        // A series that exists before it counts has its first increase seen.
        if tallies.by_rule.len() <= MOST_RULES_SHOWN_IDLE {
            for (node, rule) in tallies.policy.rules() {
                tallies
                    .meters
                    .publish(tallies.names(node, rule), &Counts::default());
            }
        }
        tallies
    }

    pub(crate) fn count(&self, decision: &Decision, clock: &Clock) {
        let plan = decision.plan;
        self.count_pulse(decision);
        let Some(domain) = plan.domain else {
            let descriptors = plan
                .request
                .descriptors
                .iter()
                .filter(|descriptor| descriptor.receipt().is_none())
                .count();
            self.meters
                .unknown_domain
                .fetch_add(descriptors as u64, Ordering::Relaxed);
            return;
        };
        let domain = &self.by_domain[domain.index];
        if plan.is_exempt {
            return add_one(&domain.exempt);
        }
        if let Some(block) = plan.block() {
            add_one(&domain.blocked);
            let entries = &plan.request.descriptors[block.descriptor].entries;
            return self.meters.refused.count_block(
                block,
                entries,
                decision.shadow_mode,
                clock.now(),
            );
        }
        if plan.unclear.is_some() {
            return add_one(&domain.blocked);
        }
        self.count_uncharged(plan, domain);
        // A request is one refusal of its caller, however many limits refuse it.
        let mut last_refusal = None;
        for decided in decision.charges() {
            self.count_charge(&decided, domain);
            let refusal = Some((decided.origin.descriptor, decided.outcome));
            if matches!(decided.outcome, Outcome::Denied | Outcome::ShadowDenied)
                && refusal != last_refusal
            {
                self.meters.refused.count(&decided, clock.now());
                last_refusal = refusal;
            }
        }
    }

    fn count_pulse(&self, decision: &Decision) {
        let plan = decision.plan;
        let pulse = &self.meters.pulse;
        if !decision.is_admitted() && !decision.shadow_mode {
            return add_one(&pulse.denied);
        }
        if plan.charges.is_empty() && plan.request.has_receipts() {
            return;
        }
        add_one(&pulse.allowed);
        let has_a_rule = || {
            plan.is_exempt
                || plan
                    .matches
                    .iter()
                    .any(|matched| !matched.rules().is_empty())
        };
        if plan.domain.is_none() {
            add_one(&pulse.unknown_domain);
        } else if plan.charges.is_empty() && !has_a_rule() {
            add_one(&pulse.unmatched);
        }
    }

    fn of_rule(&self, rule: &Rule) -> &RuleTallies {
        self.by_rule[rule.index].get_or_init(Box::default)
    }

    /// The rates of the rules that have had traffic since the last call, so many seconds ago.
    pub(crate) fn sample(&self, seconds: f64) -> Vec<RuleRates> {
        let of_rules = self.policy.nodes().iter().flat_map(|node| {
            let recent = |(position, rule): (usize, &Rule)| {
                Some(((node.id, position), &self.by_rule[rule.index].get()?.recent))
            };
            node.rules.iter().enumerate().filter_map(recent)
        });
        let of_overrides = self
            .by_domain
            .iter()
            .enumerate()
            .map(|(index, domain)| ((0, index), &domain.recent_overrides));
        let sample = |(reference, recent): (_, &Recent)| {
            let rates = recent.each_ref().map(|count| take_rate(count, seconds));
            (rates != [0.0; 3]).then_some(RuleRates { reference, rates })
        };
        of_rules.chain(of_overrides).filter_map(sample).collect()
    }

    /// Counts the descriptors that made no charge, and the overrides that were ignored.
    fn count_uncharged(&self, plan: &Plan, domain: &DomainTallies) {
        for (matched, descriptor) in plan.matches.iter().zip(&plan.request.descriptors) {
            let has_override = descriptor.limit.is_some_and(|limit| limit.period.is_some());
            if descriptor.limit.is_some() && !has_override {
                self.meters.ignored_overrides.increment(1);
            }
            let has_rule = matched.node.is_some_and(Node::has_limits);
            if let Some(rule) = matched.unlimited {
                self.of_rule(rule).tally.add_outcome(Outcome::Allowed);
                add_one(&self.of_rule(rule).recent[0]);
            } else if !has_rule && !has_override && descriptor.receipt().is_none() {
                domain.unmatched.fetch_add(1, Ordering::Relaxed);
            }
        }
    }

    fn count_charge(&self, decided: &Decided, domain: &DomainTallies) {
        let rule = decided.origin.rule;
        let detailed = rule.and_then(|rule| self.detailed(&decided.matched.path, rule));
        let tally = match (&detailed, rule) {
            (Some(detailed), _) => detailed,
            (None, Some(rule)) => &self.of_rule(rule).tally,
            (None, None) => &domain.overrides,
        };
        tally.add_outcome(decided.outcome);
        let recent = rule.map_or(&domain.recent_overrides, |rule| &self.of_rule(rule).recent);
        match decided.outcome {
            Outcome::Allowed => add_one(&recent[0]),
            Outcome::Denied => add_one(&recent[1]),
            Outcome::ShadowDenied => add_one(&recent[2]),
            Outcome::DeniedElsewhere | Outcome::QuotaExhausted | Outcome::Refunded => {}
        }
        if decided.begins_a_ban.is_some() {
            tally.add_ban();
        }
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

    /// Moves the counts to their series.
    pub(crate) fn publish(&self) {
        for (node, rule) in self.policy.rules() {
            if let Some(counts) = self.by_rule[rule.index]
                .get()
                .and_then(|tallies| tallies.tally.take())
            {
                self.meters.publish(self.names(node, rule), &counts);
            }
        }
        for (domain, tallies) in self.policy.domains().iter().zip(&self.by_domain) {
            if let Some(counts) = tallies.overrides.take() {
                self.meters.publish(names_of_overrides(domain), &counts);
            }
            let counts = [&tallies.unmatched, &tallies.exempt, &tallies.blocked]
                .map(|count| count.swap(0, Ordering::Relaxed));
            self.meters.publish_domain(&domain.name, counts);
        }
        self.meters.publish_own();
    }

    /// Drops the series of the rules and domains that this policy does not have.
    pub(crate) fn drop_other_series(&self) {
        let domains = self.policy.domains();
        let rules = || {
            let rules = self
                .policy
                .rules()
                .map(|(node, rule)| self.names(node, rule));
            rules.chain(domains.iter().map(names_of_overrides))
        };
        let shows_values = |node: &Node| {
            let lineage = self.policy.lineage(node);
            node.is_plan
                || node.detailed_metric
                || lineage.iter().any(|level| level.value_to_metric)
        };
        let detailed = self.policy.rules().filter(|(node, _)| shows_values(node));
        let detailed = detailed.map(|(node, rule)| self.names(node, rule));
        self.meters.keep_only(rules, detailed, domains);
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
            rule: rule.label.to_string(),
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
        let label_is_path = rule.name().is_empty() && node.rules.len() == 1;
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
        Some(self.meters.detailed_tally(&rule.label, names, overflow))
    }
}

fn names_of_overrides(domain: &Domain) -> Names {
    Names {
        domain: domain.name.clone(),
        rule: OVERRIDE.to_owned(),
        levels: vec!["override".to_owned()],
    }
}
