//! The part of a table that lies behind one lock: its entries, their expiry and their eviction.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};

use foldhash::HashSet;
use smallvec::SmallVec;

use super::dense_map::DenseMap;
use crate::algorithm::{Limit, Snapshot};
use crate::model::clock::{Micros, SECOND, whole_seconds};
use crate::store::key::{CounterKey, RuleId};

/// How many entries are compared to choose one to evict.
const EVICTION_SAMPLE: usize = 16;
/// How many entries a sweep looks at while it holds the lock.
const SWEEP_STEP: usize = 512;
/// An entry is worth its share of its capacity, in thousandths, up to twice the capacity.
const WORTH_OF_CAPACITY: u16 = 1_000;
/// This is above any share, so a caller who is being refused outlasts the rule's other callers.
const WORTH_OF_REFUSED: u16 = 4 * WORTH_OF_CAPACITY;

/// A value in a table.
pub trait Kept {
    /// How many entries it counts for.
    fn size(&self) -> usize {
        1
    }

    /// The units of usage that would be lost for good if it were evicted.
    fn usage_at_stake(&self) -> u64 {
        0
    }
}

/// How long an entry is kept, and what speaks for it when the table is full.
#[derive(Clone, Copy)]
pub struct Keep {
    pub lasts: Micros,
    pub(super) worth: u16,
    pub(super) rule: RuleId,
}

impl Keep {
    pub fn new(lasts: Micros, units: u64, limit: &Limit, rule: RuleId) -> Self {
        let worth = units.saturating_mul(WORTH_OF_CAPACITY.into()) / limit.capacity.max(1);
        let worth = u16::try_from(worth)
            .unwrap_or(u16::MAX)
            .min(2 * WORTH_OF_CAPACITY);
        Self { lasts, worth, rule }
    }

    /// For a counter that stands like this at `now`.
    pub fn until_empty(counter: Snapshot, limit: &Limit, now: Micros, rule: RuleId) -> Self {
        Self::new(
            counter.lasts(limit, now),
            counter.held(limit, now),
            limit,
            rule,
        )
    }
}

#[derive(Clone, Copy)]
pub(super) struct Entry<V> {
    value: V,
    /// It is in seconds since the epoch, which keeps the entry small.
    expires: u32,
    worth: u16,
    rule: RuleId,
}

impl<V> Entry<V> {
    fn has_expired(&self, now: Micros) -> bool {
        u64::from(self.expires) * SECOND <= now
    }
}

/// All sections of a table share its room, since large values fill some long before the others.
pub(super) struct Room {
    capacity: usize,
    pub taken: AtomicUsize,
    entries_by_rule: Box<[AtomicU32]>,
}

impl Room {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            capacity,
            taken: AtomicUsize::new(0),
            entries_by_rule: (0..RuleId::COUNT).map(|_| AtomicU32::new(0)).collect(),
        }
    }

    fn resize(&self, before: usize, after: usize) {
        if before != after {
            // Adding wraps round, and so subtracts too.
            self.taken
                .fetch_add(after.wrapping_sub(before), Ordering::Relaxed);
        }
    }

    fn entries_of(&self, rule: RuleId) -> &AtomicU32 {
        &self.entries_by_rule[rule.index()]
    }
}

pub struct Section<V> {
    entries: DenseMap<Entry<V>>,
    room: Arc<Room>,
    sweep_cursor: usize,
    /// The keys that have changed since they were last saved. `None` if nobody saves them.
    changes: Option<HashSet<CounterKey>>,
    /// How many live entries were dropped for lack of room.
    pub(super) evictions: u64,
    pub(super) usage_lost: u64,
}

impl<V: Kept> Section<V> {
    pub(super) fn new(room: Arc<Room>, expected_entries: usize) -> Self {
        Self {
            entries: DenseMap::new(expected_entries),
            room,
            sweep_cursor: 0,
            changes: None,
            evictions: 0,
            usage_lost: 0,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.entries.as_slice().len()
    }

    /// An entry that has expired is still found until it is swept.
    pub fn get(&self, key: CounterKey) -> Option<&V> {
        self.entries.get(key).map(|entry| &entry.value)
    }

    /// The key's entry or, now and then, another. It is found without being read.
    pub(super) fn likely_entry(&self, key: CounterKey) -> Option<&(CounterKey, Entry<V>)> {
        self.entries.likely_entry(key)
    }

    /// Here the entry lasts from the epoch.
    pub(super) fn get_with_keep(&self, key: CounterKey) -> Option<(&V, Keep)> {
        let Entry {
            value,
            expires,
            worth,
            rule,
        } = self.entries.get(key)?;
        let lasts = u64::from(*expires) * SECOND;
        Some((
            value,
            Keep {
                lasts,
                worth: *worth,
                rule: *rule,
            },
        ))
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = CounterKey> {
        self.entries.as_slice().iter().map(|(key, _)| *key)
    }

    /// The first call returns nothing, and starts noting the changes.
    pub(super) fn take_changes(&mut self) -> Vec<CounterKey> {
        let changes = self.changes.replace(HashSet::default());
        changes.into_iter().flatten().collect()
    }

    fn note_change(&mut self, key: CounterKey) {
        if let Some(changes) = &mut self.changes {
            changes.insert(key);
        }
    }

    /// Changes the value, if there is one, and leaves its expiry as it is.
    pub fn update<T>(&mut self, key: CounterKey, change: impl FnOnce(&mut V) -> T) -> Option<T> {
        let value = &mut self.entries.get_mut(key)?.value;
        let before = value.size();
        let result = change(value);
        self.room.resize(before, value.size());
        Some(result)
    }

    /// Visits every value. The visitor must not change a value's size.
    pub fn for_each(&mut self, mut visit: impl FnMut(CounterKey, &mut V)) {
        for (key, entry) in self.entries.iter_mut() {
            visit(key, &mut entry.value);
        }
    }

    pub fn insert(&mut self, key: CounterKey, value: V, keep: Keep, now: Micros) {
        let size = value.size();
        let entry = Entry {
            value,
            expires: expiry(now, keep.lasts),
            worth: keep.worth,
            rule: keep.rule,
        };
        let replaced = self.entries.insert(key, entry);
        self.room
            .resize(replaced.as_ref().map_or(0, |old| old.value.size()), size);
        let old_rule = replaced.map(|old| old.rule);
        if old_rule != Some(keep.rule) {
            self.room
                .entries_of(keep.rule)
                .fetch_add(1, Ordering::Relaxed);
            if let Some(old_rule) = old_rule {
                self.room
                    .entries_of(old_rule)
                    .fetch_sub(1, Ordering::Relaxed);
            }
        }
        self.note_change(key);
        self.make_room(key, now);
    }

    /// Sets how long an entry lasts from now, and its worth.
    pub fn renew(&mut self, key: CounterKey, keep: Keep, now: Micros) {
        if let Some(entry) = self.entries.get_mut(key) {
            entry.expires = expiry(now, keep.lasts);
            entry.worth = keep.worth;
        }
        self.note_change(key);
        self.make_room(key, now);
    }

    pub fn keep_at_least(&mut self, key: CounterKey, lasts: Micros, now: Micros) {
        if let Some(entry) = self.entries.get_mut(key) {
            entry.expires = entry.expires.max(expiry(now, lasts));
        }
    }

    /// Each refusal makes the entry worth more, until it is next renewed.
    pub fn note_refusal(&mut self, key: CounterKey) {
        if let Some(entry) = self.entries.get_mut(key) {
            entry.worth = entry.worth.max(WORTH_OF_REFUSED).saturating_add(1);
        }
    }

    pub fn remove(&mut self, key: CounterKey) {
        if let Some(index) = self.entries.index_of(key) {
            self.note_change(key);
            self.remove_at(index);
        }
    }

    fn remove_at(&mut self, index: usize) -> Entry<V> {
        let entry = self.entries.remove_at(index);
        self.room.resize(entry.value.size(), 0);
        self.room
            .entries_of(entry.rule)
            .fetch_sub(1, Ordering::Relaxed);
        entry
    }

    /// It never evicts `spared`, since a caller who could not get in would never be limited.
    fn make_room(&mut self, spared: CounterKey, now: Micros) {
        while self.room.taken.load(Ordering::Relaxed) > self.room.capacity {
            let Some(index) = self.choose_victim(spared, now) else {
                return;
            };
            let evicted = self.remove_at(index);
            if !evicted.has_expired(now) {
                self.evictions += 1;
                self.usage_lost = self
                    .usage_lost
                    .saturating_add(evicted.value.usage_at_stake());
            }
        }
    }

    /// Of a sample, an expired entry goes first. Otherwise the rule with the most entries gives
    /// way, so that one rule's flood does not push out another's callers.
    fn choose_victim(&self, spared: CounterKey, now: Micros) -> Option<usize> {
        let entries = self.entries.as_slice();
        let pick = |turn: usize| {
            if entries.len() > EVICTION_SAMPLE {
                fastrand::usize(..entries.len())
            } else {
                turn
            }
        };
        let sample = (0..EVICTION_SAMPLE.min(entries.len())).map(pick);
        let sample: SmallVec<[usize; EVICTION_SAMPLE]> =
            sample.filter(|index| entries[*index].0 != spared).collect();
        // Other threads change the rules' sizes, so one rule is chosen before entries are compared.
        let rules = sample.iter().map(|index| entries[*index].1.rule);
        let largest =
            rules.max_by_key(|rule| self.room.entries_of(*rule).load(Ordering::Relaxed))?;
        sample.into_iter().min_by_key(|index| {
            let (_, entry) = &entries[*index];
            (!entry.has_expired(now), entry.rule != largest, entry.worth)
        })
    }

    pub(super) fn sweep_step(&mut self, now: Micros) {
        for _ in 0..SWEEP_STEP {
            let Some((_, entry)) = self.entries.as_slice().get(self.sweep_cursor) else {
                self.sweep_cursor = 0;
                self.entries.shrink();
                return;
            };
            if entry.has_expired(now) {
                // Another entry moves to this index, so the cursor stays.
                self.remove_at(self.sweep_cursor);
            } else {
                self.sweep_cursor += 1;
            }
        }
    }
}

fn expiry(now: Micros, lasts: Micros) -> u32 {
    u32::try_from(whole_seconds(now.saturating_add(lasts))).unwrap_or(u32::MAX)
}
