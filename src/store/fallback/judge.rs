//! Decides the charges that Redis has not, each by its failure mode.

use smallvec::{SmallVec, smallvec};

use super::knowledge::Knowledge;
use super::tab::{Item, Tab};
use crate::algorithm::{Action, Admission, Snapshot};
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
        let is_struck = is_struck(charges, readings, index, knowledge.replicas());
        let reading = &mut readings[index];
        let section = tabs.section(charge.key);
        // Under `error` it is the proxy that admits or refuses, so nobody here knows which.
        reading.spent = admission.spends(index) && charge.on_store_failure != FailureMode::Error;
        if is_struck {
            knowledge.on_tab(section, charge, now, |tab| {
                strike(knowledge, tab, charge, now)
            });
            reading.snapshot = section
                .get(charge.key)
                .map(|tab| tab.look(&charge.terms, now).0);
        } else if charge.terms.takes_effect(reading.spent) {
            let take_on =
                |tab: &mut Tab| (take_on(knowledge, tab, charge, now), tab.store_time(now));
            let ((item, after), store_time) = knowledge.on_tab(section, charge, now, take_on);
            reading.snapshot = reading.snapshot.and(Some(after));
            reading.now = store_time;
            items[index] = Some(item);
        }
        if !reading.fits {
            section.note_refusal(charge.key);
        }
    }
    Judgement { admission, items }
}

fn take_on(knowledge: &Knowledge, tab: &mut Tab, charge: &Charge, now: Micros) -> (Item, Snapshot) {
    if charge.claim.is_none() {
        return tab.take_on(&charge.terms, now);
    }
    let (after, errand) = tab.take_on_claim(charge, now);
    knowledge.add_errand(tab, &errand);
    (Item::OF_A_CLAIM, after)
}

/// A refusal counts toward a ban only if Redis would have refused too. One that has no snapshot may
/// be for want of Redis, or of this replica's share.
fn is_struck(charges: &[Charge], readings: &[Reading], index: usize, replicas: u16) -> bool {
    let is_certain_refusal = |reading: &Reading| !reading.fits && reading.snapshot.is_some();
    charges[index].terms.action == Action::Strike
        && readings[index].fits
 // Another replica may have got the receipts of what seems to fill a reserved limit.
 && !(replicas > 1 && charges[..index].last().is_some_and(|guarded| guarded.claim.is_some())) && readings[..index].last().is_some_and(is_certain_refusal)
}

fn strike(knowledge: &Knowledge, tab: &mut Tab, charge: &Charge, now: Micros) {
    let mut errand = charge.clone();
    errand.terms.action = Action::Merge(tab.strike(&charge.terms, now));
    knowledge.add_errand(tab, &errand);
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
            let knows_the_wait = fits
                || charge.is_ban()
                || knowledge.fleet.size() == 1
                || was_seen_full(knowledge, charge, now);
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
