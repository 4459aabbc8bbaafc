//! A bounded map from counter keys, in shards so small that growing or sweeping one is never a pause.

mod dense_map;

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use self::dense_map::DenseMap;
use super::CounterKey;
use crate::model::clock::{Micros, whole_seconds};

const SHARDS: usize = 256;
/// How many entries are compared to choose one to evict.
const EVICTION_SAMPLE: usize = 16;
/// How many entries a sweep looks at while it holds a lock.
const SWEEP_STEP: usize = 512;

/// A value in a [`Table`].
pub trait Kept {
    /// How many places it takes.
    fn size(&self) -> usize {
        1
    }
}

struct Entry<V> {
    value: V,
    /// In seconds since the epoch, which keeps the entry small.
    expires: u32,
    /// The entry with the least goes first when the table is full.
    worth: f32,
}

impl<V> Entry<V> {
    fn has_expired(&self, now: Micros) -> bool {
        u64::from(self.expires) * crate::model::clock::SECOND <= now
    }
}

/// Shared by all shards, since large values fill some long before the others.
struct Space {
    places: usize,
    taken: AtomicUsize,
}

impl Space {
    fn resize(&self, before: usize, after: usize) {
        if before != after {
            self.taken
                .fetch_add(after.wrapping_sub(before), Ordering::Relaxed);
        }
    }
}

pub(crate) struct Shard<V> {
    entries: DenseMap<Entry<V>>,
    space: Arc<Space>,
    evictions: u64,
    sweep_cursor: usize,
}

impl<V: Kept> Shard<V> {
    /// An entry that has expired is still found until it is swept.
    pub(crate) fn get(&self, key: CounterKey) -> Option<&V> {
        self.entries.get(key).map(|entry| &entry.value)
    }

    /// Changes the value, if there is one, leaving its expiry as it is.
    pub(crate) fn update<T>(
        &mut self,
        key: CounterKey,
        change: impl FnOnce(&mut V) -> T,
    ) -> Option<T> {
        let value = &mut self.entries.get_mut(key)?.value;
        let before = value.size();
        let result = change(value);
        self.space.resize(before, value.size());
        Some(result)
    }

    pub(crate) fn insert(
        &mut self,
        key: CounterKey,
        value: V,
        now: Micros,
        lasts: Micros,
        worth: f32,
    ) {
        let size = value.size();
        let replaced = self.entries.insert(
            key,
            Entry {
                value,
                expires: expiry(now, lasts),
                worth,
            },
        );
        self.space
            .resize(replaced.map_or(0, |replaced| replaced.value.size()), size);
        self.make_room(key, now);
    }

    /// Sets how long an entry lasts from now, and its worth.
    pub(crate) fn renew(&mut self, key: CounterKey, now: Micros, lasts: Micros, worth: f32) {
        if let Some(entry) = self.entries.get_mut(key) {
            (entry.expires, entry.worth) = (expiry(now, lasts), worth);
        }
        self.make_room(key, now);
    }

    pub(crate) fn worth_mut(&mut self, key: CounterKey) -> Option<&mut f32> {
        self.entries.get_mut(key).map(|entry| &mut entry.worth)
    }

    pub(crate) fn remove(&mut self, key: CounterKey) {
        if let Some(index) = self.entries.index_of(key) {
            self.remove_at(index);
        }
    }

    fn remove_at(&mut self, index: usize) {
        self.space
            .resize(self.entries.remove_at(index).value.size(), 0);
    }

    /// Never evicts `kept`: a caller who could not get in would never be limited.
    fn make_room(&mut self, kept: CounterKey, now: Micros) {
        while self.space.taken.load(Ordering::Relaxed) > self.space.places {
            let length = self.entries.as_slice().len();
            let sample = (0..EVICTION_SAMPLE.min(length)).map(|index| {
                if length > EVICTION_SAMPLE {
                    fastrand::usize(..length)
                } else {
                    index
                }
            });
            let rank = |index: usize| {
                let (key, entry) = self.entries.as_slice().get(index)?;
                (*key != kept).then_some((
                    index,
                    if entry.has_expired(now) {
                        -1.0
                    } else {
                        entry.worth
                    },
                ))
            };
            let Some((index, worth)) = sample
                .filter_map(rank)
                .min_by(|left, right| left.1.total_cmp(&right.1))
            else {
                return;
            };
            self.evictions += u64::from(worth >= 0.0);
            self.remove_at(index);
        }
    }

    fn sweep_step(&mut self, now: Micros) {
        for _ in 0..SWEEP_STEP {
            match self.entries.as_slice().get(self.sweep_cursor) {
                Some((_, entry)) if entry.has_expired(now) => self.remove_at(self.sweep_cursor),
                Some(_) => self.sweep_cursor += 1,
                None => {
                    self.sweep_cursor = 0;
                    self.entries.shrink();
                    return;
                }
            }
        }
    }
}

fn expiry(now: Micros, lasts: Micros) -> u32 {
    u32::try_from(whole_seconds(now.saturating_add(lasts))).unwrap_or(u32::MAX)
}

/// Keeps neighbouring locks out of each other's cache lines.
#[repr(align(128))]
struct Padded<V>(Mutex<Shard<V>>);

pub struct Table<V> {
    shards: Box<[Padded<V>]>,
    /// Seeded, so that nobody can choose values that crowd one caller's shard.
    hasher: foldhash::fast::RandomState,
}

impl<V> Table<V> {
    fn shard_of(&self, key: CounterKey) -> usize {
        usize::from(self.hasher.hash_one(key).to_be_bytes()[0]) % self.shards.len()
    }
}

/// The shards of several keys, held together.
pub(crate) struct Locked<'a, V> {
    table: &'a Table<V>,
    guards: SmallVec<[(usize, MutexGuard<'a, Shard<V>>); 4]>,
}

impl<V> Locked<'_, V> {
    /// `key` is one of those that were locked.
    pub(crate) fn shard(&mut self, key: CounterKey) -> &mut Shard<V> {
        let wanted = self.table.shard_of(key);
        let position = self.guards.partition_point(|(index, _)| *index < wanted);
        &mut self.guards[position].1
    }
}

impl<V: Kept> Table<V> {
    pub fn new(places: usize) -> Self {
        // A small table has fewer shards, so that each has enough entries to choose from when it evicts.
        let shards = (places / 1024).clamp(1, SHARDS);
        let space = Arc::new(Space {
            places,
            taken: AtomicUsize::new(0),
        });
        // A little over its share, since keys do not spread quite evenly.
        let expected = (places / shards).min(1 << 16) * 17 / 16;
        let shard = || Shard {
            entries: DenseMap::new(expected),
            space: space.clone(),
            evictions: 0,
            sweep_cursor: 0,
        };
        Self {
            shards: (0..shards).map(|_| Padded(Mutex::new(shard()))).collect(),
            hasher: Default::default(),
        }
    }

    pub(crate) fn lock(&self, key: CounterKey) -> MutexGuard<'_, Shard<V>> {
        self.shards[self.shard_of(key)].0.lock()
    }

    /// Locks in a fixed order, so two callers cannot wait for each other.
    pub(crate) fn lock_all(&self, keys: impl Iterator<Item = CounterKey>) -> Locked<'_, V> {
        let mut indices: SmallVec<[usize; 16]> = keys.map(|key| self.shard_of(key)).collect();
        indices.sort_unstable();
        indices.dedup();
        let guards = indices
            .into_iter()
            .map(|index| (index, self.shards[index].0.lock()))
            .collect();
        Locked {
            table: self,
            guards,
        }
    }

    /// Drops expired entries from a bounded stretch of each shard; repeated calls go round the whole table.
    pub fn sweep(&self, now: Micros) {
        self.shards
            .iter()
            .for_each(|shard| shard.0.lock().sweep_step(now));
    }

    pub fn entries(&self) -> usize {
        self.shards
            .iter()
            .map(|shard| shard.0.lock().entries.as_slice().len())
            .sum()
    }

    /// How many live entries were dropped for lack of room.
    pub fn evictions(&self) -> u64 {
        self.shards
            .iter()
            .map(|shard| shard.0.lock().evictions)
            .sum()
    }
}
