//! Decides records in a rehearsal, and counts what became of them.

use super::Options;
use super::callers;
use super::findings::{Findings, RuleFindings};
use super::log::Record;
use super::mapping::Mapping;
use crate::limiter::{MostRefused, Outcome, Rehearsal, Request};
use crate::model::clock::Micros;
use crate::policy::Policy;
use crate::simulator::words::share;

use crate::model::text::count;

/// A sweep visits some 130,000 counters, so this keeps ahead of any stream of new callers.
const SWEEP_EVERY: u64 = 1 << 14;

pub(super) struct Tally<'a> {
    policy: &'a Policy,
    mapping: &'a Mapping<'a>,
    rehearsal: Rehearsal,
    request: Request,
    first: Micros,
    now: Micros,
    requests: u64,
    refused: u64,
    unmatched: u64,
    without_cost: u64,
    late: u64,
    first_late_line: u64,
    most_counters: usize,
    /// For each rule, by [`Outcome`].
    outcomes: Vec<[u64; Outcome::NAMES.len()]>,
    callers: MostRefused<callers::Refused>,
}

impl<'a> Tally<'a> {
    pub(super) fn new(policy: &'a Policy, mapping: &'a Mapping<'a>) -> Self {
        Self {
            policy,
            mapping,
            // An eviction would change the verdicts.
            rehearsal: Rehearsal::new(usize::MAX),
            request: mapping.blank_request(),
            first: Micros::MAX,
            now: 0,
            requests: 0,
            refused: 0,
            unmatched: 0,
            without_cost: 0,
            late: 0,
            first_late_line: u64::MAX,
            most_counters: 0,
            outcomes: vec![Default::default(); policy.rule_count()],
            callers: MostRefused::new(callers::MOST_CALLERS),
        }
    }

    pub(super) fn decide(&mut self, record: Record) {
        if record.at < self.now {
            self.late += 1;
            self.first_late_line = self.first_late_line.min(record.line);
        }
        self.first = self.first.min(record.at);
        self.now = self.now.max(record.at);
        self.requests += 1;
        self.without_cost += u64::from(record.cost.is_none());
        self.mapping
            .fill(&mut self.request, record.values.into_iter(), record.cost);
        self.rehearsal
            .decide(self.policy, &self.request, self.now, |decision| {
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
                        let describe = || callers::Refused::new(&decided, rule.index, record.line);
                        self.callers.count(callers::key_of(&decided), describe);
                    }
                }
            });
        if self.requests.is_multiple_of(SWEEP_EVERY) {
            self.sweep();
        }
    }

    fn sweep(&mut self) {
        self.most_counters = self
            .most_counters
            .max(self.rehearsal.store.table().entries());
        self.rehearsal.store.table().sweep(self.now);
    }

    pub(super) fn finish(self, options: &Options, findings: &mut Findings) {
        if self.callers.forgot_some {
            findings.notes.push(format!(
                "Over {} callers were refused, so a caller's count may be too low.",
                callers::MOST_CALLERS
            ));
        }
        let mut most_refused = callers::by_rule(&self.callers, options);
        let of_domain = || {
            self.policy
                .rules()
                .filter(|(node, _)| node.domain == self.mapping.domain.index)
        };
        if of_domain().any(|(_, rule)| rule.is_concurrent()) {
            findings.notes.push("Limits on requests at once are left out, since a replay does not follow requests to their ends.".to_owned());
        }
        let rules = of_domain()
            .filter(|(_, rule)| rule.limit.is_some() && !rule.is_concurrent())
            .map(|(node, rule)| {
                let (summary, outcomes) =
                    (self.policy.summarize(node, rule), self.outcomes[rule.index]);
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
        findings.rules = rules.collect();
        findings.set_span(self.first, self.now);
        (findings.requests, findings.refused) = (self.requests, self.refused);
        (findings.unmatched, findings.late) = (self.unmatched, self.late);
        findings.most_counters = self
            .most_counters
            .max(self.rehearsal.store.table().entries());
        if self.late > 0 {
            findings.notes.push(format!(
                "{} came too far out of order, the first on line {}, and counted as arriving later. \
                 Raise --reorder, or sort the log with the oldest first.",
                count(self.late, "request"),
                self.first_late_line
            ));
        }
        if options.cost.is_some() && self.without_cost > 0 {
            findings.notes.push(format!(
                "{} had no cost, and counted as 1.",
                count(self.without_cost, "request")
            ));
        }
    }
}
