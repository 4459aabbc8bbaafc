//! The names of counters in Redis: `<prefix><format version>{<hash tag>}<16 bytes of hash>`.

use smallvec::SmallVec;

use crate::store::CounterKey;

/// Changes whenever a key's name or value does.
const FORMAT_VERSION: &str = "1";
pub(super) const MAX_TAGS: usize = 256;
const SLOTS: usize = 16_384;
/// Replicas must find each other even if they differ in their number of tags.
const SHARED_TAG: &str = "all";

pub(super) struct Keyspace {
    prefix: String,
    tags: Vec<Tag>,
}

struct Tag {
    /// All of a name but the hash.
    head: Vec<u8>,
    slot: u16,
}

impl Keyspace {
    /// Divides Cluster's slots into `tags` equal ranges, and gives each range the two-character tag
    /// whose slot is nearest its middle.
    pub(super) fn new(prefix: &str, tags: usize) -> Self {
        let characters = || ('0'..='9').chain('A'..='Z').chain('a'..='z');
        let candidates: Vec<(u16, String)> = characters()
            .flat_map(|first| characters().map(move |second| format!("{first}{second}")))
            .map(|text| (slot_of(&text), text))
            .collect();
        let nearest = |index: usize| {
            let middle = (2 * index + 1) * SLOTS / (2 * tags);
            let distance = |(slot, _): &&(u16, String)| usize::from(*slot).abs_diff(middle);
            let (slot, text) = candidates.iter().min_by_key(distance)?;
            let head = format!("{prefix}{FORMAT_VERSION}{{{text}}}").into_bytes();
            Some(Tag { head, slot: *slot })
        };
        Self {
            prefix: prefix.to_owned(),
            tags: (0..tags).filter_map(nearest).collect(),
        }
    }

    pub(super) fn tag_count(&self) -> usize {
        self.tags.len()
    }

    pub(crate) fn tag(&self, key: CounterKey) -> usize {
        key.group(self.tags.len())
    }

    /// The name of a key that all replicas share.
    pub(super) fn shared(&self, ending: &str) -> String {
        format!("{}{FORMAT_VERSION}{{{SHARED_TAG}}}{ending}", self.prefix)
    }

    /// The number of those keys' tag, which is the last.
    pub(super) fn shared_tag(&self) -> usize {
        self.tags.len()
    }

    /// A new name that no counter has. The tags repeat after the last.
    pub(super) fn probe(&self, tag: usize) -> Vec<u8> {
        let head = &self.tags[tag % self.tags.len()].head;
        [head, &fastrand::u128(..).to_le_bytes()[..], b"probe"].concat()
    }

    /// The slot of each tag, and then that of the shared keys.
    pub(crate) fn slots(&self) -> impl Iterator<Item = u16> {
        self.tags
            .iter()
            .map(|tag| tag.slot)
            .chain([slot_of(SHARED_TAG)])
    }

    pub(super) fn name(&self, key: CounterKey) -> SmallVec<[u8; 64]> {
        let mut name = SmallVec::from_slice(&self.tags[self.tag(key)].head);
        name.extend_from_slice(&key.0);
        name
    }
}

/// The slot that Redis Cluster gives to keys with this hash tag.
fn slot_of(tag: &str) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(tag.as_bytes()) & 0x3fff
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_tag_lies_in_its_own_range_of_slots() {
        for tags in [1, 3, 64, 100, MAX_TAGS] {
            let ranges: Vec<usize> = Keyspace::new("", tags)
                .slots()
                .take(tags)
                .map(|slot| usize::from(slot) * tags / SLOTS)
                .collect();
            assert_eq!(ranges, (0..tags).collect::<Vec<_>>());
        }
    }
}
