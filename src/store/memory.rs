//! Counters in this process: the default store, the fallback while Redis is away, and the simulator's.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::table::Shard;
use super::{Charge, CounterKey, Kept, Reading, Readings, Table};
use crate::algorithm::{Admission, Counter, Snapshot};
use crate::model::Role;
use crate::model::clock::Micros;

/// About what one counter takes with its share of the index.
const BYTES_PER_PLACE: usize = 80;
/// Above any share of a capacity, so a caller who is being refused outlasts every other. Each refusal adds 1.
const WORTH_OF_REFUSED: f32 = 4.0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemorySettings {
    /// A sliding log counts for more than one, by its size.
    pub max_counters: usize,
}

impl Default for MemorySettings {
    fn default() -> Self {
        Self {
            max_counters: 2_000_000,
        }
    }
}

impl Kept for Counter {
    fn size(&self) -> usize {
        1 + self.heap_bytes().div_ceil(BYTES_PER_PLACE)
    }
}

pub struct MemoryStore {
    counters: Table<Counter>,
}

impl MemoryStore {
    pub fn new(settings: &MemorySettings) -> Self {
        Self {
            counters: Table::new(settings.max_counters),
        }
    }

    /// One atomic decision. No reading is missing.
    pub fn decide(&self, charges: &[Charge], now: Micros) -> Readings {
        let mut locked = self
            .counters
            .lock_all(charges.iter().map(|charge| charge.key));
        let fits = |Charge { key, terms, .. }: &Charge| {
            let counter = locked.shard(*key).get(*key);
            let snapshot = counter.map(|counter| counter.snapshot(terms, now));
            terms.fit(snapshot.unwrap_or_default(), now)
        };
        let fits: SmallVec<[bool; 16]> = charges.iter().map(fits).collect();
        let admission = Admission::of(
            charges
                .iter()
                .zip(&fits)
                .map(|(charge, fits)| charge.vote(*fits)),
        );
        let settle = |(index, charge): (usize, &Charge)| {
            let (fits, spent) = (fits[index], admission.spends(index));
            let shard = locked.shard(charge.key);
            let snapshot = record(shard, charge, spent, now);
            if !fits
                && charge.role != Role::Shadow
                && let Some(worth) = shard.worth_mut(charge.key)
            {
                *worth = worth.max(WORTH_OF_REFUSED) + 1.0;
            }
            Some(Reading {
                fits,
                spent,
                snapshot,
                now,
            })
        };
        charges.iter().enumerate().map(settle).collect()
    }

    /// Records whatever a charge that was refused elsewhere leaves behind.
    pub(crate) fn record_refused(&self, charge: &Charge, now: Micros) {
        record(&mut self.counters.lock(charge.key), charge, false, now);
    }

    pub fn reset(&self, keys: &[CounterKey]) {
        let mut locked = self.counters.lock_all(keys.iter().copied());
        keys.iter().for_each(|key| locked.shard(*key).remove(*key));
    }

    /// For sweeping and counting.
    pub fn table(&self) -> &Table<Counter> {
        &self.counters
    }
}

fn record(
    shard: &mut Shard<Counter>,
    Charge { key, terms, .. }: &Charge,
    spent: bool,
    now: Micros,
) -> Snapshot {
    let limit = &terms.limit;
    let apply = |counter: &mut Counter| {
        let lasts = counter
            .record(terms, spent, now)
            .then(|| counter.empty_after(limit, now));
        (counter.snapshot(terms, now), lasts)
    };
    let mut created = None;
    let (snapshot, lasts) = shard
        .update(*key, apply)
        .unwrap_or_else(|| apply(created.insert(Counter::new(limit.algorithm))));
    let share_in_use =
        || (snapshot.held(limit, now) as f32 / limit.capacity.max(1) as f32).min(2.0);
    match (lasts, created) {
        (None, _) => {}
        (Some(0), _) => shard.remove(*key),
        (Some(lasts), Some(counter)) => shard.insert(*key, counter, now, lasts, share_in_use()),
        (Some(lasts), None) => shard.renew(*key, now, lasts, share_in_use()),
    }
    snapshot
}
