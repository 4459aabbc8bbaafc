//! What a tab cannot add up: claims, their receipts, and how a caller has fared with a ban.
//!
//! Each is a charge that does no harm when it is repeated. So it is simply sent until Redis confirms
//! it, and a connection that breaks loses nothing.

use std::collections::VecDeque;

use foldhash::HashSet;

use crate::algorithm::Action;
use crate::store::charge::Charge;
use crate::store::key::ClaimId;

/// Past so many for one counter, the oldest are lost.
const MOST_ERRANDS: usize = 100_000;

/// A claim, and whether the errand settles it.
type Name = (ClaimId, bool);

/// One counter's errands. They reach Redis in order, since a claim must come before its receipt.
#[derive(Default)]
pub(super) struct Errands {
    queue: VecDeque<Charge>,
    names: HashSet<Name>,
    /// What they all add to the counter, less what they take out.
    net_units: i128,
    pub are_on_their_way: bool,
}

impl Errands {
    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub(super) fn has(&self, errand: &Charge) -> bool {
        name_of(errand).is_some_and(|name| self.names.contains(&name))
    }

    /// Returns the cost of the errand that was dropped to make room, or 0.
    pub(super) fn push(&mut self, errand: Charge) -> u64 {
        if self.has(&errand) {
            return 0;
        }
        self.names.extend(name_of(&errand));
        self.net_units += net_units_of(&errand);
        self.queue.push_back(errand);
        if self.queue.len() <= MOST_ERRANDS {
            return 0;
        }
        self.pop().map_or(0, |lost| lost.terms.cost)
    }

    fn pop(&mut self) -> Option<Charge> {
        let errand = self.queue.pop_front()?;
        if let Some(name) = name_of(&errand) {
            self.names.remove(&name);
        }
        self.net_units -= net_units_of(&errand);
        Some(errand)
    }

    /// Adds the first errands to a settlement, unless some are on their way already.
    pub(super) fn send(&mut self, at_most: usize, settlement: &mut Vec<Charge>) {
        if !self.are_on_their_way && !self.is_empty() {
            self.are_on_their_way = true;
            settlement.extend(self.queue.iter().take(at_most).cloned());
        }
    }

    /// Redis has carried these out.
    pub(super) fn confirm(&mut self, sent: &[Charge]) {
        for done in sent {
            let is_first = |first: &Charge| first.claim == done.claim && first.terms == done.terms;
            if self.queue.front().is_some_and(is_first) {
                self.pop();
            }
        }
    }

    pub(super) fn last(&self) -> Option<&Charge> {
        self.queue.back()
    }

    /// How much more the counter will hold once they are all done.
    pub(super) fn usage(&self) -> u64 {
        u64::try_from(self.net_units.max(0)).unwrap_or(u64::MAX)
    }

    pub(super) fn heap_bytes(&self) -> usize {
        size_of::<Self>() + self.queue.len() * (size_of::<Charge>() + size_of::<Name>())
    }
}

fn name_of(errand: &Charge) -> Option<Name> {
    let settles = matches!(errand.terms.action, Action::Settle { .. });
    Some((errand.claim?, settles))
}

fn net_units_of(Charge { terms, .. }: &Charge) -> i128 {
    match terms.action {
        Action::Settle { estimate, .. } => i128::from(terms.cost) - i128::from(estimate),
        _ => terms.cost.into(),
    }
}
