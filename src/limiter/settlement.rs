//! From the receipts that a call brings to the charges that settle them.

use std::ops::Range;

use foldhash::HashSet;
use indexmap::IndexMap;

use super::engine::Engine;
use super::meters::ReceiptResult;
use super::receipt::{Receipt, ReceiptItem};
use super::request::Request;
use crate::algorithm::{Action, Stamp, Terms};
use crate::grants::GrantTable;
use crate::model::Role;
use crate::model::clock::Micros;
use crate::policy::Policy;
use crate::store::{Charge, ClaimId, DecidedBy, Reading, Store, ThreadStore};
use tokio::time::Instant;

/// No request makes more claims than this, so no call needs to settle more.
const MOST_CLAIMS: usize = Request::MAX_DESCRIPTORS * 16;

/// Has a thread's store settle receipts.
pub(super) struct Settling<'a> {
    pub engine: &'a Engine,
    pub store: &'a ThreadStore,
}

impl Settling<'_> {
    /// Settles the receipts that a call has brought back.
    pub(super) async fn take_receipts(self, request: &Request, deadline: Instant) {
        let policy = self.engine.policy();
        let mut settlement = Settlement::new(&policy, &self.engine.grants);
        settlement.add_all_of(request);
        let readings = self
            .store
            .decide(&settlement.charges.clone().into(), deadline)
            .await;
        for result in settlement.results(&readings) {
            self.engine.meters.count_receipts(result, 1);
        }
    }

    /// Settles receipts that nobody else will bring back.
    pub(super) async fn withdraw(
        self,
        receipts: Vec<(String, Receipt)>,
        cost: Option<u64>,
        deadline: Instant,
    ) {
        let policy = self.engine.policy();
        let mut settlement = Settlement::new(&policy, &self.engine.grants);
        for (_, receipt) in &receipts {
            settlement.add(receipt, cost);
        }
        self.store
            .decide(&settlement.charges.into(), deadline)
            .await;
    }
}

struct Settlement<'a> {
    policy: &'a Policy,
    grants: &'a GrantTable,
    now: Micros,
    charges: Vec<Charge>,
    settled: HashSet<ClaimId>,
    /// For each receipt, the indices of its charges, or its result if no store has a say in that.
    receipts: Vec<Result<Range<usize>, ReceiptResult>>,
}

impl<'a> Settlement<'a> {
    fn new(policy: &'a Policy, grants: &'a GrantTable) -> Self {
        Self {
            policy,
            grants,
            now: grants.now(),
            charges: Vec::new(),
            settled: HashSet::default(),
            receipts: Vec::new(),
        }
    }

    fn add_all_of(&mut self, request: &Request) {
        // Envoy sends a receipt twice, with and without its cost, in case the response had none.
        let mut costs = IndexMap::<&[u8], Option<u64>, foldhash::fast::RandomState>::default();
        for descriptor in &request.descriptors {
            if let Some(text) = descriptor.receipt() {
                let cost = costs.entry(text).or_default();
                *cost = cost.or(descriptor.cost.filter(|_| !descriptor.refund));
            }
        }

        for (text, cost) in costs {
            match Receipt::from_text(text) {
                Some(receipt) => self.add(&receipt, cost),
                None => self.receipts.push(Err(ReceiptResult::Damaged)),
            }
        }
    }

    /// Frees the receipt's places. With a true `cost`, it also settles its reservations.
    fn add(&mut self, receipt: &Receipt, cost: Option<u64>) {
        if self.settled.len() + receipt.items.len() > MOST_CLAIMS {
            self.receipts.push(Err(ReceiptResult::Damaged));
            return;
        }
        let start = self.charges.len();
        let mut lacks_a_cost = false;
        for item in &receipt.items {
            match if item.is_place() { Some(0) } else { cost } {
                Some(cost) => self.add_item(item, cost),
                None => lacks_a_cost = true,
            }
        }
        self.receipts.push(if lacks_a_cost {
            Err(ReceiptResult::WithoutCost)
        } else {
            Ok(start..self.charges.len())
        });
    }

    fn add_item(&mut self, item: &ReceiptItem, cost: u64) {
        let now = self.now;
        // Redis forgets in the end that a claim was settled, and would then take it for a new one.
        let is_too_old = item.is_unconfirmed && now >= item.made_at + item.lasts;
        if is_too_old || !self.settled.insert(item.id) {
            return;
        }
        let limit = item.limit_in_force(self.policy, self.grants);
        let limit = limit.as_ref().unwrap_or(&item.limit);
        let charge = |action, cost| {
            let terms = Terms {
                asked: true,
                claim_lasts: item.lasts,
                ..Terms::new(limit.clone(), action, cost)
            };
            Charge {
                // A shadow charge refuses nothing, so each is settled whatever becomes of the others.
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
    fn results(&self, readings: &[Reading]) -> impl Iterator<Item = ReceiptResult> {
        // A settling charge counts as spent if its claim was open.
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
