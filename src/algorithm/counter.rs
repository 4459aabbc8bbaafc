//! A counter is two ledgers, because a descriptor's own cost has two uses that look alike on the wire.
//!
//! `used` holds what was admitted, and judges calls that bring their own cost: under lasting overload the configured
//! rate still gets through. `reported` also takes such a cost when it is refused, and judges every other call: a
//! caller who reports more than it had left is refused at its next check.

use super::ledger::Ledger;
use super::limit::{Algorithm, Limit};
use super::snapshot::Snapshot;
use super::terms::{Action, Terms};
use crate::model::clock::Micros;

const USED: usize = 0;

#[derive(Clone, Debug)]
pub struct Counter(Ledgers);

#[derive(Clone, Debug)]
enum Ledgers {
    Same(Ledger),
    /// `used`, then `reported`.
    Apart(Box<[Ledger; 2]>),
}

impl Counter {
    pub fn new(algorithm: Algorithm) -> Self {
        Self(Ledgers::Same(Ledger::new(algorithm)))
    }

    fn ledgers(&self) -> &[Ledger] {
        match &self.0 {
            Ledgers::Same(ledger) => std::slice::from_ref(ledger),
            Ledgers::Apart(both) => &both[..],
        }
    }

    fn ledgers_mut(&mut self) -> &mut [Ledger] {
        match &mut self.0 {
            Ledgers::Same(ledger) => std::slice::from_mut(ledger),
            Ledgers::Apart(both) => &mut both[..],
        }
    }

    /// The ledger that judges these terms.
    pub fn snapshot(&self, terms: &Terms, now: Micros) -> Snapshot {
        let ledgers = self.ledgers();
        ledgers[if terms.own { USED } else { ledgers.len() - 1 }].snapshot(
            &terms.limit,
            now,
            terms.needed(),
        )
    }

    /// Carries out the terms, given whether their request was admitted. False if that leaves nothing to store.
    pub fn record(&mut self, terms: &Terms, admitted: bool, now: Micros) -> bool {
        let Terms { limit, cost, .. } = terms;
        if *cost == 0 || !(admitted || terms.must_record()) {
            return false;
        }
        let spares_used = terms.needs_room() && !admitted && !terms.always;
        // An own cost stays reported when its charge is undone, as it would after a refusal.
        let spares_reported = terms.own && matches!(terms.action, Action::GiveBack(_));
        if (spares_used || spares_reported)
            && let Ledgers::Same(ledger) = &self.0
        {
            self.0 = Ledgers::Apart(Box::new([ledger.clone(), ledger.clone()]));
        }
        // A log stays in order when the clock steps back.
        let stamp = self
            .ledgers()
            .iter()
            .filter_map(Ledger::log)
            .fold(now, |stamp, log| stamp.max(log.newest()));
        for (index, ledger) in self.ledgers_mut().iter_mut().enumerate() {
            ledger.advance(limit, now);
            match terms.action {
                _ if (if index == USED {
                    spares_used
                } else {
                    spares_reported
                }) => {}
                Action::Spend => ledger.add(limit, now, stamp, *cost),
                Action::Refund => ledger.refund(limit, *cost),
                Action::GiveBack(charged) => ledger.give_back(limit, *cost, charged),
            }
        }
        if let Ledgers::Apart(both) = &self.0
            && both[0] == both[1]
        {
            self.0 = Ledgers::Same(both[USED].clone());
        }
        true
    }

    /// The wait until both ledgers are empty.
    pub(crate) fn empty_after(&self, limit: &Limit, now: Micros) -> Micros {
        self.ledgers()
            .iter()
            .map(|ledger| ledger.snapshot(limit, now, 0).reset_after(limit, now))
            .fold(0, u64::max)
    }

    /// Memory in use beyond the counter's own size.
    pub(crate) fn heap_bytes(&self) -> usize {
        let boxed = if let Ledgers::Apart(both) = &self.0 {
            size_of_val(&**both)
        } else {
            0
        };
        boxed
            + self
                .ledgers()
                .iter()
                .filter_map(Ledger::log)
                .map(|log| log.heap_bytes())
                .sum::<usize>()
    }
}
