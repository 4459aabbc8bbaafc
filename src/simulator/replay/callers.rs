//! Lists the most refused callers of each rule, for the report.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::findings::Caller;
use super::options::Options;
use crate::limiter::Decided;
use crate::limiter::{Bounds, MostRefused, RefusedCaller};
use crate::model::Entry;
use crate::model::text::{printable, shortened};
use crate::store::{CounterKey, LimitId};

pub(super) const BOUNDS: Bounds = Bounds {
    callers: 100_000,
    entries: usize::MAX,
    bytes: usize::MAX,
};

/// The lists are kept by the index of their rule.
pub(super) fn by_rule(refused: &MostRefused, options: &Options) -> HashMap<usize, Vec<Caller>> {
    let values = |caller: &RefusedCaller| -> Vec<_> {
        caller
            .entries
            .iter()
            .map(|entry| entry.value.clone())
            .collect()
    };
    let mut ranked: Vec<_> = refused.callers().collect();
    ranked.sort_by_cached_key(|caller| (Reverse(caller.refusals), values(caller)));
    let mut lists = HashMap::<usize, Vec<Caller>>::default();
    for caller in ranked {
        let Some(rule) = caller.rule_index else {
            continue;
        };
        let list = lists.entry(rule).or_default();
        if list.len() < options.top {
            list.push(Caller {
                caller: describe(&caller.entries, options.reveal),
                refused: caller.refusals,
                line: caller.first,
            });
        }
    }
    lists
}

fn describe(entries: &[Entry], reveal: bool) -> String {
    let entry = |Entry { key, value }: &Entry| {
        let value = if reveal {
            printable(value, usize::MAX)
        } else {
            shortened(value)
        };
        format!("{}={value}", printable(key, 128))
    };
    entries.iter().map(entry).collect::<Vec<_>>().join(" ")
}

/// Tells callers apart, also those who share a counter.
pub(super) fn key_of(refused: &Decided) -> CounterKey {
    let path = &refused.matched.path;
    if path.nodes().all(|node| node.shared_as.is_none()) {
        return refused.charge.key;
    }
    path.literal_identity()
        .counter(LimitId::of(&refused.charge.terms.limit))
}
