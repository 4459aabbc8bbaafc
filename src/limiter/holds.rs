//! Shares out the seats for calls that leaky buckets hold.
//!
//! A caller or a rule gets one more only while it has less than a multiple of those that are free.
//! So one alone can take most of them, and never all.

use foldhash::HashMap;
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::store::{Charge, CounterKey};

/// One counter alone can take four fifths of the seats.
const COUNTER_TO_FREE: usize = 4;
/// One rule alone can take nine tenths.
const RULE_TO_FREE: usize = 9;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Holder {
    Counter(CounterKey),
    Rule(usize),
}

pub(super) struct Holds {
    seats: usize,
    taken: Mutex<Taken>,
}

#[derive(Default)]
struct Taken {
    in_all: usize,
    by_holder: HashMap<Holder, usize>,
}

/// One call's seat, until it is dropped.
pub(super) struct Seat<'a> {
    holds: &'a Holds,
    holders: SmallVec<[Holder; 2]>,
}

impl Holds {
    pub(super) fn new(seats: usize) -> Self {
        Self {
            seats,
            taken: Mutex::default(),
        }
    }

    pub(super) fn taken(&self) -> usize {
        self.taken.lock().in_all
    }

    /// `queued` are the charges of one call that take a turn in a leaky bucket.
    pub(super) fn take<'c>(&self, queued: impl Iterator<Item = &'c Charge>) -> Option<Seat<'_>> {
        let holders_of = |charge: &Charge| {
            [
                Holder::Counter(charge.key),
                Holder::Rule(charge.rule.index()),
            ]
        };
        let holders: SmallVec<[Holder; 2]> = queued.flat_map(holders_of).collect();

        let mut taken = self.taken.lock();
        let free = self.seats - taken.in_all;
        let may_have_more = |holder: &Holder| {
            let multiple = match holder {
                Holder::Counter(_) => COUNTER_TO_FREE,
                Holder::Rule(_) => RULE_TO_FREE,
            };
            taken.by_holder.get(holder).copied().unwrap_or(0) < free.saturating_mul(multiple)
        };
        if !holders.iter().all(may_have_more) {
            return None;
        }
        taken.in_all += 1;
        for holder in &holders {
            *taken.by_holder.entry(*holder).or_default() += 1;
        }
        Some(Seat {
            holds: self,
            holders,
        })
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let mut taken = self.holds.taken.lock();
        taken.in_all -= 1;
        for holder in &self.holders {
            match taken.by_holder.get_mut(holder) {
                Some(seats @ 2..) => *seats -= 1,
                _ => drop(taken.by_holder.remove(holder)),
            }
        }
    }
}
