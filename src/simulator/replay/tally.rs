//! Decides records in a rehearsal, and counts what became of them.

use super::callers;
use super::findings::{Findings, RuleFindings};
use super::options::Options;
use crate::limiter::{MostRefused, Outcome, Rehearsal, Request};
use crate::model::clock::Micros;
use crate::model::text::count;
use crate::policy::{Domain, Policy, Rule};
use crate::simulator::log::{Consumer, Mapping, Record, Summary};
use crate::simulator::words::share;

/// A sweep visits some 130,000 counters, so this keeps ahead of any stream of new callers.
const SWEEP_EVERY: u64 = 1 << 14;

pub(super) struct Tally<'a> {
    policy: &'a Policy,
    domain: &'a Domain,
    mapping: &'a Mapping,
    rehearsal: Rehearsal,
    request: Request,
    requests: u64,
    refused: u64,
    unmatched: u64,
    without_cost: u64,
    most_counters: usize,
    /// For each rule, by [`Outcome`].
    outcomes: Vec<[u64; Outcome::NAMES.len()]>,
    callers: MostRefused<callers::Refused>,
}

impl Consumer for Tally<'_> {
    fn take(&mut self, record: Record) {
        self.requests += 1;
        self.without_cost += u64::from(self.mapping.fill(&mut self.request, &record));
        self.rehearsal
            .decide(self.policy, &self.request, record.at, |decision| {
                let matched_nothing = decision
                    .plan
                    .matches
                    .iter()
                    .all(|matched| matched.node.is_none());
                self.unmatched += u64::from(matched_nothing);
                self.refused += u64::from(!decision.is_admitted());
                for decided in decision.charges() {
                    let Some(rule) = decided.origin.rule else {
                        continue;
                    };
                    self.outcomes[rule.index][decided.outcome as usize] += 1;
                    if matches!(decided.outcome, Outcome::Denied | Outcome::ShadowDenied) {
                        let describe = || callers::Refused::new(&decided, rule.index, record.place);
                        self.callers.count(callers::key_of(&decided), describe);
                    }
                }
            });
        if self.requests.is_multiple_of(SWEEP_EVERY) {
            self.sweep(record.at);
        }
    }
}

impl<'a> Tally<'a> {
    pub(super) fn new(policy: &'a Policy, domain: &'a Domain, mapping: &'a Mapping) -> Self {
        Self {
            policy,
            domain,
            mapping,
            // An eviction would change the verdicts.
            rehearsal: Rehearsal::new(usize::MAX),
            request: mapping.blank_request(),
            requests: 0,
            refused: 0,
            unmatched: 0,
            without_cost: 0,
            most_counters: 0,
            outcomes: vec![Default::default(); policy.rule_count()],
            callers: MostRefused::new(callers::MOST_CALLERS),
        }
    }

    fn sweep(&mut self, now: Micros) {
        let counters = self.rehearsal.store.table();
        self.most_counters = self.most_counters.max(counters.entries());
        counters.sweep(now);
    }

    pub(super) fn finish(self, mut log: Summary, options: &Options) -> Findings {
        self.add_notes(&mut log);
        let mut most_refused = callers::by_rule(&self.callers, &log, options);
        let of_domain = self
            .policy
            .rules()
            .filter(|(node, _)| node.domain == self.domain.index);
        let rates = of_domain.filter(|(_, rule)| rule.limit.is_some() && !rule.is_concurrent());
        let rules = rates.map(|(node, rule)| {
            let summary = self.policy.summarize(node, rule);
            let outcomes = self.outcomes[rule.index];
            let refused =
                outcomes[Outcome::Denied as usize] + outcomes[Outcome::ShadowDenied as usize];
            let requests = outcomes.iter().sum();
            RuleFindings {
                rule: summary.label,
                limit: summary.limit,
                shadow: node.shadow || rule.shadow,
                requests,
                refused,
                refused_share: share(refused, requests),
                callers: most_refused.remove(&rule.index).unwrap_or_default(),
            }
        });
        Findings {
            rules: rules.collect(),
            log,
            refused: self.refused,
            unmatched: self.unmatched,
            most_counters: self
                .most_counters
                .max(self.rehearsal.store.table().entries()),
        }
    }

    fn add_notes(&self, log: &mut Summary) {
        let rules = || self.policy.rules_of(self.domain);
        let was_asked = |rule: &&Rule| self.outcomes[rule.index].iter().any(|count| *count > 0);
        let rates = rules()
            .filter(was_asked)
            .filter(|rule| !rule.is_concurrent());
        let shortest_period = rates
            .filter_map(Rule::limit)
            .map(|limit| limit.period.micros())
            .min();
        log.note_coarse_times(shortest_period.unwrap_or(Micros::MAX));
        if self.callers.forgot_some {
            let most = callers::MOST_CALLERS;
            log.notes.push(format!(
                "Over {most} callers were refused, so a caller's count may be too low."
            ));
        }
        if rules().any(Rule::is_concurrent) {
            log.notes.push("Limits on requests at once are left out, since a replay does not follow requests to their ends.".to_owned());
        }
        if self.domain.plan_names().next().is_some() {
            log.notes
                .push("Grants are left out, so every caller has its rule's own plan.".to_owned());
        }
        if self.without_cost > 0 {
            let requests = count(self.without_cost, "request");
            let has_estimates = self.domain.keys.iter().any(|key| key.estimate.is_some());
            log.notes.push(format!(
                "{requests} had no cost, and counted as {}.",
                if has_estimates {
                    "the key's estimate"
                } else {
                    "1"
                }
            ));
        }
    }
}
