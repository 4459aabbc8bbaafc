//! The table as a whole: sections so small that growing or sweeping one is never a pause.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::section::{Kept, Room, Section};
use crate::model::clock::Micros;
use crate::store::key::CounterKey;

const MOST_SECTIONS: usize = 256;

/// Keeps neighbouring locks out of each other's cache lines.
#[repr(align(128))]
struct Padded<V>(Mutex<Section<V>>);

pub struct Table<V> {
    sections: Box<[Padded<V>]>,
    room: Arc<Room>,
    /// It is seeded, so that nobody can choose values that crowd one caller's section.
    hasher: foldhash::fast::RandomState,
}

/// The sections of several keys, held together.
pub struct Locked<'a, V> {
    table: &'a Table<V>,
    /// These are in the order of their sections' indices.
    guards: SmallVec<[(usize, MutexGuard<'a, Section<V>>); 4]>,
}

impl<V: Kept> Locked<'_, V> {
    /// `key` must be one of those that were locked.
    pub fn section(&mut self, key: CounterKey) -> &mut Section<V> {
        let wanted = self.table.section_of(key);
        let position = self.guards.partition_point(|(index, _)| *index < wanted);
        &mut self.guards[position].1
    }
}

impl<V: Kept> Table<V> {
    pub fn new(capacity: usize) -> Self {
        // A small table has fewer sections, so that each has enough entries to choose from when it
        // evicts.
        let sections = (capacity / 1024).clamp(1, MOST_SECTIONS);
        // Each expects a little over its share, since keys do not spread quite evenly.
        let expected = (capacity / sections).min(1 << 16) * 17 / 16;
        let room = Arc::new(Room::new(capacity));
        let section = |_| Padded(Mutex::new(Section::new(room.clone(), expected)));
        Self {
            sections: (0..sections).map(section).collect(),
            room,
            hasher: Default::default(),
        }
    }

    fn section_of(&self, key: CounterKey) -> usize {
        let [top_byte, ..] = self.hasher.hash_one(key).to_be_bytes();
        usize::from(top_byte) % self.sections.len()
    }

    pub fn lock(&self, key: CounterKey) -> MutexGuard<'_, Section<V>> {
        self.sections[self.section_of(key)].0.lock()
    }

    /// Locks in a fixed order, so that two threads cannot wait for each other.
    pub fn lock_all(&self, keys: impl Iterator<Item = CounterKey>) -> Locked<'_, V> {
        let mut indices: SmallVec<[usize; 16]> = keys.map(|key| self.section_of(key)).collect();
        indices.sort_unstable();
        indices.dedup();
        let lock = |index: usize| (index, self.sections[index].0.lock());
        Locked {
            table: self,
            guards: indices.into_iter().map(lock).collect(),
        }
    }

    /// Brings these keys' entries into the processor's cache.
    ///
    /// Finding an entry takes three cache misses, each waiting for the last. Those of different keys
    /// overlap, but only if no lock or comparison stands between them. So each step is taken for all
    /// the keys before the next.
    pub fn warm(&self, keys: impl Iterator<Item = CounterKey>)
    where
        V: Copy,
    {
        let lock = |key| Some((key, self.sections[self.section_of(key)].0.try_lock()?));
        let locked: SmallVec<[_; 16]> = keys.filter_map(lock).collect();
        let entries: SmallVec<[_; 16]> = locked
            .iter()
            .filter_map(|(key, section)| section.likely_entry(*key))
            .collect();
        for entry in entries {
            std::hint::black_box(*entry);
        }
    }

    pub fn section_count(&self) -> usize {
        self.sections.len()
    }

    pub fn lock_section(&self, index: usize) -> MutexGuard<'_, Section<V>> {
        self.sections[index].0.lock()
    }

    /// Locks one section after the other.
    pub fn sections(&self) -> impl Iterator<Item = MutexGuard<'_, Section<V>>> {
        self.sections.iter().map(|section| section.0.lock())
    }

    /// Removes them all at once.
    pub fn remove_all(&self, keys: &[CounterKey]) {
        let mut locked = self.lock_all(keys.iter().copied());
        for key in keys {
            locked.section(*key).remove(*key);
        }
    }

    /// Drops the expired entries of a stretch of each section. Repeated calls go round the table.
    pub fn sweep(&self, now: Micros) {
        for mut section in self.sections() {
            section.sweep_step(now);
        }
    }

    /// It takes no lock.
    pub fn is_empty(&self) -> bool {
        self.room.taken.load(Ordering::Relaxed) == 0
    }

    pub fn entries(&self) -> usize {
        self.sections().map(|section| section.len()).sum()
    }

    /// How many live entries were dropped for lack of room.
    pub fn evictions(&self) -> u64 {
        self.sections().map(|section| section.evictions).sum()
    }

    /// The usage that went with those.
    pub fn usage_lost(&self) -> u64 {
        self.sections()
            .map(|section| section.usage_lost)
            .fold(0, u64::saturating_add)
    }
}
