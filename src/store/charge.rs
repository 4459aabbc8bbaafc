//! What a store is asked: one charge for each limit that a request matched.

use smallvec::SmallVec;

use super::key::CounterKey;
use crate::algorithm::{Terms, Vote};
use crate::model::Role;

/// What one request asks of one counter.
#[derive(Clone, Debug)]
pub struct Charge {
    pub key: CounterKey,
    pub terms: Terms,
    /// The index of its descriptor in the request. The charges of one descriptor stand together,
    /// and have the same role.
    pub descriptor: usize,
    pub role: Role,
}

pub type Charges = Vec<Charge>;

impl Charge {
    pub(crate) fn vote(&self, fits: bool) -> Vote {
        Vote {
            descriptor: self.descriptor,
            role: self.role,
            fits,
        }
    }

    /// This charge, for a store that sees only a part of its request.
    ///
    /// That store cannot know whether every quota is exhausted, so it must not refuse for one.
    pub(crate) fn in_part(&self) -> Self {
        let role = match self.role {
            Role::Quota => Role::Shadow,
            other => other,
        };
        Self {
            role,
            ..self.clone()
        }
    }

    /// Tells each charge how much the earlier ones of its request ask of the same counter.
    pub fn line_up(charges: &mut [Self]) {
        let mut by_counter: SmallVec<[usize; 16]> = (0..charges.len()).collect();
        by_counter.sort_unstable_by_key(|&index| (charges[index].key, index));
        for pair in by_counter.windows(2) {
            let earlier = &charges[pair[0]];
            if earlier.key != charges[pair[1]].key {
                continue;
            }
            let asked = if earlier.terms.needs_room() {
                earlier.terms.cost
            } else {
                0
            };
            let ahead = earlier.terms.ahead + asked;
            charges[pair[1]].terms.ahead = ahead.min(Terms::MAX_COST);
        }
    }
}
