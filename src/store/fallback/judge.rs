//! Decides the charges that Redis has not, each by its failure mode.

use smallvec::{SmallVec, smallvec};

use super::knowledge::Knowledge;
use super::tab::{Item, Tab};
use crate::algorithm::Admission;
use crate::model::FailureMode;
use crate::model::clock::Micros;
use crate::store::charge::Charge;
use crate::store::reading::{DecidedBy, Reading};
use crate::store::table::Section;

pub(super) type Items = SmallVec<[Option<Item>; 4]>;

/// The decision on a whole request.
pub(super) struct Judgement {
    pub admission: Admission,
    /// For each charge that was decided here and took effect, what it put on its tab.
    pub items: Items,
}

/// Fills in every reading that is not Redis's own, in one atomic step among this replica's threads.
pub(super) fn judge(
    knowledge: &Knowledge,
    charges: &[Charge],
    readings: &mut [Reading],
) -> Judgement {
    let now = knowledge.now();
    let undecided: SmallVec<[usize; 16]> = (0..charges.len())
        .filter(|index| readings[*index].decided_by != DecidedBy::Store)
        .collect();
    let mut tabs = knowledge
        .tabs
        .lock_all(undecided.iter().map(|index| charges[*index].key));
    for &index in &undecided {
        let charge = &charges[index];
        readings[index] = by_failure_mode(knowledge, tabs.section(charge.key), charge, now);
    }

    let votes = charges
        .iter()
        .zip(&*readings)
        .map(|(charge, reading)| charge.vote(reading.fits));
    let admission = Admission::of(votes);
    let mut items: Items = smallvec![None; charges.len()];
    for &index in &undecided {
        let charge = &charges[index];
        let reading = &mut readings[index];
        // Under `error` it is the proxy that admits or refuses, so nobody here knows which.
        reading.spent = admission.spends(index) && charge.on_store_failure != FailureMode::Error;
        if charge.terms.takes_effect(reading.spent) {
            let section = tabs.section(charge.key);
            let (item, after) =
                knowledge.on_tab(section, charge, now, |tab| tab.take_on(&charge.terms, now));
            reading.snapshot = reading.snapshot.and(Some(after));
            items[index] = Some(item);
        }
        if !reading.fits {
            tabs.section(charge.key).note_refusal(charge.key);
        }
    }
    Judgement { admission, items }
}

/// Says whether the charge fits, and changes nothing.
fn by_failure_mode(
    knowledge: &Knowledge,
    tabs: &Section<Tab>,
    charge: &Charge,
    now: Micros,
) -> Reading {
    let terms = &charge.terms;
    let passes = Reading::blank(DecidedBy::FailureMode(charge.on_store_failure));
    match charge.on_store_failure {
        FailureMode::Allow | FailureMode::Error => passes,
        FailureMode::Deny => Reading {
            fits: !terms.needs_room(),
            ..passes
        },
        FailureMode::Local => {
            let (estimate, store_time) = match tabs.get(charge.key) {
                Some(tab) => tab.look(terms, now),
                None => knowledge.new_tab(charge).look(terms, now),
            };
            let fits = terms.fit(estimate, store_time);
            // If only this replica's share is spent, the wait is for Redis, and nobody knows it.
            let knows_the_wait =
                fits || knowledge.fleet.size() == 1 || was_seen_full(knowledge, charge, now);
            Reading {
                fits,
                snapshot: knows_the_wait.then_some(estimate),
                now: store_time,
                ..passes
            }
        }
    }
}

/// Whether the charge would not fit even if nobody had used its counter since the last sighting.
fn was_seen_full(knowledge: &Knowledge, charge: &Charge, now: Micros) -> bool {
    let (seen, store_time) = knowledge.new_tab(charge).look(&charge.terms, now);
    !charge.terms.fit(seen, store_time)
}
