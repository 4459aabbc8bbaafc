//! The callers whom this replica has refused most in the last minute. Those who share a counter
//! are listed as one, so that a flood of that counter shows.

use std::cmp::Reverse;
use std::collections::VecDeque;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::grants::{Access, Caller};
use crate::limiter::decision::{BLOCKED, Decided, Outcome};
use crate::limiter::most_refused::MostRefused;
use crate::limiter::request::Override;
use crate::model::Entry;
use crate::model::clock::{Micros, SECOND};
use crate::store::{CounterKey, DescriptorId};

/// Callers are spread over several locks, so that threads seldom wait for each other.
const LOCKS: usize = 16;
const CALLERS_BEHIND_EACH_LOCK: usize = 128;
/// The minute is counted in slices, of which the oldest goes as a whole.
const SLICE: Micros = 10 * SECOND;
const SLICES: u64 = 6;
const MOST_ENTRIES: usize = 8;
const MOST_BYTES: usize = 256;

#[derive(Clone, Debug)]
pub(crate) struct RefusedCaller {
    pub caller: Caller,
    /// The label of what refused.
    pub rule: String,
    /// The same for another replica, if it is a rule.
    pub reference: Option<(u64, usize)>,
    /// It is in shadow mode, so it only would have refused.
    pub shadow: bool,
    /// The cost of a request that was refused, and its override.
    pub cost: u64,
    pub limit: Option<Override>,
    /// Its entries as they were sent, and whether those were too many or too long to keep whole.
    pub entries: Vec<Entry>,
    pub is_cut_short: bool,
}

/// Each slice with its number, the oldest first.
type Slices = VecDeque<(u64, MostRefused<RefusedCaller>)>;

#[derive(Default)]
pub(crate) struct RecentlyRefused([Mutex<Slices>; LOCKS]);

impl RecentlyRefused {
    pub(super) fn count(&self, refused: &Decided, now: Micros) {
        let shadow = refused.outcome == Outcome::ShadowDenied;
        let limits = &refused.matched.limits;
        self.add(limits.identity, shadow, now, || RefusedCaller {
            rule: refused.origin.label().to_owned(),
            reference: refused.origin.rule.map(|rule| limits.reference_to(rule)),
            cost: refused.charge.terms.cost.max(1),
            limit: refused
                .descriptor
                .limit
                .filter(|_| refused.origin.rule.is_none()),
            ..RefusedCaller::new(
                refused.matched.caller(refused.descriptor),
                &refused.descriptor.entries,
                shadow,
            )
        });
    }

    pub(super) fn count_block(&self, block: &Access, entries: &[Entry], shadow: bool, now: Micros) {
        self.add(block.caller.id(), shadow, now, || {
            RefusedCaller::new(block.caller.clone(), entries, shadow)
        });
    }

    fn add(
        &self,
        DescriptorId(id): DescriptorId,
        shadow: bool,
        now: Micros,
        describe: impl FnOnce() -> RefusedCaller,
    ) {
        let mut key = CounterKey(id);
        key.0[15] ^= u8::from(shadow);
        let mut slices = self.0[key.group(LOCKS)].lock();
        if slices
            .back()
            .is_none_or(|(number, _)| *number != now / SLICE)
        {
            drop_old(&mut slices, now);
            slices.push_back((now / SLICE, MostRefused::new(CALLERS_BEHIND_EACH_LOCK)));
        }
        if let Some((_, newest)) = slices.back_mut() {
            newest.count(key, describe);
        }
    }

    pub(crate) fn sweep(&self, now: Micros) {
        for slices in &self.0 {
            drop_old(&mut slices.lock(), now);
        }
    }

    /// Each with its refusals, the most refused first.
    pub(crate) fn top(&self, at_most: usize) -> Vec<(RefusedCaller, u64)> {
        let mut top = Vec::new();
        for slices in &self.0 {
            let slices = slices.lock();
            let mut callers = HashMap::default();
            for (key, caller, refusals) in
                slices.iter().rev().flat_map(|(_, slice)| slice.callers())
            {
                callers.entry(key).or_insert((caller, 0)).1 += refusals;
            }
            let mut callers: Vec<_> = callers.into_values().collect();
            callers.sort_by_key(|(caller, refusals)| (Reverse(*refusals), caller.caller.id().0));
            top.extend(
                callers
                    .into_iter()
                    .take(at_most)
                    .map(|(caller, refusals)| (caller.clone(), refusals)),
            );
        }
        top.sort_by_key(|(_, refusals)| Reverse(*refusals));
        top.truncate(at_most);
        top
    }
}

fn drop_old(slices: &mut Slices, now: Micros) {
    slices.retain(|(number, _)| number.abs_diff(now / SLICE) < SLICES);
}

impl RefusedCaller {
    fn new(caller: Caller, sent: &[Entry], shadow: bool) -> Self {
        // They are copied, since the originals would keep the whole receive buffer alive.
        let head = |bytes: &[u8]| bytes[..bytes.len().min(MOST_BYTES)].to_vec();
        let copy = |entry: &Entry| Entry {
            key: head(&entry.key).into(),
            value: head(&entry.value).into(),
        };
        let entries: Vec<_> = sent.iter().take(MOST_ENTRIES).map(copy).collect();
        Self {
            caller,
            rule: BLOCKED.to_owned(),
            reference: None,
            shadow,
            cost: 1,
            limit: None,
            is_cut_short: entries != sent,
            entries,
        }
    }
}
