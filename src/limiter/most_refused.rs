//! The callers who are refused most, in a bounded amount of memory.
//!
//! Counts are exact until there are too many callers. Then the less refused half is forgotten, so
//! a heavy caller stays among any number of light ones, and no count is ever too high.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::decision::{Decided, Outcome};
use crate::model::Entry;
use crate::store::CounterKey;

#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    pub callers: usize,
    /// How many of a caller's entries are kept.
    pub entries: usize,
    /// How many bytes of each key and value are kept.
    pub bytes: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct RefusedCaller {
    pub domain: String,
    /// The label of the rule that refused.
    pub rule: String,
    /// The rule's index in the policy of that moment. An override has none.
    pub rule_index: Option<usize>,
    /// The rule is in shadow mode, so it only would have refused.
    pub shadow: bool,
    pub entries: Vec<Entry>,
    /// False if the entries were too many or too long to keep whole.
    pub whole: bool,
    pub refusals: u64,
    /// When it was refused first and last: a time in the service, and a line's number in a replay.
    pub first: u64,
    pub last: u64,
}

pub(crate) struct MostRefused {
    callers: HashMap<CounterKey, RefusedCaller>,
    bounds: Bounds,
    pub forgot_some: bool,
}

impl MostRefused {
    pub(crate) fn new(bounds: Bounds) -> Self {
        Self {
            callers: HashMap::default(),
            bounds,
            forgot_some: false,
        }
    }

    /// Refusals with the same `key` count as those of one caller.
    pub(crate) fn count(&mut self, key: CounterKey, refused: &Decided, moment: u64) {
        let new_caller = || RefusedCaller::new(refused, moment, self.bounds);
        let caller = self.callers.entry(key).or_insert_with(new_caller);
        caller.refusals += 1;
        caller.last = moment;
        if self.callers.len() > self.bounds.callers {
            self.forget_the_lesser_half();
        }
    }

    fn forget_the_lesser_half(&mut self) {
        let kept = self.bounds.callers / 2;
        let mut callers: Vec<_> = self.callers.drain().collect();
        // The key breaks ties, so that a replay gives the same report each time.
        callers.select_nth_unstable_by_key(kept, |(key, caller)| (Reverse(caller.refusals), *key));
        self.callers.extend(callers.into_iter().take(kept));
        self.forgot_some = true;
    }

    pub(crate) fn forget_before(&mut self, moment: u64) {
        self.callers.retain(|_, caller| caller.last >= moment);
    }

    /// In no particular order.
    pub(crate) fn callers(&self) -> impl Iterator<Item = &RefusedCaller> {
        self.callers.values()
    }
}

impl RefusedCaller {
    fn new(refused: &Decided, moment: u64, bounds: Bounds) -> Self {
        let sent = &refused.descriptor.entries;
        // They are copied, since the originals would keep the whole receive buffer alive.
        let copy = |entry: &Entry| {
            Entry::new(
                head(&entry.key, bounds.bytes),
                head(&entry.value, bounds.bytes),
            )
        };
        let entries: Vec<_> = sent.iter().take(bounds.entries).map(copy).collect();
        Self {
            domain: refused.matched.path.domain.name.clone(),
            rule: refused.origin.label().to_owned(),
            rule_index: refused.origin.rule.map(|rule| rule.index),
            shadow: refused.outcome == Outcome::ShadowDenied,
            whole: entries == *sent,
            entries,
            refusals: 0,
            first: moment,
            last: moment,
        }
    }
}

fn head(bytes: &[u8], most: usize) -> &[u8] {
    &bytes[..bytes.len().min(most)]
}
