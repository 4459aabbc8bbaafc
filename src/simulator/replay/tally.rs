//! Decides records with a store of its own, and counts what became of them.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::Options;
use super::findings::{Caller, Findings, RuleFindings};
use super::log::Record;
use super::mapping::Mapping;
use crate::clock::Micros;
use crate::limiter::{Answer, Answers, Outcome, Plan, Request};
use crate::policy::{Entry, Policy};
use crate::simulator::words::{count, share};
use crate::store::{CounterKey, LimitId, MemorySettings, MemoryStore};
use crate::text::{printable, shortened};

/// A sweep visits some 130,000 counters, so this keeps ahead of any stream of new callers.
const SWEEP_EVERY: u64 = 1 << 14;
/// At this many refused callers, the less refused half is forgotten.
const MOST_REFUSED_CALLERS: usize = 100_000;

struct Refused {
    rule: usize,
    entries: Vec<Entry>,
    refusals: u64,
}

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
    callers: HashMap<CounterKey, Refused>,
    forgot_callers: bool,
}

impl<'a> Tally<'a> {
    pub fn new(policy: &'a Policy, mapping: &'a Mapping<'a>) -> Self {
        Self {
            policy,
            mapping,
            // An eviction would change the verdicts.
            store: MemoryStore::new(&MemorySettings { max_counters: usize::MAX }),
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
            callers: HashMap::default(),
            forgot_callers: false,
        }
    }

    pub fn decide(&mut self, Record { line, at, values, cost }: Record) {
        if at < self.now {
            (self.late, self.first_late_line) = (self.late + 1, self.first_late_line.min(line));
        }
        (self.first, self.now) = (self.first.min(at), self.now.max(at));
        self.mapping.fill(&mut self.request, values.into_iter(), cost);
        let plan = Plan::new(self.policy, &self.request, false);
        let answers: Answers = self.store.decide(&plan.charges, self.now).into_iter().map(Answer::from).collect();
        let ruling = plan.ruling(&answers);
        for (index, (charge, answer)) in plan.charges.iter().zip(&answers).enumerate() {
            let Some(rule) = plan.origins[index].rule else { continue };
            let outcome = Outcome::of(charge, answer, &ruling, false);
            self.outcomes[rule.index][outcome as usize] += 1;
            if matches!(outcome, Outcome::Denied | Outcome::ShadowDenied) {
                let path = &plan.matches[charge.descriptor].path;
                // Those who share a counter are still callers of their own.
                let is_shared = path.nodes().any(|node| node.shared_as.is_some());
                let caller = if is_shared {
                    path.literal_identity().counter(LimitId::of(&charge.terms.limit))
                } else {
                    charge.key
                };
                let entries = &self.request.descriptors[charge.descriptor].entries;
                let new = || Refused { rule: rule.index, entries: entries.clone(), refusals: 0 };
                self.callers.entry(caller).or_insert_with(new).refusals += 1;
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
        if self.callers.len() >= MOST_REFUSED_CALLERS {
            let mut callers: Vec<_> = self.callers.drain().collect();
            callers.select_nth_unstable_by_key(MOST_REFUSED_CALLERS / 2, |(key, by)| (Reverse(by.refusals), *key));
            self.callers.extend(callers.into_iter().take(MOST_REFUSED_CALLERS / 2));
            self.forgot_callers = true;
        }
    }

    pub fn finish(self, options: &Options, findings: &mut Findings) {
        let mut most_refused = most_refused(self.callers.into_values().collect(), options);
        let rules = self.policy.rules().filter(|(node, _)| node.domain == self.mapping.domain.index);
        let rules = rules.filter(|(_, rule)| rule.limit.is_some()).map(|(node, rule)| {
            let (summary, outcomes) = (self.policy.summarize(node, rule), self.outcomes[rule.index]);
            let refused = outcomes[Outcome::Denied as usize] + outcomes[Outcome::ShadowDenied as usize];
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
            findings.notes.push(format!("{} had no cost, and counted as 1.", count(self.without_cost, "request")));
        }
        if self.forgot_callers {
            let note = format!("Over {MOST_REFUSED_CALLERS} callers were refused, so a caller's count may be too low.");
            findings.notes.push(note);
        }
    }
}

/// By the index of the rule.
fn most_refused(mut all: Vec<Refused>, options: &Options) -> HashMap<usize, Vec<Caller>> {
    let values = |refused: &Refused| refused.entries.iter().map(|entry| entry.value.clone()).collect::<Vec<_>>();
    all.sort_by_cached_key(|refused| (refused.rule, Reverse(refused.refusals), values(refused)));
    let entry = |Entry { key, value }: &Entry| {
        let value = if options.reveal { printable(value, usize::MAX) } else { shortened(value) };
        format!("{}={value}", printable(key, 128))
    };
    let caller = |refused: &Refused| Caller {
        caller: refused.entries.iter().map(entry).collect::<Vec<_>>().join(" "),
        refused: refused.refusals,
    };
    let by_rule = all.chunk_by(|left, right| left.rule == right.rule);
    by_rule.map(|callers| (callers[0].rule, callers.iter().take(options.top).map(caller).collect())).collect()
}
