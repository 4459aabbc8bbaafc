//! A map whose entries also have indices 0, 1, 2…, for sampling and sweeping.
//!
//! Unlike `IndexMap` it stores no hashes, has 4-byte indices, and sets its entries' room aside at
//! once: untouched pages cost nothing, while each doubling leaves a freed block behind. That is a
//! third less memory for each counter.

use std::hash::BuildHasher;

use hashbrown::HashTable;

use crate::store::CounterKey;

pub(super) struct DenseMap<V> {
    entries: Vec<(CounterKey, V)>,
    indices: HashTable<u32>,
    hasher: foldhash::fast::RandomState,
    expected: usize,
}

impl<V> DenseMap<V> {
    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (CounterKey, &mut V)> {
        self.entries.iter_mut().map(|(key, value)| (*key, value))
    }

    pub(super) fn new(expected: usize) -> Self {
        Self {
            entries: Vec::new(),
            indices: HashTable::new(),
            hasher: Default::default(),
            expected,
        }
    }

    pub(super) fn as_slice(&self) -> &[(CounterKey, V)] {
        &self.entries
    }

    pub(crate) fn index_of(&self, key: CounterKey) -> Option<usize> {
        let found = self.indices.find(self.hasher.hash_one(key), |index| {
            self.entries[*index as usize].0 == key
        });
        found.map(|index| *index as usize)
    }

    /// The first entry whose hash looks like this key's.
    pub(super) fn likely_entry(&self, key: CounterKey) -> Option<&(CounterKey, V)> {
        let index = self.indices.iter_hash(self.hasher.hash_one(key)).next()?;
        self.entries.get(*index as usize)
    }

    pub(super) fn get(&self, key: CounterKey) -> Option<&V> {
        self.index_of(key).map(|index| &self.entries[index].1)
    }

    pub(crate) fn get_mut(&mut self, key: CounterKey) -> Option<&mut V> {
        self.index_of(key).map(|index| &mut self.entries[index].1)
    }

    /// Returns the value that it replaces.
    pub(super) fn insert(&mut self, key: CounterKey, value: V) -> Option<V> {
        if let Some(existing) = self.get_mut(key) {
            return Some(std::mem::replace(existing, value));
        }
        let Self {
            entries,
            indices,
            hasher,
            expected,
        } = self;
        entries.reserve_exact(expected.saturating_sub(entries.len()));
        entries.push((key, value));
        let hash_at = |index: &u32| hasher.hash_one(entries[*index as usize].0);
        indices.insert_unique(hasher.hash_one(key), narrow(entries.len() - 1), hash_at);
        None
    }

    /// The last entry moves to its index.
    pub(crate) fn remove_at(&mut self, index: usize) -> V {
        let (key, value) = self.entries.swap_remove(index);
        if let Ok(removed) = self
            .indices
            .find_entry(self.hasher.hash_one(key), |found| *found as usize == index)
        {
            removed.remove();
        }
        if let Some((moved, _)) = self.entries.get(index)
            && let Some(last) = self.indices.find_mut(self.hasher.hash_one(moved), |found| {
                *found as usize == self.entries.len()
            })
        {
            *last = narrow(index);
        }
        value
    }

    /// Returns memory to the system once most of the entries have gone.
    pub(crate) fn shrink(&mut self) {
        if self.entries.len() < self.indices.capacity() / 4 && self.indices.capacity() > 256 {
            let old = std::mem::replace(self, Self::new(self.expected));
            old.entries
                .into_iter()
                .for_each(|(key, value)| drop(self.insert(key, value)));
        }
    }
}

/// A section would run out of memory long before it ran out of indices.
fn narrow(index: usize) -> u32 {
    u32::try_from(index).unwrap_or(u32::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_hash_map_while_it_grows_and_shrinks() {
        let (mut rng, mut map, mut model) = (
            fastrand::Rng::with_seed(1),
            DenseMap::new(100),
            std::collections::HashMap::new(),
        );
        for step in 0..40_000 {
            let (key, insertions) = (
                CounterKey(rng.u128(..2_000).to_le_bytes()),
                if step % 20_000 < 10_000 { 9 } else { 0 },
            );
            if rng.u8(..10) < insertions {
                assert_eq!(map.insert(key, step), model.insert(key, step));
            } else {
                assert_eq!(
                    map.index_of(key).map(|index| map.remove_at(index)),
                    model.remove(&key)
                );
            }
            map.shrink();
            assert_eq!(map.as_slice().len(), model.len());
        }
        assert!(map.indices.capacity() <= 256);
    }
}
