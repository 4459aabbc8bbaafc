//! Whether a request is admitted, given which of its charges fit. `lua/conclude.lua` has its twin.

use smallvec::SmallVec;

use crate::model::Role;

/// What one charge says about its request.
#[derive(Clone, Copy)]
pub(crate) struct Vote {
    /// A group has room only if all its charges fit.
    pub group: usize,
    pub role: Role,
    pub fits: bool,
}

pub(crate) struct Admission {
    pub admitted: bool,
    /// The request has quota groups, and none of them has room.
    pub quotas_exhausted: bool,
    /// For each charge, whether all the charges of its group fit.
    group_has_room: SmallVec<[bool; 16]>,
}

impl Admission {
    /// The votes of one group must stand together.
    pub(crate) fn of(votes: impl Iterator<Item = Vote>) -> Self {
        let votes: SmallVec<[Vote; 4]> = votes.collect();
        let mut group_has_room = SmallVec::new();
        let mut enforced_is_full = false;
        let mut has_quota = false;
        let mut some_quota_has_room = false;
        for group in votes.chunk_by(|left, right| left.group == right.group) {
            let has_room = group.iter().all(|vote| vote.fits);
            group_has_room.extend(group.iter().map(|_| has_room));
            match group[0].role {
                Role::Enforced => enforced_is_full |= !has_room,
                Role::Quota => {
                    has_quota = true;
                    some_quota_has_room |= has_room;
                }
                Role::Shadow => {}
            }
        }
        let quotas_exhausted = has_quota && !some_quota_has_room;
        Self {
            admitted: !enforced_is_full && !quotas_exhausted,
            quotas_exhausted,
            group_has_room,
        }
    }

    /// Whether the charge with this index is spent.
    ///
    /// A shadow or quota group without room spends nothing even where its request passes, so
    /// that it counts as it would if it were enforced.
    pub(crate) fn spends(&self, charge: usize) -> bool {
        self.admitted && self.has_room(charge)
    }

    /// Whether the group of the charge with this index has room.
    pub(crate) fn has_room(&self, charge: usize) -> bool {
        self.group_has_room[charge]
    }
}
