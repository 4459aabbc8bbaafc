//! Usage and refunds, added up.

use crate::algorithm::{Action, Terms};

/// Units that go into a counter, and units that come out of it before those go in.
#[derive(Clone, Copy, Default)]
pub(super) struct Units {
    pub usage: u64,
    pub refund: u64,
}

impl Units {
    /// The number that an action counts toward, if any.
    pub(super) fn of(&mut self, action: Action) -> Option<&mut u64> {
        match action {
            Action::Spend | Action::Record(_) => Some(&mut self.usage),
            Action::Refund => Some(&mut self.refund),
            Action::GiveBack(_)
            | Action::Settle { .. }
            | Action::Strike
            | Action::Merge(_)
            | Action::Realign => None,
        }
    }

    pub(super) fn add(&mut self, terms: &Terms) {
        if let Some(units) = self.of(terms.action) {
            *units = units.saturating_add(terms.cost);
        }
    }

    pub(super) fn any(&self) -> bool {
        self.usage > 0 || self.refund > 0
    }
}
