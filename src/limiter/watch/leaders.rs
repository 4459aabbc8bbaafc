//! The callers who use most of one limit, among those that this replica has seen lately.
//!
//! Every reading carries the whole fleet's usage, so a replica can tell by itself who is a leader.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::algorithm::PackedLimit;
use crate::grants::Caller;
use crate::limiter::decision::Decided;
use crate::model::clock::Micros;
use crate::store::CounterKey;

/// Replicas of different versions read this, so a tag never changes its meaning.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Leader {
    #[prost(message, required, tag = 1)]
    pub caller: Caller,
    #[prost(bytes, tag = 2)]
    pub counter: Vec<u8>,
    #[prost(message, required, tag = 3)]
    pub limit: PackedLimit,
    /// What the counter held when it was seen, and when it would be empty.
    #[prost(uint64, tag = 4)]
    pub used: u64,
    #[prost(uint64, tag = 5)]
    pub seen_at: Micros,
    #[prost(uint64, tag = 6)]
    pub empty_at: Micros,
}

impl Leader {
    /// About what the counter holds now, if its caller has stayed away.
    pub(crate) fn used_at(&self, now: Micros) -> u64 {
        if self.limit.is_fixed_window() {
            return self.used;
        }
        let left = u128::from(self.empty_at.saturating_sub(now.max(self.seen_at)));
        let at_first = u128::from(self.empty_at.saturating_sub(self.seen_at).max(1));
        (u128::from(self.used) * left)
            .div_ceil(at_first)
            .try_into()
            .unwrap_or(self.used)
    }
}

pub(crate) struct Leaders {
    pub domain: String,
    /// The limit's name, or else its label.
    pub limit: String,
    /// Who has used no more than this is no leader. So most decisions take no lock.
    floor: AtomicU64,
    seen: Mutex<HashMap<CounterKey, Leader>>,
}

impl Leaders {
    /// How many are kept.
    pub(crate) const MOST: usize = 200;

    pub(super) fn new(domain: &str, limit: &str) -> Self {
        Self {
            domain: domain.to_owned(),
            limit: limit.to_owned(),
            floor: 0.into(),
            seen: Mutex::default(),
        }
    }

    pub(super) fn note(&self, decided: &Decided, used: u64) {
        if used <= self.floor.load(Ordering::Relaxed) {
            return;
        }
        let Decided {
            charge, reading, ..
        } = decided;
        let limit = &charge.terms.limit;
        let mut seen = self.seen.lock();
        let leader = seen.entry(charge.key).or_insert_with(|| Leader {
            caller: decided.matched.caller(decided.descriptor),
            counter: charge.key.0.to_vec(),
            limit: limit.into(),
            ..Leader::default()
        });
        leader.used = used;
        leader.seen_at = reading.now;
        leader.empty_at = reading.now.saturating_add(
            reading
                .snapshot
                .unwrap_or_default()
                .reset_after(limit, reading.now),
        );
        if seen.len() >= 2 * Self::MOST {
            let mut all: Vec<_> = seen.drain().collect();
            let (_, (_, last), _) =
                all.select_nth_unstable_by_key(Self::MOST - 1, |(_, leader)| Reverse(leader.used));
            self.floor.store(last.used, Ordering::Relaxed);
            seen.extend(all.into_iter().take(Self::MOST));
        }
    }

    pub(crate) fn has_news(&self) -> bool {
        !self.seen.lock().is_empty() || self.floor.load(Ordering::Relaxed) > 0
    }

    /// Returns those that have been seen since the last call.
    pub(crate) fn take(&self) -> Vec<Leader> {
        std::mem::take(&mut *self.seen.lock())
            .into_values()
            .collect()
    }

    /// Keeps these for the next [`Self::take`], unless they have been seen again.
    pub(crate) fn put_back(&self, leaders: Vec<Leader>) {
        let mut seen = self.seen.lock();
        for leader in leaders {
            if let Ok(key) = leader.counter[..].try_into() {
                seen.entry(CounterKey(key)).or_insert(leader);
            }
        }
    }

    pub(crate) fn set_floor(&self, floor: u64) {
        self.floor.store(floor, Ordering::Relaxed);
    }
}
