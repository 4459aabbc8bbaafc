//! Decides records with a store of its own, and counts what became of them.

use super::Options;
use super::callers::RefusedCallers;
use super::findings::{Findings, RuleFindings};
use super::log::Record;
use super::mapping::Mapping;
use crate::clock::Micros;
use crate::limiter::{Answer, Answers, Outcome, Plan, Request};
use crate::policy::Policy;
use crate::simulator::words::share;
use crate::store::{MemorySettings, MemoryStore};
use crate::text::count;

/// A sweep visits some 130,000 counters, so this keeps ahead of any stream of new callers.
const SWEEP_EVERY: u64 = 1 << 14;

pub(super) struct Tally<'a> {
    policy: &'a Policy,
    mapping: &'a Mapping<'a>,
    store: MemoryStore,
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
    callers: RefusedCallers,
}

impl<'a> Tally<'a> {
    pub fn new(policy: &'a Policy, mapping: &'a Mapping<'a>) -> Self {
        Self {
            policy,
            mapping,
            // An eviction would change the verdicts.
            store: MemoryStore::new(&MemorySettings {
                max_counters: usize::MAX,
            }),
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
            callers: RefusedCallers::default(),
        }
    }

    pub fn decide(
        &mut self,
        Record {
            line,
            at,
            values,
            cost,
        }: Record,
    ) {
        if at < self.now {
            (self.late, self.first_late_line) = (self.late + 1, self.first_late_line.min(line));
        }
        (self.first, self.now) = (self.first.min(at), self.now.max(at));
        self.mapping
            .fill(&mut self.request, values.into_iter(), cost);
        let plan = Plan::new(self.policy, &self.request, false);
        let answers: Answers = self
            .store
            .decide(&plan.charges, self.now)
            .into_iter()
            .map(Answer::from)
            .collect();
        let ruling = plan.ruling(&answers);
        for (index, (charge, answer)) in plan.charges.iter().zip(&answers).enumerate() {
            let Some(rule) = plan.origins[index].rule else {
                continue;
            };
            let outcome = Outcome::of(charge, answer, &ruling, false);
            self.outcomes[rule.index][outcome as usize] += 1;
            if matches!(outcome, Outcome::Denied | Outcome::ShadowDenied) {
                self.callers.count(&plan, charge, rule, line);
            }
        }
        self.requests += 1;
        self.without_cost += u64::from(cost.is_none());
        self.refused += u64::from(!ruling.admitted);
        self.unmatched += u64::from(plan.matches.iter().all(|matched| matched.node.is_none()));
        drop(plan);
        if self.requests.is_multiple_of(SWEEP_EVERY) {
            self.sweep();
        }
    }

    fn sweep(&mut self) {
        self.most_counters = self.most_counters.max(self.store.table().entries());
        self.store.table().sweep(self.now);
    }

    pub fn finish(self, options: &Options, findings: &mut Findings) {
        let mut most_refused = self.callers.most_refused(options, &mut findings.notes);
        let rules = self
            .policy
            .rules()
            .filter(|(node, _)| node.domain == self.mapping.domain.index);
        let rules = rules
            .filter(|(_, rule)| rule.limit.is_some())
            .map(|(node, rule)| {
                let (summary, outcomes) =
                    (self.policy.summarize(node, rule), self.outcomes[rule.index]);
                let refused =
                    outcomes[Outcome::Denied as usize] + outcomes[Outcome::ShadowDenied as usize];
                let requests = outcomes.iter().sum();
                RuleFindings {
                    rule: summary.label,
                    limit: summary.limit,
                    shadow: node.shadow,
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
        findings.most_counters = self.most_counters.max(self.store.table().entries());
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
