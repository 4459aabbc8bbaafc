//! From the receipts that a call brings to the charges that settle them. There is no I/O here.

use std::ops::Range;

use foldhash::HashSet;
use indexmap::IndexMap;

use super::meters::ReceiptResult;
use super::receipt::{Receipt, ReceiptItem};
use super::request::Request;
use crate::algorithm::{Action, Stamp, Terms};
use crate::model::Role;
use crate::model::clock::Micros;
use crate::store::{Charge, ClaimId, DecidedBy, Reading};

/// No request makes more claims than this, so no call needs to settle more.
const MOST_CLAIMS: usize = Request::MAX_DESCRIPTORS * 16;

#[derive(Default)]
pub(super) struct Settlement {
    pub charges: Vec<Charge>,
    settled: HashSet<ClaimId>,
    /// For each receipt, the indices of its charges, or its result if no store has a say in that.
    receipts: Vec<Result<Range<usize>, ReceiptResult>>,
}

impl Settlement {
    pub(super) fn of(request: &Request, now: Micros) -> Self {
        // Envoy sends a receipt twice, with and without its cost, in case the response had none.
        let mut costs = IndexMap::<&[u8], Option<u64>, foldhash::fast::RandomState>::default();
        for descriptor in &request.descriptors {
            if let Some(text) = descriptor.receipt() {
                let cost = costs.entry(text).or_default();
                *cost = cost.or(descriptor.cost.filter(|_| !descriptor.refund));
            }
        }
        let mut settlement = Self::default();
        for (text, cost) in costs {
            match Receipt::from_text(text) {
                Some(receipt) => settlement.add(&receipt, cost, now),
                None => settlement.receipts.push(Err(ReceiptResult::Damaged)),
            }
        }
        settlement
    }

    /// Frees the receipt's places. With a true `cost`, it also settles its reservations.
    pub(super) fn add(&mut self, receipt: &Receipt, cost: Option<u64>, now: Micros) {
        if self.settled.len() + receipt.items.len() > MOST_CLAIMS {
            self.receipts.push(Err(ReceiptResult::Damaged));
            return;
        }
        let start = self.charges.len();
        let mut lacks_a_cost = false;
        for item in &receipt.items {
            match if item.is_place() { Some(0) } else { cost } {
                Some(cost) => self.add_item(item, cost, now),
                None => lacks_a_cost = true,
            }
        }
        self.receipts.push(if lacks_a_cost {
            Err(ReceiptResult::WithoutCost)
        } else {
            Ok(start..self.charges.len())
        });
    }

    fn add_item(&mut self, item: &ReceiptItem, cost: u64, now: Micros) {
        // Redis forgets in the end that a claim was settled, and would then take it for a new one.
        let is_too_old = item.is_unconfirmed && now >= item.made_at + item.lasts;
        if is_too_old || !self.settled.insert(item.id) {
            return;
        }
        let charge = |action, cost| {
            let terms = Terms {
                asked: true,
                claim_lasts: item.lasts,
                ..Terms::new(item.limit.clone(), action, cost)
            };
            Charge {
                role: Role::Shadow,
                rule: item.rule,
                claim: Some(item.id),
                ..Charge::new(item.counter, terms)
            }
        };
        let made = Stamp::of(&item.limit, item.made_at);
        if item.is_unconfirmed {
            // The replica that made the claim may still be unable to tell Redis.
            self.charges
                .push(charge(Action::Record(made), item.estimate));
        }
        let settle = Action::Settle {
            estimate: item.estimate,
            stamp: Stamp::NOW,
            leaves_a_mark: item.is_unconfirmed,
            is_current: made.is_current(&item.limit, now),
        };
        self.charges.push(charge(settle, cost));
    }

    /// What became of each receipt, given a reading for each charge.
    pub(super) fn results(&self, readings: &[Reading]) -> impl Iterator<Item = ReceiptResult> {
        let was_open = |index: usize| {
            matches!(self.charges[index].terms.action, Action::Settle { .. })
                && readings[index].spent
        };
        self.receipts
            .iter()
            .cloned()
            .map(move |receipt| match receipt {
                Err(result) => result,
                Ok(charges)
                    if readings[charges.clone()]
                        .iter()
                        .any(|reading| reading.decided_by != DecidedBy::Store) =>
                {
                    ReceiptResult::Deferred
                }
                Ok(charges) if charges.clone().any(was_open) => ReceiptResult::Settled,
                Ok(_) => ReceiptResult::Unknown,
            })
    }
}
