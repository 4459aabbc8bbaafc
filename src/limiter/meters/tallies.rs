//! The counts of one policy's rules.

use std::sync::Arc;

use metrics::{Counter, counter};

use super::{COLUMNS, Meters, NEAR_LIMIT, Names, Tally, UPSTREAM, upstream};
use crate::limiter::{Answer, Origin, Outcome, Plan};
use crate::policy::{Node, Path, Policy, Rule};

/// A policy with more rules gets series only for those that see traffic.
const MOST_RULES_SHOWN_IDLE: usize = 1_000;

pub(in crate::limiter) struct Tallies {
    policy: Arc<Policy>,
    meters: Arc<Meters>,
    by_rule: Box<[Tally]>,
    by_domain: Box<[DomainTallies]>,
}

struct DomainTallies {
    overrides: Tally,
    unmatched: Counter,
    exempt: Counter,
}

impl Tallies {
    pub fn new(policy: Arc<Policy>, meters: Arc<Meters>) -> Self {
        let by_domain = policy.domains().iter().map(|domain| DomainTallies {
            overrides: Tally::default(),
            unmatched: counter!("penstock_unmatched_descriptors_total", "domain" => domain.name.clone()),
            exempt: counter!("penstock_exempt_calls_total", "domain" => domain.name.clone()),
        });
        let by_rule = (0..policy.rule_count()).map(|_| Tally::default()).collect();
        let tallies = Self {
            by_domain: by_domain.collect(),
            by_rule,
            policy,
            meters,
        };
        if tallies.by_rule.len() <= MOST_RULES_SHOWN_IDLE {
            tallies.policy.rules().for_each(|(node, rule)| {
                tallies
                    .meters
                    .publish(tallies.names(node, rule), [0; COLUMNS], true)
            });
        }
        tallies
    }

    /// Counts what made no charge.
    pub fn count_descriptors(&self, plan: &Plan) {
        let Some(domain) = plan.domain.map(|domain| &self.by_domain[domain.index]) else {
            return self
                .meters
                .unknown_domain
                .increment(plan.request.descriptors.len() as u64);
        };
        if plan.exempted_by.is_some() {
            return domain.exempt.increment(1);
        }
        for (matched, descriptor) in plan.matches.iter().zip(&plan.request.descriptors) {
            let overridden = descriptor.limit.map(|limit| limit.period.is_some());
            if overridden == Some(false) {
                self.meters.ignored_overrides.increment(1);
            }
            if let Some(rule) = matched.unlimited {
                self.by_rule[rule.index].add(Outcome::Allowed as usize, 1);
            } else if overridden != Some(true)
                && matched.node.is_none_or(|node| node.rules.is_empty())
            {
                domain.unmatched.increment(1);
            }
        }
    }

    pub fn count_charge(&self, plan: &Plan, index: usize, answer: &Answer, outcome: Outcome) {
        let (charge, settings) = (&plan.charges[index], &self.meters.settings);
        let rule = plan.origins[index].rule;
        let detailed =
            rule.and_then(|rule| self.detailed(&plan.matches[charge.descriptor].path, rule));
        let tally = match (&detailed, rule, plan.domain) {
            (Some(detailed), ..) => detailed,
            (None, Some(rule), _) => &self.by_rule[rule.index],
            (None, None, Some(domain)) => &self.by_domain[domain.index].overrides,
            (None, None, None) => return,
        };
        tally.add(outcome as usize, 1);
        let limit = &charge.terms.limit;
        let held = answer
            .reading()
            .map_or(0, |reading| reading.snapshot.held(limit, reading.now));
        #[expect(
            clippy::cast_possible_truncation,
            clippy::cast_sign_loss,
            reason = "a share of a count"
        )]
        let near = (limit.capacity as f64 * settings.near_limit_ratio) as u64;
        if outcome == Outcome::Allowed && held > near {
            tally.add(NEAR_LIMIT, 1);
        }
        if settings.upstream_names {
            let hits = upstream::hits(charge, answer, held, near);
            hits.into_iter()
                .enumerate()
                .for_each(|(stat, hits)| tally.add(UPSTREAM + stat, hits));
        }
    }

    /// Moves the counts to the recorder.
    pub fn publish(&self) {
        for (node, rule) in self.policy.rules() {
            if let Some(counts) = self.by_rule[rule.index].take() {
                self.meters.publish(self.names(node, rule), counts, false);
            }
        }
        for (domain, tallies) in self.policy.domains().iter().zip(&self.by_domain) {
            if let Some(counts) = tallies.overrides.take() {
                let upstream_levels = self.upstream_levels(|| vec!["override".to_owned()]);
                let names = Names {
                    domain: domain.name.clone(),
                    rule: Origin::OVERRIDE_LABEL.to_owned(),
                    upstream_levels,
                };
                self.meters.publish(names, counts, false);
            }
        }
        let counted = |(names, tally): (&Names, &Arc<Tally>)| Some((tally.take()?, names.clone()));
        let detailed: Vec<_> = self
            .meters
            .detailed
            .read()
            .iter()
            .filter_map(counted)
            .collect();
        detailed
            .into_iter()
            .for_each(|(counts, names)| self.meters.publish(names, counts, false));
    }

    fn upstream_levels(&self, levels: impl FnOnce() -> Vec<String>) -> Vec<String> {
        if self.meters.settings.upstream_names {
            levels()
        } else {
            Vec::new()
        }
    }

    fn names(&self, node: &Node, rule: &Rule) -> Names {
        let levels = || {
            self.policy
                .lineage(node)
                .into_iter()
                .map(|node| upstream::level(node, None))
                .collect()
        };
        Names {
            domain: self.policy.domains()[node.domain].name.clone(),
            rule: rule.label.clone(),
            upstream_levels: if rule.limit.is_some() {
                self.upstream_levels(levels)
            } else {
                Vec::new()
            },
        }
    }

    /// The tally of a rule that puts values from the request in its label.
    fn detailed(&self, path: &Path, rule: &Rule) -> Option<Arc<Tally>> {
        let (described, node) = (path.describe_with_values()?, path.end()?);
        let levels = || {
            path.metric_values()
                .into_iter()
                .flatten()
                .map(|(node, value)| upstream::level(node, value))
                .collect()
        };
        let label_is_path = rule.name.is_empty() && node.rules.len() == 1;
        let names = Names {
            domain: self.policy.domains()[node.domain].name.clone(),
            rule: if label_is_path {
                described
            } else {
                format!("{}: {described}", rule.label)
            },
            upstream_levels: self.upstream_levels(levels),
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
