//! What a store is asked: one charge for each limit that a request matched.

use std::borrow::Cow;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use smallvec::SmallVec;

use super::key::{ClaimId, CounterKey, RuleId};
use crate::algorithm::{Action, Algorithm, Terms, Vote};
use crate::model::{FailureMode, Role};

/// What one request asks of one counter.
#[derive(Clone, Debug)]
pub struct Charge {
    pub key: CounterKey,
    pub terms: Terms,
    /// A group has room only if all its charges fit. It is usually one descriptor's. The charges of
    /// one group stand together, and have the same role.
    pub group: usize,
    pub role: Role,
    pub rule: RuleId,
    pub on_store_failure: FailureMode,
    /// The claim that it makes or settles. Its terms then say how long that lasts.
    pub claim: Option<ClaimId>,
}

impl Charge {
    /// An enforced charge of the first group.
    pub fn new(key: CounterKey, terms: Terms) -> Self {
        Self {
            key,
            terms,
            group: 0,
            role: Role::Enforced,
            rule: RuleId::default(),
            on_store_failure: FailureMode::default(),
            claim: None,
        }
    }

    /// A ban's charge stands straight after that of the limit whose refusals it counts.
    pub(crate) fn is_ban(&self) -> bool {
        self.terms.limit.algorithm == Algorithm::Ban
    }

    /// The counter that this charge can never be parted from: its own, or the one that it guards.
    pub fn home(&self) -> CounterKey {
        if self.is_ban() {
            self.key.ban()
        } else {
            self.key
        }
    }

    /// Whether doing it twice is the same as doing it once.
    pub(crate) fn can_be_repeated(&self) -> bool {
        self.claim.is_some() || matches!(self.terms.action, Action::Merge(_))
    }

    /// This charge, to be sent with others that have nothing to do with it.
    pub(crate) fn as_settlement(&self) -> Self {
        Self {
            group: 0,
            // A shadow charge refuses nothing, so the others go through.
            role: Role::Shadow,
            ..self.clone()
        }
    }

    pub(crate) fn drop_claim(&mut self) {
        self.claim = None;
        self.terms.claim_lasts = 0;
    }

    pub(crate) fn vote(&self, fits: bool) -> Vote {
        Vote {
            group: self.group,
            role: self.role,
            fits,
        }
    }

    /// This charge, for a store that sees only a part of its request.
    ///
    /// That store cannot know whether every quota is exhausted, so it must not refuse for one.
    fn in_part(&self) -> Self {
        let role = match self.role {
            Role::Quota => Role::Shadow,
            other => other,
        };
        Self {
            role,
            ..self.clone()
        }
    }

    /// Tells each charge how much the earlier ones of its request ask of the same counter. Returns
    /// whether any two share one.
    pub fn line_up(charges: &mut [Self]) -> bool {
        let mut shares_a_counter = false;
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
            shares_a_counter = true;
        }
        shares_a_counter
    }
}

/// Charges that are decided together. A clone shares them, so a store can keep them in its queue.
#[derive(Clone, Debug, Default)]
pub struct Charges(Option<Arc<Shared>>);

#[derive(Debug, Default)]
struct Shared {
    list: Vec<Charge>,
    late: AtomicBool,
    withdrawn: AtomicBool,
}

/// Some of a request's charges.
pub struct Part {
    pub charges: Charges,
    /// For each of them, its index in the whole request.
    pub indices: SmallVec<[usize; 4]>,
}

impl Charges {
    /// Tells a store that their request has been answered without it.
    pub fn mark_late(&self) {
        if let Some(shared) = &self.0 {
            shared.late.store(true, Ordering::Relaxed);
        }
    }

    /// The charges that a store should carry out if it starts on them now.
    ///
    /// Late ones count toward no ban. Their caller never saw the store's refusal, which may be only
    /// for want of a receipt that is late too.
    pub fn as_due_now(&self) -> Cow<'_, Self> {
        let is_late = self
            .0
            .as_ref()
            .is_some_and(|shared| shared.late.load(Ordering::Relaxed));
        let is_strike = |charge: &Charge| charge.terms.action == Action::Strike;
        if !is_late || !self.iter().any(is_strike) {
            return Cow::Borrowed(self);
        }
        let mut charges = self.to_vec();
        for charge in &mut charges {
            if is_strike(charge) {
                charge.terms.action = Action::Spend;
            }
        }
        Cow::Owned(charges.into())
    }

    /// Tells a store that has not started on them that it need not.
    pub fn withdraw(&self) {
        if let Some(shared) = &self.0 {
            shared.withdrawn.store(true, Ordering::Relaxed);
        }
    }

    pub fn are_withdrawn(&self) -> bool {
        self.0
            .as_ref()
            .is_some_and(|shared| shared.withdrawn.load(Ordering::Relaxed))
    }

    /// Makes one part for each value of `part_of`. Within a part, the order is kept.
    pub fn split<P: Ord>(&self, part_of: impl Fn(&Charge) -> P) -> Vec<Part> {
        let mut sorted: SmallVec<[(P, usize); 8]> = self.iter().map(part_of).zip(0..).collect();
        sorted.sort_unstable();
        let part = |members: &[(P, usize)]| {
            let indices: SmallVec<_> = members.iter().map(|(_, index)| *index).collect();
            let charges = indices
                .iter()
                .map(|index: &usize| self[*index].in_part())
                .collect();
            Part { charges, indices }
        };
        sorted
            .chunk_by(|left, right| left.0 == right.0)
            .map(part)
            .collect()
    }
}

impl From<Vec<Charge>> for Charges {
    fn from(list: Vec<Charge>) -> Self {
        Self(Some(Arc::new(Shared {
            list,
            late: AtomicBool::new(false),
            withdrawn: AtomicBool::new(false),
        })))
    }
}

impl FromIterator<Charge> for Charges {
    fn from_iter<I: IntoIterator<Item = Charge>>(charges: I) -> Self {
        Vec::from_iter(charges).into()
    }
}

impl Deref for Charges {
    type Target = [Charge];

    fn deref(&self) -> &[Charge] {
        self.0.as_ref().map_or(&[], |shared| &shared.list)
    }
}
