//! A table's entries as the state file has them.

use prost::Message;

use super::section::{Keep, Kept, Section};
use super::whole::Table;
use crate::model::clock::Micros;
use crate::store::key::{CounterKey, RuleId};

/// A value that can outlive the process.
pub trait Saved: Kept + Sized {
    fn to_numbers(&self) -> Vec<u64>;
    fn from_numbers(numbers: &[u64]) -> Option<Self>;
}

#[derive(Message)]
struct Entries {
    #[prost(message, repeated, tag = 1)]
    list: Vec<SavedEntry>,
}

#[derive(Message)]
struct SavedEntry {
    #[prost(bytes, tag = 1)]
    key: Vec<u8>,
    /// There are none if the entry has been removed.
    #[prost(uint64, repeated, tag = 2)]
    numbers: Vec<u64>,
    #[prost(uint64, tag = 3)]
    expires: Micros,
    #[prost(uint32, tag = 4)]
    worth: u32,
    #[prost(uint32, tag = 5)]
    rule: u32,
}

impl<V: Saved> Table<V> {
    /// Each section's entries in turn: all of them, or those that have changed since the last call.
    pub fn save(&self, only_changes: bool) -> impl Iterator<Item = Vec<u8>> {
        let of_section = move |index| {
            let mut section = self.lock_section(index);
            let changed = section.take_changes();
            let keys = if only_changes {
                changed
            } else {
                section.keys().collect()
            };
            let list = keys.into_iter().map(|key| save(&section, key)).collect();
            drop(section);
            Entries { list }.encode_to_vec()
        };
        (0..self.section_count())
            .map(of_section)
            .filter(|bytes| !bytes.is_empty())
    }

    /// Takes in one item of [`Self::save`]. `None` if it is not one.
    pub fn restore(&self, bytes: &[u8], now: Micros) -> Option<()> {
        for entry in Entries::decode(bytes).ok()?.list {
            let key = CounterKey(entry.key.try_into().ok()?);
            if entry.expires <= now {
                self.lock(key).remove(key);
                continue;
            }
            let keep = Keep {
                lasts: entry.expires - now,
                worth: entry.worth.try_into().ok()?,
                rule: RuleId(entry.rule.try_into().ok()?),
            };
            self.lock(key)
                .insert(key, V::from_numbers(&entry.numbers)?, keep, now);
        }
        Some(())
    }
}

fn save<V: Saved>(section: &Section<V>, key: CounterKey) -> SavedEntry {
    let mut saved = SavedEntry {
        key: key.0.to_vec(),
        ..SavedEntry::default()
    };
    if let Some((value, keep)) = section.get_with_keep(key) {
        saved.numbers = value.to_numbers();
        saved.expires = keep.lasts;
        saved.worth = keep.worth.into();
        saved.rule = keep.rule.0.into();
    }
    saved
}
