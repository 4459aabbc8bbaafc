//! The records behind one lock of the table, packed tightly, since there may be millions.

use hashbrown::HashTable;
use indexmap::IndexSet;
use prost::Message;

use super::record::{Kind, Record};
use crate::store::DescriptorId;

/// What most decisions need of a record, so that they need not unpack it.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    id: DescriptorId,
    /// Where the record starts among the bytes.
    start: u32,
    /// The index of its plan's name.
    plan: u16,
    /// The billing day, or 0.
    pub resets_on: u8,
    flags: u8,
}

/// The plan and the day here are not all: the record sets a count, or has a fact that ends.
const NEEDS_UNPACKING: u8 = 1;
const HAS_ACCESS: u8 = 2;
/// Redis may lack some of it.
const IS_IN_DOUBT: u8 = 4;
const NO_PLAN: u16 = u16::MAX;

impl Slot {
    pub(super) fn needs_unpacking(self) -> bool {
        self.flags & NEEDS_UNPACKING != 0
    }

    pub(super) fn has_access(self) -> bool {
        self.flags & HAS_ACCESS != 0
    }

    pub(super) fn is_in_doubt(self) -> bool {
        self.flags & IS_IN_DOUBT != 0
    }
}

#[derive(Default)]
pub(super) struct Section {
    slots: HashTable<Slot>,
    /// The records, each with its length and without its id. A changed one is added at the end.
    bytes: Vec<u8>,
    outdated_bytes: usize,
    plans: IndexSet<Box<str>>,
}

/// Only an operator chooses who has a grant, so the id needs no further hashing. Its first half has
/// chosen the section.
fn hash_of(DescriptorId(id): DescriptorId) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|index| id[8 + index]))
}

impl Section {
    pub(super) fn slot(&self, id: DescriptorId) -> Option<Slot> {
        self.slots.find(hash_of(id), |slot| slot.id == id).copied()
    }

    pub(super) fn slots(&self) -> impl ExactSizeIterator<Item = Slot> {
        self.slots.iter().copied()
    }

    pub(super) fn plan(&self, slot: Slot) -> Option<&str> {
        self.plans.get_index(slot.plan.into()).map(|name| &**name)
    }

    pub(super) fn unpack(&self, slot: Slot) -> Record {
        let packed = &self.bytes[slot.start as usize..];
        let mut record = Record::decode_length_delimited(packed).unwrap_or_default();
        record.caller.hash = slot.id.0.to_vec();
        for index in 1..record.facts.len() {
            record.facts[index].version ^= record.facts[index - 1].version;
        }
        record
    }

    /// About what its records take when they are stored.
    pub(super) fn stored_bytes(&self) -> usize {
        self.bytes.len() - self.outdated_bytes + self.slots.len() * size_of::<Slot>()
    }

    /// Adds a record, or puts it in the place of its caller's.
    pub(super) fn put(&mut self, mut record: Record, is_in_doubt: bool) {
        let mut slot = self.summarize(&record);
        slot.flags |= if is_in_doubt { IS_IN_DOUBT } else { 0 };
        record.caller.hash.clear();
        // Facts that were granted together have one version. This makes its repeats 0, which takes no room.
        for index in (1..record.facts.len()).rev() {
            record.facts[index].version ^= record.facts[index - 1].version;
        }
        let packed = record.encode_length_delimited_to_vec();
        if self.bytes.capacity() - self.bytes.len() < packed.len() {
            // Doubling would leave up to half of the memory unused.
            self.bytes
                .reserve_exact(packed.len() + self.bytes.len() / 8);
        }
        self.bytes.extend(packed);

        let Some(known) = self
            .slots
            .find_mut(hash_of(slot.id), |known| known.id == slot.id)
        else {
            self.slots
                .insert_unique(hash_of(slot.id), slot, |slot| hash_of(slot.id));
            return;
        };
        let old_start = std::mem::replace(known, slot).start as usize;
        let old_length = prost::decode_length_delimiter(&self.bytes[old_start..]).unwrap_or(0);
        self.outdated_bytes += prost::length_delimiter_len(old_length) + old_length;
        if self.outdated_bytes > self.bytes.len() / 4 {
            *self = self.only(|_| true);
        }
    }

    fn summarize(&mut self, record: &Record) -> Slot {
        let mut slot = Slot {
            id: record.caller.id(),
            start: self.bytes.len().try_into().unwrap_or(u32::MAX),
            plan: NO_PLAN,
            resets_on: 0,
            flags: 0,
        };
        for fact in record.facts.iter().filter(|fact| !fact.is_revocation) {
            match fact.kind() {
                Kind::Everything | Kind::Label => {}
                Kind::Block | Kind::Allow => slot.flags |= HAS_ACCESS,
                Kind::ResetsOn if fact.until == 0 => {
                    slot.resets_on = fact.number.try_into().unwrap_or(0)
                }
                Kind::Plan if fact.until == 0 && self.plans.len() < NO_PLAN.into() => {
                    let (index, _) = self.plans.insert_full(fact.text.as_str().into());
                    slot.plan = index.try_into().unwrap_or(NO_PLAN);
                }
                Kind::Plan | Kind::ResetsOn | Kind::Set => slot.flags |= NEEDS_UNPACKING,
            }
        }
        slot
    }

    /// A section with these of its records, and no outdated bytes.
    pub(super) fn only(&self, mut keeps: impl FnMut(&Record) -> bool) -> Self {
        let mut kept = Self::default();
        for slot in self.slots() {
            let record = self.unpack(slot);
            if keeps(&record) {
                kept.put(record, slot.is_in_doubt());
            }
        }
        kept
    }

    pub(super) fn doubt_all(&mut self) {
        for slot in &mut self.slots {
            slot.flags |= IS_IN_DOUBT;
        }
    }

    pub(super) fn stop_doubting(&mut self, id: DescriptorId) {
        if let Some(slot) = self.slots.find_mut(hash_of(id), |slot| slot.id == id) {
            slot.flags &= !IS_IN_DOUBT;
        }
    }
}
