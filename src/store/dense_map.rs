//! A map whose entries also have places 0, 1, 2…, for sampling and sweeping.
//!
//! Unlike `IndexMap` it stores no hashes, has 4-byte indices, and sets its entries' room aside at once: untouched
//! pages cost nothing, while each doubling leaves a freed block behind. That is a third less memory for each counter.

use std::hash::BuildHasher;

use hashbrown::HashTable;

use super::CounterKey;

pub(super) struct DenseMap<V> {
    entries: Vec<(CounterKey, V)>,
    places: HashTable<u32>,
    hasher: foldhash::fast::RandomState,
    expected: usize,
}

impl<V> DenseMap<V> {
    pub fn new(expected: usize) -> Self {
        Self {
            entries: Vec::new(),
            places: HashTable::new(),
            hasher: Default::default(),
            expected,
        }
    }

    pub fn as_slice(&self) -> &[(CounterKey, V)] {
        &self.entries
    }

    pub fn place_of(&self, key: CounterKey) -> Option<usize> {
        let found = self.places.find(self.hasher.hash_one(key), |place| {
            self.entries[*place as usize].0 == key
        });
        found.map(|place| *place as usize)
    }

    pub fn get(&self, key: CounterKey) -> Option<&V> {
        self.place_of(key).map(|place| &self.entries[place].1)
    }

    pub fn get_mut(&mut self, key: CounterKey) -> Option<&mut V> {
        self.place_of(key).map(|place| &mut self.entries[place].1)
    }

    /// Returns the value that it replaces.
    pub fn insert(&mut self, key: CounterKey, value: V) -> Option<V> {
        if let Some(existing) = self.get_mut(key) {
            return Some(std::mem::replace(existing, value));
        }
        let Self {
            entries,
            places,
            hasher,
            expected,
        } = self;
        entries.reserve_exact(expected.saturating_sub(entries.len()));
        entries.push((key, value));
        let hash_at = |place: &u32| hasher.hash_one(entries[*place as usize].0);
        places.insert_unique(hasher.hash_one(key), narrow(entries.len() - 1), hash_at);
        None
    }

    /// The last entry takes its place.
    pub fn remove_at(&mut self, place: usize) -> V {
        let (key, value) = self.entries.swap_remove(place);
        if let Ok(removed) = self
            .places
            .find_entry(self.hasher.hash_one(key), |found| *found as usize == place)
        {
            removed.remove();
        }
        if let Some((moved, _)) = self.entries.get(place)
            && let Some(last) = self.places.find_mut(self.hasher.hash_one(moved), |found| {
                *found as usize == self.entries.len()
            })
        {
            *last = narrow(place);
        }
        value
    }

    /// Returns memory to the system once most of the entries have gone.
    pub fn shrink(&mut self) {
        if self.entries.len() < self.places.capacity() / 4 && self.places.capacity() > 256 {
            let old = std::mem::replace(self, Self::new(self.expected));
            old.entries
                .into_iter()
                .for_each(|(key, value)| drop(self.insert(key, value)));
        }
    }
}

/// A shard would run out of memory long before it ran out of places.
fn narrow(place: usize) -> u32 {
    u32::try_from(place).unwrap_or(u32::MAX)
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
                    map.place_of(key).map(|place| map.remove_at(place)),
                    model.remove(&key)
                );
            }
            map.shrink();
            assert_eq!(map.as_slice().len(), model.len());
        }
        assert!(map.places.capacity() <= 256);
    }
}
