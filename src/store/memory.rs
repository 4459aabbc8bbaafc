//! Counters in this process: the store without Redis, and the simulator's.

use smallvec::SmallVec;
use tokio::time::Instant;

use super::charge::{Charge, Charges};
use super::contract::{Store, Unavailable};
use super::key::CounterKey;
use super::reading::{DecidedBy, Reading, Readings};
use super::settings::MemorySettings;
use super::table::{Keep, Kept, Section, Table};
use crate::algorithm::{Admission, Counter, Snapshot};
use crate::model::Role;
use crate::model::clock::{Clock, Micros};

/// About what one counter takes, with its share of the index.
const BYTES_PER_COUNTER: usize = 80;

impl Kept for Counter {
    fn size(&self) -> usize {
        1 + self.heap_bytes().div_ceil(BYTES_PER_COUNTER)
    }
}

pub struct MemoryStore {
    counters: Table<Counter>,
    clock: Clock,
}

impl MemoryStore {
    pub fn new(settings: &MemorySettings, clock: Clock) -> Self {
        Self {
            counters: Table::new(settings.max_counters),
            clock,
        }
    }

    /// Makes one atomic decision, at a time that is given instead of the clock's.
    pub fn decide_at(&self, charges: &[Charge], now: Micros) -> Readings {
        let mut locked = self
            .counters
            .lock_all(charges.iter().map(|charge| charge.key));
        let fits = |Charge { key, terms, .. }: &Charge| {
            let counter = locked.section(*key).get(*key);
            let snapshot = counter.map(|counter| counter.snapshot(terms, now));
            terms.fit(snapshot.unwrap_or_default(), now)
        };
        let fits: SmallVec<[bool; 16]> = charges.iter().map(fits).collect();
        let votes = charges
            .iter()
            .zip(&fits)
            .map(|(charge, fits)| charge.vote(*fits));
        let admission = Admission::of(votes);

        let mut readings = Readings::with_capacity(charges.len());
        for (index, charge) in charges.iter().enumerate() {
            let section = locked.section(charge.key);
            let spent = admission.spends(index);
            let snapshot = record(section, charge, spent, now);
            if !fits[index] {
                // Under a limit that was lowered, the counter lasts longer than it was last told to.
                section.keep_at_least(
                    charge.key,
                    snapshot.reset_after(&charge.terms.limit, now),
                    now,
                );
            }
            if !fits[index] && charge.role != Role::Shadow {
                section.note_refusal(charge.key);
            }
            readings.push(Reading {
                fits: fits[index],
                spent,
                snapshot: Some(snapshot),
                now,
                decided_by: DecidedBy::Store,
            });
        }
        readings
    }

    /// Drops some of what has expired.
    pub fn sweep(&self) {
        self.counters.sweep(self.clock.now());
    }

    pub fn publish_metrics(&self) {
        metrics::gauge!("penstock_memory_counters").set(self.counters.entries() as f64);
        metrics::counter!("penstock_memory_evictions_total").absolute(self.counters.evictions());
    }

    pub fn table(&self) -> &Table<Counter> {
        &self.counters
    }
}

impl Store for MemoryStore {
    async fn decide(&self, charges: &Charges, _: Instant) -> Readings {
        self.decide_at(charges, self.clock.now())
    }

    async fn reset(&self, keys: &[CounterKey]) -> Result<(), Unavailable> {
        self.counters.remove_all(keys);
        Ok(())
    }
}

/// Carries out one charge, and returns its counter afterwards. An empty counter is not kept.
fn record(section: &mut Section<Counter>, charge: &Charge, spent: bool, now: Micros) -> Snapshot {
    let Charge { key, terms, .. } = charge;
    let apply = |counter: &mut Counter| {
        let changed = counter.record(terms, spent, now);
        (changed, counter.snapshot(terms, now))
    };
    let mut created = None;
    let (changed, snapshot) = match section.update(*key, apply) {
        Some(applied) => applied,
        None => apply(created.insert(Counter::new(terms.limit.algorithm))),
    };
    if changed {
        let keep = Keep::until_empty(snapshot, &terms.limit, now, charge.rule);
        match created {
            _ if keep.lasts == 0 => section.remove(*key),
            Some(counter) => section.insert(*key, counter, keep, now),
            None => section.renew(*key, keep, now),
        }
    }
    snapshot
}
