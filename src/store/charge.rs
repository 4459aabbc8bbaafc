//! What a store is asked, what it answers, and how the answers of a request's counters combine.

use smallvec::SmallVec;

use super::CounterKey;
use crate::algorithm::{Snapshot, Terms};
use crate::clock::Micros;

/// What happens to a request when one of its descriptors has no room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It is refused.
    Enforced,
    /// It is refused if no other quota descriptor has room either.
    Quota,
    /// Nothing.
    Shadow,
}

#[derive(Clone, Debug)]
pub struct Charge {
    pub key: CounterKey,
    pub terms: Terms,
    /// Its descriptor's place in the request. Charges of one descriptor stand together and have the same role.
    pub descriptor: usize,
    pub role: Role,
}

pub type Charges = Vec<Charge>;

impl Charge {
    /// This charge in a call that holds only part of its request, and so cannot know whether every quota is exhausted.
    pub fn in_part(&self) -> Self {
        Self {
            role: if self.role == Role::Quota {
                Role::Shadow
            } else {
                self.role
            },
            ..self.clone()
        }
    }

    /// Tells each charge what earlier ones in the request ask of the same counter.
    pub fn line_up(charges: &mut [Self]) {
        let mut order: SmallVec<[usize; 16]> = (0..charges.len()).collect();
        order.sort_unstable_by_key(|&index| (charges[index].key, index));
        for pair in order.windows(2) {
            let Self { key, terms, .. } = &charges[pair[0]];
            if *key == charges[pair[1]].key {
                let ahead = terms.ahead + if terms.needs_room() { terms.cost } else { 0 };
                charges[pair[1]].terms.ahead = ahead.min(Terms::MAX_COST);
            }
        }
    }
}

/// What became of one charge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    pub fits: bool,
    /// It was recorded as admitted.
    pub spent: bool,
    /// The ledger that judged it, afterwards.
    pub snapshot: Snapshot,
    /// The store's time.
    pub now: Micros,
}

/// Room for more would make it large enough to be moved by a call of `memcpy`, many times in each decision.
pub type Readings = SmallVec<[Option<Reading>; 2]>;

/// The verdict on a request, given which of its charges fit.
pub struct Ruling {
    pub admitted: bool,
    /// There are quota descriptors, and none has room.
    pub quotas_exhausted: bool,
    /// For each charge: whether all the charges of its descriptor fit.
    descriptor_fits: SmallVec<[bool; 16]>,
}

impl Ruling {
    pub fn of(charges: &[Charge], fits: impl Fn(usize) -> bool) -> Self {
        let (mut descriptor_fits, mut refused, mut quota_has_room) = (SmallVec::new(), false, None);
        for descriptor in charges.chunk_by(|left, right| left.descriptor == right.descriptor) {
            let first = descriptor_fits.len();
            let all_fit = (first..first + descriptor.len()).all(&fits);
            descriptor_fits.resize(first + descriptor.len(), all_fit);
            match descriptor[0].role {
                Role::Enforced => refused |= !all_fit,
                Role::Quota => *quota_has_room.get_or_insert(false) |= all_fit,
                Role::Shadow => {}
            }
        }
        let quotas_exhausted = quota_has_room == Some(false);
        Self {
            admitted: !refused && !quotas_exhausted,
            quotas_exhausted,
            descriptor_fits,
        }
    }

    /// A descriptor without room counts as refused even where the request passes, as it would if it were enforced.
    pub fn spends(&self, charge: usize) -> bool {
        self.admitted && self.descriptor_fits[charge]
    }
}
