//! Lists the most refused callers of each rule, for the report.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::findings::Caller;
use super::options::Options;
use crate::limiter::{Decided, MostRefused};
use crate::model::Entry;
use crate::model::text::{printable, shortened};
use crate::simulator::log::{Place, Summary};
use crate::store::{CounterKey, LimitId};

pub(super) const MOST_CALLERS: usize = 100_000;

pub(super) struct Refused {
    rule_index: usize,
    entries: Vec<Entry>,
    /// That of its first refusal.
    place: Place,
}

impl Refused {
    pub(super) fn new(decided: &Decided, rule_index: usize, place: Place) -> Self {
        // They are copied, since the originals may keep much more of the log alive.
        let copy = |entry: &Entry| Entry::new(&entry.key, &entry.value);
        Self {
            rule_index,
            entries: decided.descriptor.entries.iter().map(copy).collect(),
            place,
        }
    }
}

/// The lists are kept by the index of their rule.
pub(super) fn by_rule(
    refused: &MostRefused<Refused>,
    log: &Summary,
    options: &Options,
) -> HashMap<usize, Vec<Caller>> {
    let values = |caller: &Refused| -> Vec<_> {
        caller
            .entries
            .iter()
            .map(|entry| entry.value.clone())
            .collect()
    };
    let mut ranked: Vec<_> = refused.callers().collect();
    ranked.sort_by_cached_key(|(_, caller, refusals)| (Reverse(*refusals), values(caller)));
    let mut lists = HashMap::<usize, Vec<Caller>>::default();
    for (_, caller, refusals) in ranked {
        let list = lists.entry(caller.rule_index).or_default();
        if list.len() < options.top {
            list.push(Caller {
                caller: describe(&caller.entries, options.reveal),
                refused: refusals,
                line: log.name(caller.place),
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
