//! Refuses a flood from its counter's sighting, so that it costs Redis almost nothing.
//!
//! Usage falls no faster than time lets it, so what does not fit the sighting does not fit the
//! counter either.

use std::sync::atomic::Ordering;

use super::knowledge::{FLOOD_FROM, Knowledge};
use super::sighting::{FRESH_FOR, Sighting};
use crate::algorithm::Terms;
use crate::model::Role;
use crate::model::clock::Micros;
use crate::store::charge::Charge;
use crate::store::reading::{DecidedBy, Reading, Readings};

/// From this age one call goes to Redis to renew the sighting, so that it never runs out.
const RENEW_AFTER: Micros = FRESH_FOR / 2;

/// Returns readings if one of the counters is being flooded and refuses the request on its own.
pub(super) fn refuse(knowledge: &Knowledge, charges: &[Charge], now: Micros) -> Option<Readings> {
    let since_any_flood = now.saturating_sub(knowledge.last_flood.load(Ordering::Relaxed));
    if since_any_flood >= FRESH_FOR || charges.iter().any(|charge| charge.terms.must_record()) {
        return None;
    }
    // The refusals by a limit that has a ban must reach Redis, to be counted.
    let is_guarded = |index: usize| charges.get(index + 1).is_some_and(Charge::is_ban);
    let mut unguarded = (0..charges.len()).filter(|index| !is_guarded(*index));
    if !unguarded.any(|index| is_flooded(knowledge, &charges[index], now)) {
        return None;
    }
    // Another of the request's limits may be known to stand in the way for longer.
    let reading = |charge: &Charge| {
        let sighting = knowledge
            .sightings
            .lock(charge.key)
            .get(charge.key)
            .copied();
        let refusal = sighting.and_then(|sighting| refusal(&sighting, &charge.terms, now));
        refusal.unwrap_or(Reading::blank(DecidedBy::RecentRefusals))
    };
    let readings: Readings = charges.iter().map(reading).collect();
    // Another thread may have learned of a refund meanwhile.
    let is_refused = charges
        .iter()
        .zip(&readings)
        .any(|(charge, reading)| charge.role == Role::Enforced && !reading.fits);
    is_refused.then_some(readings)
}

fn is_flooded(knowledge: &Knowledge, charge: &Charge, now: Micros) -> bool {
    let Charge { key, terms, .. } = charge;
    // What is on a tab may make room, once Redis hears of it.
    let has_tab = !knowledge.tabs.is_empty() && knowledge.tabs.lock(*key).get(*key).is_some();
    if charge.role != Role::Enforced || has_tab {
        return false;
    }
    let answers = |sighting: &mut Sighting| {
        let is_flood = sighting.refusals >= FLOOD_FROM && sighting.age(now) < FRESH_FOR;
        if !is_flood || !sighting.was_taken_for(terms) {
            return false;
        }
        if terms.fit(sighting.snapshot, sighting.skew().store_time(now)) {
            return false;
        }
        let renews = sighting.age(now) >= RENEW_AFTER && !sighting.is_being_renewed;
        sighting.is_being_renewed |= renews;
        !renews
    };
    knowledge.sightings.lock(*key).update(*key, answers) == Some(true)
}

fn refusal(sighting: &Sighting, terms: &Terms, now: Micros) -> Option<Reading> {
    let store_time = sighting.skew().store_time(now);
    let snapshot = sighting.counter(terms).snapshot(terms, store_time);
    let refusal = Reading {
        fits: false,
        spent: false,
        snapshot: Some(snapshot),
        now: store_time,
        decided_by: DecidedBy::RecentRefusals,
    };
    (!terms.fit(snapshot, store_time)).then_some(refusal)
}
