//! What a tab owes Redis, and the charges that settle it.

use super::units::Units;
use super::{Item, Tab};
use crate::algorithm::{Action, Snapshot, Terms};
use crate::model::clock::{Micros, SECOND};
use crate::store::charge::Charge;
use crate::store::key::CounterKey;

/// A refund stops at zero, so it should reach Redis after the usage that it is for. That usage may
/// be on another replica's tab, which gets this long to be settled first.
const REFUNDS_WAIT_FOR: Micros = SECOND;

/// A decision may have to wait in Redis behind these. Each tab may add one more.
const ERRANDS_PER_SETTLEMENT: usize = 256;

impl Tab {
    /// The terms are no longer in flight, whatever became of them.
    pub(in crate::store::fallback) fn land(&mut self, terms: &Terms) {
        if let Some(units) = self.in_flight.of(terms.action) {
            *units = units.saturating_sub(terms.cost);
        }
    }

    /// Redis did not carry out the terms that put this item here, and must be told of it later.
    pub(in crate::store::fallback) fn owe_item(&mut self, terms: &Terms, item: Item, now: Micros) {
        if self.skew.store_time(now) < item.lapses {
            self.owe(
                &Terms {
                    cost: item.units,
                    ..terms.clone()
                },
                now,
            );
        }
    }

    fn owe(&mut self, terms: &Terms, now: Micros) {
        match terms.action {
            Action::Spend => self.owed.add(terms),
            Action::Refund => {
                let cancelled = terms.cost.min(self.owed.usage);
                self.owed.usage -= cancelled;
                self.owe_refund(terms.cost - cancelled, now);
            }
            Action::GiveBack(charged) => self.give_back(terms.cost, charged),
            // These change nothing, or are errands.
            Action::Settle { .. } | Action::Strike | Action::Merge(_) | Action::Realign => {}
            // This was owed before any refund that is owed now, so those cancel it.
            Action::Record(_) => {
                let cancelled = terms.cost.min(self.owed.refund);
                self.owed.refund -= cancelled;
                self.owed.usage = self.owed.usage.saturating_add(terms.cost - cancelled);
            }
        }
    }

    /// Takes back a settlement that did not run. It comes before all that was owed since.
    pub(in crate::store::fallback) fn owe_again(&mut self, settlement: &[Charge], now: Micros) {
        // Its own refund goes last, so that it does not cancel the usage that followed it.
        for Charge { terms, .. } in settlement.iter().rev() {
            if terms.action == Action::Refund {
                self.owe_refund(terms.cost, now);
            } else {
                self.owe(terms, now);
            }
        }
    }

    fn owe_refund(&mut self, units: u64, now: Micros) {
        let store_time = self.skew.store_time(now);
        self.drop_lapsed_refund(store_time);
        if self.owed.refund == 0 {
            self.refund_lapses = self.estimate.refundable_until(&self.limit, store_time);
            self.postpone_refund(now);
        }
        self.owed.refund = self.owed.refund.saturating_add(units);
    }

    pub(super) fn drop_lapsed_refund(&mut self, store_time: Micros) {
        if store_time >= self.refund_lapses {
            self.owed.refund = 0;
        }
    }

    /// Redis charged so many units for a request that was refused, and left the counter `charged`.
    pub(in crate::store::fallback) fn give_back(&mut self, units: u64, charged: Snapshot) {
        self.give_backs.push((units, charged));
    }

    /// Adds the charges that tell Redis all that is due. From now on that is in flight.
    pub(in crate::store::fallback) fn settle_into(
        &mut self,
        key: CounterKey,
        charges: &mut Vec<Charge>,
        now: Micros,
    ) {
        self.drop_lapsed_refund(self.skew.store_time(now));
        let usage = self.still_counting(self.owed.usage, now);
        self.is_being_recorded |= !usage.is_empty();
        let refund = if self.refund_is_due(now) {
            self.owed.refund
        } else {
            0
        };
        self.owed = Units {
            usage: 0,
            refund: self.owed.refund - refund,
        };
        let give_backs = std::mem::take(&mut self.give_backs);

        let give_backs = give_backs
            .into_iter()
            .map(|(units, charged)| (Action::GiveBack(charged), units));
        let usage = usage
            .into_iter()
            .map(|usage| (Action::Record(usage.stamp), usage.units));
        let all = give_backs.chain([(Action::Refund, refund)]).chain(usage);
        for (action, units) in all.filter(|(_, units)| *units > 0) {
            let terms = Terms {
                asked: self.asked,
                ..Terms::new(self.limit.clone(), action, units)
            };
            self.in_flight.add(&terms);
            let charge = Charge {
                rule: self.rule,
                ..Charge::new(key, terms)
            };
            charges.push(charge.as_settlement());
        }
        if let Some(errands) = &mut self.errands {
            let room = ERRANDS_PER_SETTLEMENT.saturating_sub(charges.len());
            errands.send(room.max(1), charges);
            self.is_being_recorded = true;
        }
    }

    pub(in crate::store::fallback) fn owes(&self) -> bool {
        self.owed.any() || !self.give_backs.is_empty() || self.errands.is_some()
    }

    pub(in crate::store::fallback) fn is_settled(&self) -> bool {
        !self.owes() && !self.in_flight.any()
    }

    /// Makes a refund wait its full time again, since no other replica can have settled yet either.
    pub(in crate::store::fallback) fn postpone_refund(&mut self, now: Micros) {
        self.refund_due = now + REFUNDS_WAIT_FOR;
    }

    /// Lets a refund go with the next settlement.
    pub(in crate::store::fallback) fn hasten_refund(&mut self) {
        self.refund_due = 0;
    }

    fn refund_is_due(&self, now: Micros) -> bool {
        self.owed.refund > 0 && (self.replicas == 1 || now >= self.refund_due)
    }

    pub(in crate::store::fallback) fn is_due(&self, now: Micros) -> bool {
        let has_errands = self
            .errands()
            .is_some_and(|errands| !errands.are_on_their_way);
        self.owed.usage > 0 || !self.give_backs.is_empty() || has_errands || self.refund_is_due(now)
    }
}
