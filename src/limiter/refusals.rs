//! This replica's memory of whom Redis has refused.
//!
//! Briefly it answers in Redis's place, so that a flood costs Redis almost nothing. Until the retry time it keeps a
//! caller refused while Redis is away, so that a stall does not unlock a login or a spent quota.

use crate::algorithm::{Algorithm, Limit, Terms};
use crate::clock::{Micros, SECOND};
use crate::store::{Charge, CounterKey, Kept, Reading, Table};

const CAPACITY: usize = 250_000;
/// How long a refund or reset on another replica may go unseen.
const FRESH_FOR: Micros = 100_000;
/// From this age one call goes to Redis to renew the memory, so that it never runs out under a flood.
const RENEW_AFTER: Micros = 50_000;
/// How many refusals in quick succession make a flood. Until then each call gets all its statuses from Redis.
const FLOOD_FROM: u8 = 8;
/// Longer than any call that was in flight when a counter was forgotten.
const FORGOTTEN_FOR: Micros = 60 * SECOND;

/// Times are by this replica's clock.
pub(super) struct Memory {
    /// When the store was asked, or the counter forgotten. Anything asked earlier is old news.
    as_of: Micros,
    refusal: Option<Refusal>,
}

struct Refusal {
    reading: Reading,
    limit: Limit,
    needed: u64,
    learned_at: Micros,
    ends: Micros,
    streak: u8,
    renewing: bool,
}

impl Kept for Memory {}

impl Refusal {
    /// Usage has not fallen faster than time lets it, so what does not fit this reading does not fit the counter.
    fn covering(&self, terms: &Terms, now: Micros) -> Option<Reading> {
        let store_now = self.reading.now + now.saturating_sub(self.learned_at);
        let covers = now < self.ends && terms.needed() >= self.needed && !self.reading.snapshot.fits(terms, store_now);
        covers.then_some(Reading { now: store_now, ..self.reading })
    }
}

pub(super) struct Refusals(pub Table<Memory>);

/// A counter's two ledgers are remembered apart.
fn ledger_key(mut key: CounterKey, own: bool) -> CounterKey {
    key.0[15] ^= u8::from(own);
    key
}

impl Refusals {
    pub fn new() -> Self {
        Self(Table::new(CAPACITY))
    }

    /// A refusal so recent that Redis need not be asked.
    pub fn fresh(&self, Charge { key, terms, .. }: &Charge, now: Micros) -> Option<Reading> {
        let recall = |memory: &mut Memory| {
            let age = now.checked_sub(memory.as_of)?;
            let refusal = memory.refusal.as_mut().filter(|refusal| refusal.streak >= FLOOD_FROM)?;
            // A log's reading knows the wait for one cost only.
            let exact = terms.limit.algorithm != Algorithm::SlidingWindowLog || terms.needed() == refusal.needed;
            let reading =
                refusal.covering(terms, now).filter(|_| age < FRESH_FOR && exact && terms.limit == refusal.limit)?;
            let renews = age >= RENEW_AFTER && !std::mem::replace(&mut refusal.renewing, true);
            (!renews).then_some(reading)
        };
        self.0.lock(*key).update(*key, recall)?
    }

    /// A refusal whose retry time has not come.
    pub fn standing(&self, Charge { key, terms, .. }: &Charge, now: Micros) -> Option<Reading> {
        let key = ledger_key(*key, terms.own);
        self.0.lock(key).get(key)?.refusal.as_ref()?.covering(terms, now)
    }

    /// Takes note of what the store said when it was asked at `asked_at`.
    pub fn learn(&self, charge: &Charge, reading: &Reading, asked_at: Micros, now: Micros) {
        let (key, terms) = (ledger_key(charge.key, charge.terms.own), &charge.terms);
        if !terms.needs_room() {
            return self.forget(charge.key, now);
        }
        let mut shard = self.0.lock(key);
        let known = shard.get(key);
        if known.is_some_and(|known| asked_at < known.as_of) {
            return;
        }
        let known = known.and_then(|known| known.refusal.as_ref()).filter(|known| now < known.ends);
        if reading.fits {
            if known.is_some_and(|known| known.needed <= terms.needed()) {
                shard.remove(key);
            }
        } else if known.is_none_or(|known| terms.needed() <= known.needed) {
            let lasts = reading.snapshot.retry_after(terms, reading.now);
            let streak = known.filter(|known| now < known.learned_at + FRESH_FOR).map_or(0, |known| known.streak);
            let refusal = Refusal {
                reading: *reading,
                limit: terms.limit.clone(),
                needed: terms.needed(),
                learned_at: now,
                ends: now.saturating_add(lasts),
                streak: streak.saturating_add(1),
                renewing: false,
            };
            shard.insert(key, Memory { as_of: asked_at, refusal: Some(refusal) }, now, lasts, lasts as f32);
        }
    }

    /// After a refund or a reset. The mark keeps a refusal that is still on its way from being remembered.
    pub fn forget(&self, key: CounterKey, now: Micros) {
        for key in [ledger_key(key, false), ledger_key(key, true)] {
            self.0.lock(key).insert(key, Memory { as_of: now + 1, refusal: None }, now, FORGOTTEN_FOR, 0.0);
        }
    }
}
