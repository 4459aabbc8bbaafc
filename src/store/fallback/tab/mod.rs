//! One counter, while Redis has not been told all that this replica did to it.
//!
//! A tab's *estimate* starts from the last sighting. Each cost goes into it once for every replica,
//! as if all the others had admitted the same. Deciding by the estimate therefore admits one
//! replica's share of what was left and of the refill, rounded up to a whole request.
//!
//! The estimate also says how much of what is owed still matters. This replica's usage is the
//! newest in it, so whatever has drained from it, or has gone with its window, need not be
//! recorded.

mod errands;
mod owed;
mod units;

use smallvec::SmallVec;

use self::errands::Errands;
use self::units::Units;
use super::sighting::{Sighting, Skew};
use crate::algorithm::{Action, Algorithm, Counter, Limit, Snapshot, Stamp, Terms, Usage};
use crate::model::clock::Micros;
use crate::store::charge::Charge;
use crate::store::key::RuleId;
use crate::store::table::{Keep, Kept};

/// About what one tab takes, with its share of the index.
const BYTES_PER_TAB: usize = 200;
/// An estimate stops here, where sums of it still fit in 64 bits.
const MOST_ESTIMATED: u64 = 1 << 62;

/// What one charge put on a tab.
#[derive(Clone, Copy)]
pub(super) struct Item {
    /// Its cost, less whatever lay beyond the ceiling on debt.
    pub units: u64,
    /// When its fixed window ends, by Redis's clock. Under any other algorithm, never.
    pub lapses: Micros,
}

pub(super) struct Tab {
    limit: Limit,
    asked: bool,
    rule: RuleId,
    replicas: u16,
    skew: Skew,
    estimate: Counter,
    /// What Redis has yet to be sent.
    owed: Units,
    /// What Redis may have been sent. Once its fate is known, it is either done with or owed.
    in_flight: Units,
    /// Costs that Redis charged for requests that were refused, each with the counter as it left
    /// it.
    give_backs: Vec<(u64, Snapshot)>,
    /// Few tabs have any.
    errands: Option<Box<Errands>>,
    /// When the owed refund lapses, by Redis's clock.
    refund_lapses: Micros,
    /// When the owed refund may be settled, by the steady clock.
    refund_due: Micros,
    /// A settlement with usage is on its way to Redis.
    pub is_being_recorded: bool,
}

impl Kept for Tab {
    fn size(&self) -> usize {
        let heap_bytes = self.estimate.heap_bytes()
            + size_of_val(&self.give_backs[..])
            + self.errands().map_or(0, Errands::heap_bytes);
        1 + heap_bytes / BYTES_PER_TAB
    }

    fn usage_at_stake(&self) -> u64 {
        let Self {
            owed, in_flight, ..
        } = self;
        let give_backs = self.give_backs.iter().map(|(units, _)| *units);
        let all = give_backs.chain([owed.usage, owed.refund, in_flight.usage, in_flight.refund]);
        all.chain(self.errands().map(Errands::usage))
            .fold(0, u64::saturating_add)
    }
}

impl Item {
    /// An errand says all there is to say of a claim.
    pub(super) const OF_A_CLAIM: Self = Self {
        units: 0,
        lapses: Micros::MAX,
    };
}

impl Tab {
    /// Opens a tab on a counter that stands like `estimate`, by a clock with that `skew`.
    pub(super) fn open(charge: &Charge, estimate: Counter, skew: Skew, replicas: u16) -> Self {
        Self {
            limit: charge.terms.limit.clone(),
            asked: charge.terms.asked,
            rule: charge.rule,
            replicas,
            skew,
            estimate,
            owed: Units::default(),
            in_flight: Units::default(),
            give_backs: Vec::new(),
            errands: None,
            refund_lapses: 0,
            refund_due: 0,
            is_being_recorded: false,
        }
    }

    pub(super) fn limit(&self) -> &Limit {
        &self.limit
    }

    pub(super) fn store_time(&self, now: Micros) -> Micros {
        self.skew.store_time(now)
    }

    /// The estimate as of `now`, and that time by Redis's clock.
    pub(super) fn look(&self, terms: &Terms, now: Micros) -> (Snapshot, Micros) {
        let store_time = self.skew.store_time(now);
        (self.estimate.snapshot(terms, store_time), store_time)
    }

    /// Takes in a charge that was decided here, as one that is in flight. Also returns what the
    /// counter holds after it.
    pub(super) fn take_on(&mut self, terms: &Terms, now: Micros) -> (Item, Snapshot) {
        // The policy may have been reloaded.
        self.limit.clone_from(&terms.limit);
        self.asked = terms.asked;
        let store_time = self.skew.store_time(now);
        let has_windows = self.limit.algorithm == Algorithm::FixedWindow;
        let window_ends =
            has_windows.then(|| self.estimate.refundable_until(&self.limit, store_time));
        let mut item = Item {
            units: terms.cost,
            lapses: window_ends.unwrap_or(Micros::MAX),
        };
        let for_all_replicas = self.times_replicas(terms.cost);
        if !terms.needs_room() {
            // The refund must not be used up on usage that no longer counts.
            self.drop_lapsed_usage(now);
            self.in_flight.add(terms);
            self.estimate
                .refund(&self.limit, store_time, for_all_replicas);
            return (item, self.estimate.snapshot(terms, store_time));
        }

        self.in_flight.add(terms);
        let (units, snapshot) = self.estimate_usage(terms, store_time);
        item.units = units;
        (item, snapshot)
    }

    /// Puts a cost into the estimate. Returns how much of it lies below the ceiling on debt, and
    /// what the counter holds after it.
    fn estimate_usage(&mut self, terms: &Terms, store_time: Micros) -> (u64, Snapshot) {
        let for_all_replicas = self.times_replicas(terms.cost);
        let ceiling = self.times_replicas(self.limit.ceiling());
        let room = ceiling.saturating_sub(self.estimate.held(&self.limit, store_time));
        let units = for_all_replicas.min(room);

        // A request that fits is not kept waiting for what the other replicas may admit after it.
        let fits = terms.fit(self.estimate.snapshot(terms, store_time), store_time);
        let ahead_of_reading = if fits { terms.cost.min(units) } else { units };
        self.add_to_estimate(ahead_of_reading, store_time);
        let snapshot = self.estimate.snapshot(terms, store_time);
        self.add_to_estimate(units - ahead_of_reading, store_time);
        (units.div_ceil(self.replicas.into()), snapshot)
    }

    /// Takes in a claim or a receipt that was decided here. Returns what the counter holds after
    /// it, and the errand that tells Redis.
    pub(super) fn take_on_claim(&mut self, charge: &Charge, now: Micros) -> (Snapshot, Charge) {
        let terms = &charge.terms;
        let store_time = self.skew.store_time(now);
        let present = Stamp::of(&terms.limit, store_time);
        let mut errand = charge.clone();
        match &mut errand.terms.action {
            action @ Action::Spend => {
                *action = Action::Record(present);
                self.limit.clone_from(&terms.limit);
                return (self.estimate_usage(terms, store_time).1, errand);
            }
            Action::Settle {
                estimate,
                stamp,
                is_current,
                ..
            } => {
                *stamp = present;
                let is_repeated = self.errands().is_some_and(|errands| errands.has(charge));
                if !is_repeated && terms.cost > *estimate {
                    let excess = Terms::spend(self.limit.clone(), terms.cost - *estimate);
                    self.estimate_usage(&excess, store_time);
                } else if !is_repeated && *is_current {
                    let unused = self.times_replicas(*estimate - terms.cost);
                    self.estimate.release(&self.limit, store_time, unused);
                }
            }
            // A claim that comes with its receipt is in the estimate of the replica that made it.
            _ => {}
        }
        (self.estimate.snapshot(terms, store_time), errand)
    }

    /// Counts a refusal toward a ban, and returns how that stands now.
    pub(super) fn strike(&mut self, terms: &Terms, now: Micros) -> Snapshot {
        let store_time = self.skew.store_time(now);
        self.limit.clone_from(&terms.limit);
        self.estimate.strike(&self.limit, store_time);
        self.estimate.snapshot(terms, store_time)
    }

    /// Returns the units of cost that there was no room to keep.
    pub(super) fn add_errand(&mut self, errand: &Charge) -> u64 {
        let errands = self.errands.get_or_insert_default();
        errands.push(errand.as_settlement())
    }

    /// Takes in what became of the errands that were sent.
    pub(super) fn conclude_errands(&mut self, sent: &[Charge], are_done: bool) {
        let Some(errands) = self.errands.as_mut().filter(|_| !sent.is_empty()) else {
            return;
        };
        errands.are_on_their_way = false;
        if are_done {
            errands.confirm(sent);
        }
        if errands.is_empty() {
            self.errands = None;
        }
    }

    fn errands(&self) -> Option<&Errands> {
        self.errands.as_deref()
    }

    fn add_to_estimate(&mut self, units: u64, store_time: Micros) {
        self.estimate.add(
            &self.limit,
            store_time,
            Usage {
                units,
                stamp: Stamp::NOW,
            },
        );
    }

    fn times_replicas(&self, units: u64) -> u64 {
        units
            .saturating_mul(self.replicas.into())
            .min(MOST_ESTIMATED)
    }

    /// Starts the estimate afresh from what Redis has shown, with what Redis has not heard of yet.
    pub(super) fn rebase(
        &mut self,
        sighting: &Sighting,
        terms: &Terms,
        replicas: u16,
        now: Micros,
    ) {
        let unheard = self.drop_lapsed_usage(now);

        self.replicas = replicas;
        self.skew = sighting.skew();
        self.estimate = sighting.counter(terms);
        let store_time = self.skew.store_time(now);
        for (units, charged) in &self.give_backs {
            self.estimate
                .give_back(&self.limit, store_time, *units, *charged);
        }
        self.drop_lapsed_refund(store_time);
        let refund = self.times_replicas(self.owed.refund);
        self.estimate.refund(&self.limit, store_time, refund);
        for usage in unheard {
            let units = self.times_replicas(usage.units);
            self.estimate
                .add(&self.limit, store_time, Usage { units, ..usage });
        }
        let Some(errands) = self.errands.as_deref() else {
            return;
        };
        match errands.last() {
            Some(merge) if merge.is_ban() => {
                _ = self.estimate.record(&merge.terms, true, store_time)
            }
            _ => {
                let usage = Terms::spend(self.limit.clone(), errands.usage());
                self.estimate_usage(&usage, store_time);
            }
        }
    }

    /// Returns what still counts of the usage that Redis has not confirmed. No more than that is owed.
    fn drop_lapsed_usage(&mut self, now: Micros) -> SmallVec<[Usage; 2]> {
        let unconfirmed = self.owed.usage.saturating_add(self.in_flight.usage);
        let counting = self.still_counting(unconfirmed, now);
        let total = counting.iter().map(|usage| usage.units).sum();
        self.owed.usage = self.owed.usage.min(total);
        counting
    }

    /// What still counts of the last so many units that this replica used, the oldest first.
    fn still_counting(&mut self, units: u64, now: Micros) -> SmallVec<[Usage; 2]> {
        let store_time = self.skew.store_time(now);
        let mut pieces = self
            .estimate
            .newest(&self.limit, store_time, self.times_replicas(units));
        let mut left = units;
        for piece in &mut pieces {
            piece.units = piece.units.div_ceil(self.replicas.into()).min(left);
            left -= piece.units;
        }
        // A refund has taken units out of the estimate. If it goes to Redis, so must they.
        let refunded = self.owed.refund.saturating_add(self.in_flight.refund);
        pieces.reverse();
        pieces.push(Usage {
            units: left.min(refunded),
            stamp: Stamp::NOW,
        });
        pieces.retain(|piece| piece.units > 0);
        pieces
    }

    /// A tab is kept for as long as anything on it could still count.
    pub(super) fn keep(&self, now: Micros) -> Keep {
        let store_time = self.skew.store_time(now);
        let mut lasts = self.estimate.empty_after(&self.limit, store_time);
        if self.owed.refund > 0 || self.in_flight.refund > 0 {
            let lapses = self.estimate.refundable_until(&self.limit, store_time);
            lasts = lasts.max(lapses.saturating_sub(store_time));
        }
        for (_, charged) in &self.give_backs {
            lasts = lasts.max(charged.reset_after(&self.limit, store_time));
        }
        if let Some(errand) = self.errands().and_then(Errands::last) {
            lasts = lasts.max(errand.terms.claim_lasts);
        }
        Keep::new(lasts, self.usage_at_stake(), &self.limit, self.rule)
    }
}
