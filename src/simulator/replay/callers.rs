//! Counts each caller's refusals: exactly, unless there are very many callers.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::Options;
use super::findings::Caller;
use crate::limiter::Plan;
use crate::policy::{Entry, Rule};
use crate::store::{Charge, CounterKey, LimitId};
use crate::text::{printable, shortened};

/// Past this many, the less refused half is forgotten.
const MOST_CALLERS: usize = 100_000;

struct Refused {
    rule: usize,
    entries: Vec<Entry>,
    refusals: u64,
    line: u64,
}

#[derive(Default)]
pub(super) struct RefusedCallers {
    callers: HashMap<CounterKey, Refused>,
    forgot_some: bool,
}

impl RefusedCallers {
    pub fn count(&mut self, plan: &Plan, charge: &Charge, rule: &Rule, line: u64) {
        let path = &plan.matches[charge.descriptor].path;
        // Those who share a counter are still callers of their own.
        let is_shared = path.nodes().any(|node| node.shared_as.is_some());
        let key = if is_shared {
            path.literal_identity()
                .counter(LimitId::of(&charge.terms.limit))
        } else {
            charge.key
        };
        let entries = &plan.request.descriptors[charge.descriptor].entries;
        let copied = || {
            entries
                .iter()
                .map(|entry| Entry::new(&entry.key, &entry.value))
                .collect()
        };
        let new = || Refused {
            rule: rule.index,
            entries: copied(),
            refusals: 0,
            line,
        };
        self.callers.entry(key).or_insert_with(new).refusals += 1;
        if self.callers.len() > MOST_CALLERS {
            let mut callers: Vec<_> = self.callers.drain().collect();
            callers.select_nth_unstable_by_key(MOST_CALLERS / 2, |(key, caller)| {
                (Reverse(caller.refusals), *key)
            });
            self.callers
                .extend(callers.into_iter().take(MOST_CALLERS / 2));
            self.forgot_some = true;
        }
    }

    /// By the index of the rule.
    pub fn most_refused(
        self,
        options: &Options,
        notes: &mut Vec<String>,
    ) -> HashMap<usize, Vec<Caller>> {
        if self.forgot_some {
            notes.push(format!(
                "Over {MOST_CALLERS} callers were refused, so a caller's count may be too low."
            ));
        }
        let mut all: Vec<_> = self.callers.into_values().collect();
        let values = |refused: &Refused| {
            refused
                .entries
                .iter()
                .map(|entry| entry.value.clone())
                .collect::<Vec<_>>()
        };
        all.sort_by_cached_key(|refused| {
            (refused.rule, Reverse(refused.refusals), values(refused))
        });
        let entry = |Entry { key, value }: &Entry| {
            let value = if options.reveal {
                printable(value, usize::MAX)
            } else {
                shortened(value)
            };
            format!("{}={value}", printable(key, 128))
        };
        let caller = |refused: &Refused| Caller {
            caller: refused
                .entries
                .iter()
                .map(entry)
                .collect::<Vec<_>>()
                .join(" "),
            refused: refused.refusals,
            line: refused.line,
        };
        let by_rule = all.chunk_by(|left, right| left.rule == right.rule);
        by_rule
            .map(|callers| {
                (
                    callers[0].rule,
                    callers.iter().take(options.top).map(caller).collect(),
                )
            })
            .collect()
    }
}
