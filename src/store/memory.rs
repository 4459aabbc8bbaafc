//! Counters in this process: the store without Redis, and the simulator's.

use smallvec::SmallVec;
use tokio::time::Instant;

use super::charge::{Charge, Charges};
use super::contract::{Store, Unavailable};
use super::key::CounterKey;
use super::reading::{DecidedBy, Reading, Readings};
use super::settings::MemorySettings;
use super::state_file::Frame;
use super::table::{Keep, Kept, Saved, Section, Table};
use crate::algorithm::{Action, Admission, Claim, Counter, Effect, Snapshot};
use crate::model::Role;
use crate::model::clock::{Clock, Micros};

/// About what one counter takes, with its share of the index.
const BYTES_PER_COUNTER: usize = 80;

/// These are the kinds of its frames in the state file.
const COUNTERS: u8 = b'c';
const CLAIMS: u8 = b'r';

impl Kept for Counter {
    fn size(&self) -> usize {
        1 + self.heap_bytes().div_ceil(BYTES_PER_COUNTER)
    }
}

impl Saved for Counter {
    fn to_numbers(&self) -> Vec<u64> {
        Self::to_numbers(self)
    }

    fn from_numbers(numbers: &[u64]) -> Option<Self> {
        Self::from_numbers(numbers)
    }
}

impl Kept for Claim {}

impl Saved for Claim {
    fn to_numbers(&self) -> Vec<u64> {
        Self::to_numbers(*self)
    }

    fn from_numbers(numbers: &[u64]) -> Option<Self> {
        Self::from_numbers(numbers)
    }
}

pub struct MemoryStore {
    counters: Table<Counter>,
    /// A claim is touched only while its counter is locked.
    claims: Table<Claim>,
    clock: Clock,
}

impl MemoryStore {
    pub fn new(settings: &MemorySettings, clock: Clock) -> Self {
        Self {
            counters: Table::new(settings.max_counters),
            claims: Table::new(settings.max_counters),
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
            let Charge { key, terms, .. } = charge;
            let mut spent = admission.spends(index);
            let snapshot = change(section, charge, now, |counter| {
                if let Some(id) = charge.claim.filter(|_| terms.takes_effect(spent)) {
                    let effect = self.carry_out_claim(counter, charge, key.claim(id), now);
                    spent = effect.counts;
                    return effect.changed_the_counter;
                }
                let is_struck = terms.action == Action::Strike && index > 0 && !fits[index - 1];
                if is_struck {
                    counter.strike(&terms.limit, now);
                }
                is_struck || counter.record(terms, spent, now)
            });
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

    fn carry_out_claim(
        &self,
        counter: &mut Counter,
        charge: &Charge,
        key: CounterKey,
        now: Micros,
    ) -> Effect {
        let terms = &charge.terms;
        let mut claims = self.claims.lock(key);
        let effect = Claim::carry_out(claims.get(key).copied(), counter, terms, now);
        match effect.claim {
            Some(claim) => {
                let keep = Keep::new(claim.expires - now, terms.cost, &terms.limit, charge.rule);
                claims.insert(key, claim, keep, now);
            }
            None => claims.remove(key),
        }
        effect
    }

    /// Drops some of what has expired.
    pub fn sweep(&self) {
        self.counters.sweep(self.clock.now());
        self.claims.sweep(self.clock.now());
    }

    /// All that it holds, or what has changed since the last call.
    pub(crate) fn save(&self, only_changes: bool) -> impl Iterator<Item = Frame> {
        let counters = self
            .counters
            .save(only_changes)
            .map(|bytes| (COUNTERS, bytes));
        counters.chain(self.claims.save(only_changes).map(|bytes| (CLAIMS, bytes)))
    }

    /// `None` unless the frame came from [`Self::save`].
    pub(crate) fn restore(&self, (kind, bytes): &Frame) -> Option<()> {
        match *kind {
            COUNTERS => self.counters.restore(bytes, self.clock.now()),
            CLAIMS => self.claims.restore(bytes, self.clock.now()),
            _ => None,
        }
    }

    pub fn publish_metrics(&self) {
        let entries = self.counters.entries() + self.claims.entries();
        let evictions = self.counters.evictions() + self.claims.evictions();
        metrics::gauge!("penstock_memory_counters").set(entries as f64);
        metrics::counter!("penstock_memory_evictions_total").absolute(evictions);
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

/// Returns the charge's counter after `act`, which says whether it changed anything. An empty
/// counter is not kept.
fn change(
    section: &mut Section<Counter>,
    charge: &Charge,
    now: Micros,
    mut act: impl FnMut(&mut Counter) -> bool,
) -> Snapshot {
    let Charge { key, terms, .. } = charge;
    let mut apply = |counter: &mut Counter| {
        let changed = act(counter);
        (changed, counter.snapshot(terms, now))
    };
    let mut created = None;
    let (changed, snapshot) = match section.update(*key, &mut apply) {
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
