//! A counter's identity: a hash of its domain, entries, algorithm and period.
//!
//! This is part of the format stored in Redis. Values are hashed because they are often
//! credentials.

use std::num::NonZeroU64;

use smallvec::SmallVec;

use crate::algorithm::{Algorithm, Limit};

const USUAL_DESCRIPTOR_BYTES: usize = 128;

/// Collects a descriptor's identity. Every field carries its length, so no two descriptors read
/// alike.
pub struct DescriptorHasher(Vec<u8>);

impl DescriptorHasher {
    pub fn new(domain: &[u8]) -> Self {
        let mut hasher = Self(Vec::with_capacity(USUAL_DESCRIPTOR_BYTES));
        hasher.field(b'd', domain);
        hasher
    }

    /// An entry counted by its own value.
    pub fn value(&mut self, key: &[u8], value: &[u8]) {
        self.field(b'k', key);
        self.field(b'v', value);
    }

    /// An entry counted by the network that its address lies in.
    pub fn network(&mut self, key: &[u8], network: &[u8]) {
        self.field(b'k', key);
        self.field(b'n', network);
    }

    /// An entry that shares a counter with every value that matches the pattern.
    pub(crate) fn shared(&mut self, key: &[u8], pattern: &[u8]) {
        self.field(b'k', key);
        self.field(b's', pattern);
    }

    fn field(&mut self, kind: u8, bytes: &[u8]) {
        self.0.push(kind);
        self.0
            .extend_from_slice(&u32::try_from(bytes.len()).unwrap_or(u32::MAX).to_le_bytes());
        self.0.extend_from_slice(bytes);
    }

    pub fn finish(&self) -> DescriptorId {
        DescriptorId(hash(&self.0))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct DescriptorId(pub [u8; 16]);

impl DescriptorId {
    /// The first half of it.
    pub(crate) fn number(self) -> u64 {
        u64::from_be_bytes(std::array::from_fn(|index| self.0[index]))
    }

    /// Mixing two hashes is as strong as hashing again, and the limit's is worked out when the
    /// policy loads.
    pub fn counter(self, limit: LimitId) -> CounterKey {
        CounterKey(std::array::from_fn(|index| self.0[index] ^ limit.0[index]))
    }
}

/// The hash of an algorithm and a period. Its first two bytes are zero, so a descriptor's counters
/// all start alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LimitId([u8; 16]);

impl LimitId {
    pub fn of(limit: &Limit) -> Self {
        Self::with_suffix(limit, b"")
    }

    /// For a limit that is tried beside the enforced ones, and must not share their counter.
    pub(crate) fn of_shadow(limit: &Limit) -> Self {
        Self::with_suffix(limit, b"shadow")
    }

    fn with_suffix(limit: &Limit, suffix: &[u8]) -> Self {
        // The requests in flight stay counted when `hold_for` changes.
        let has_period = limit.algorithm != Algorithm::Concurrent;
        let period = if has_period { limit.period.micros() } else { 0 };
        let mut encoded = SmallVec::<[u8; 16]>::from_slice(&[limit.algorithm as u8]);
        encoded.extend_from_slice(&period.to_le_bytes());
        encoded.extend_from_slice(suffix);
        let mut id = hash(&encoded);
        id[..2].fill(0);
        Self(id)
    }
}

/// Tells one claim from all others on its counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ClaimId(pub NonZeroU64);

impl ClaimId {
    pub fn random() -> Self {
        Self::of(fastrand::u64(..))
    }

    pub(crate) fn of(number: u64) -> Self {
        Self(NonZeroU64::MIN.saturating_add(number))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct CounterKey(pub [u8; 16]);

impl CounterKey {
    /// Which of `groups` the counter belongs to; the same for all counters of one descriptor.
    pub fn group(self, groups: usize) -> usize {
        usize::from(u16::from_le_bytes([self.0[0], self.0[1]])) % groups
    }

    /// Undoes [`DescriptorId::counter`].
    pub(crate) fn caller(self, limit: LimitId) -> DescriptorId {
        DescriptorId(DescriptorId(self.0).counter(limit).0)
    }

    /// The key of this counter's ban. It is also the way back from there.
    pub fn ban(mut self) -> Self {
        self.0[15] ^= 1;
        self
    }

    /// The key of a claim on this counter. It is in the same group.
    pub fn claim(mut self, ClaimId(id): ClaimId) -> Self {
        for (byte, mask) in self.0[2..].iter_mut().zip(id.get().to_le_bytes()) {
            *byte ^= mask;
        }
        self
    }
}

fn hash(bytes: &[u8]) -> [u8; 16] {
    let digest = blake3::hash(bytes);
    std::array::from_fn(|index| digest.as_bytes()[index])
}

/// Tells rules apart where they compete for memory. Now and then two share one, and count as one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RuleId(pub(crate) u16);

impl RuleId {
    /// Every [`Self::index`] is below this.
    pub const COUNT: usize = 4096;

    pub fn of(domain: &str, label: &str) -> Self {
        let mut hasher = DescriptorHasher::new(domain.as_bytes());
        hasher.field(b'r', label.as_bytes());
        let DescriptorId([low, high, ..]) = hasher.finish();
        Self(u16::from_le_bytes([low, high]))
    }

    pub fn index(self) -> usize {
        usize::from(self.0) % Self::COUNT
    }
}
