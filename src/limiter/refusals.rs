//! This replica's memory of whom Redis has refused.
//!
//! Briefly it answers in Redis's place, so that a flood costs Redis almost nothing. Until the retry time it keeps a
//! caller refused while Redis is away, so that a stall does not unlock a login or a spent quota.
//!
//! It keeps the ledger that refused. Usage falls no faster than time lets it, so what does not fit that ledger does
//! not fit the counter. Times are by `Clock::steady`.

use crate::algorithm::{Action, Algorithm, Terms};
use crate::model::clock::{Micros, SECOND};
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

pub(super) struct Memory {
    /// When the store was asked, or the counter lowered. Anything asked earlier is old news.
    as_of: Micros,
    refusal: Option<Refusal>,
}

#[derive(Clone)]
struct Refusal {
    reading: Reading,
    /// What was refused.
    terms: Terms,
    learned_at: Micros,
    ends: Micros,
    streak: u8,
    renewing: bool,
}

impl Kept for Memory {}

impl Refusal {
    fn store_time(&self, now: Micros) -> Micros {
        self.reading.now + now.saturating_sub(self.learned_at)
    }

    fn covering(&self, terms: &Terms, now: Micros) -> Option<Reading> {
        let reading = Reading {
            now: self.store_time(now),
            ..self.reading
        };
        (now < self.ends && !terms.fit(reading.snapshot, reading.now)).then_some(reading)
    }

    /// Whether Redis would answer these terms just as this does.
    fn speaks_for(&self, terms: &Terms) -> bool {
        // A log's snapshot knows the wait for one cost only.
        let same_wait = terms.limit.algorithm != Algorithm::SlidingWindowLog
            || terms.needed() == self.terms.needed();
        self.streak >= FLOOD_FROM
            && terms.limit == self.terms.limit
            && terms.needed() >= self.terms.needed()
            && same_wait
    }
}

pub(super) struct Refusals(pub Table<Memory>);

impl Refusals {
    pub(super) fn new() -> Self {
        Self(Table::new(CAPACITY))
    }

    /// A refusal so recent that Redis need not be asked.
    pub(crate) fn fresh(&self, Charge { key, terms, .. }: &Charge, now: Micros) -> Option<Reading> {
        let recall = |memory: &mut Memory| {
            let age = now
                .checked_sub(memory.as_of)
                .filter(|age| *age < FRESH_FOR)?;
            let refusal = memory
                .refusal
                .as_mut()
                .filter(|refusal| refusal.speaks_for(terms))?;
            let reading = refusal.covering(terms, now)?;
            let renews = age >= RENEW_AFTER && !std::mem::replace(&mut refusal.renewing, true);
            (!renews).then_some(reading)
        };
        self.0.lock(*key).update(*key, recall)?
    }

    /// A refusal whose retry time has not come.
    pub(super) fn standing(
        &self,
        Charge { key, terms, .. }: &Charge,
        now: Micros,
    ) -> Option<Reading> {
        self.0
            .lock(*key)
            .get(*key)?
            .refusal
            .as_ref()?
            .covering(terms, now)
    }

    /// Takes note of what the store said when it was asked at `asked_at`.
    pub(crate) fn learn(
        &self,
        Charge { key, terms, .. }: &Charge,
        reading: &Reading,
        asked_at: Micros,
        now: Micros,
    ) {
        let mut shard = self.0.lock(*key);
        let memory = shard.get(*key);
        let known = memory
            .and_then(|memory| memory.refusal.as_ref())
            .filter(|known| now < known.ends);
        let (as_of, refusal) = if terms.action == Action::Refund && terms.cost > 0 {
            let lowered = |known: &Refusal| Refusal {
                reading: Reading {
                    fits: false,
                    spent: false,
                    ..*reading
                },
                learned_at: now,
                streak: 0,
                ..known.clone()
            };
            (now + 1, known.map(lowered))
        } else if !terms.needs_room() || memory.is_some_and(|memory| asked_at < memory.as_of) {
            return;
        } else if reading.fits {
            // An own cost is judged by the other ledger, and so says nothing about a refused check.
            if known.is_some_and(|known| {
                known.covering(terms, now).is_some() && (known.terms.own || !terms.own)
            }) {
                shard.remove(*key);
            }
            return;
        } else {
            (asked_at, Some(refused(terms, reading, known, now)))
        };
        let wait = refusal.as_ref().map(|refusal| refusal.ends - now);
        shard.insert(
            *key,
            Memory { as_of, refusal },
            now,
            wait.unwrap_or(FORGOTTEN_FOR),
            wait.unwrap_or(0) as f32,
        );
    }

    /// Keeps a refusal in step with a cost or a refund that Redis could not be told of.
    pub(super) fn record(&self, Charge { key, terms, .. }: &Charge, now: Micros) {
        self.0.lock(*key).update(*key, |memory| {
            if let Some(refusal) = memory.refusal.as_mut().filter(|_| terms.must_record()) {
                let snapshot = terms.applied_to(refusal.reading.snapshot, refusal.store_time(now));
                (refusal.reading.snapshot, refusal.streak) = (snapshot, 0);
            }
        });
    }

    /// After a reset. The mark keeps a refusal that is still on its way from being remembered.
    pub(crate) fn forget(&self, key: CounterKey, now: Micros) {
        self.0.lock(key).insert(
            key,
            Memory {
                as_of: now + 1,
                refusal: None,
            },
            now,
            FORGOTTEN_FOR,
            0.0,
        );
    }
}

fn refused(terms: &Terms, reading: &Reading, known: Option<&Refusal>, now: Micros) -> Refusal {
    let mut wait = terms.retry_after(reading.snapshot, reading.now);
    let (mut reading, mut streak) = (
        *reading,
        known
            .filter(|known| now < known.learned_at + FRESH_FOR)
            .map_or(0, |known| known.streak),
    );
    if terms.own {
        // The next check is judged by the other ledger, which has taken this cost and is at least this full.
        reading.snapshot = if terms.always {
            reading.snapshot
        } else {
            terms.applied_to(reading.snapshot, reading.now)
        };
        wait = wait
            .max(Terms::spend(terms.limit.clone(), 1).retry_after(reading.snapshot, reading.now));
        streak = 0;
    }
    let (terms, ends) = (terms.clone(), now.saturating_add(wait));
    Refusal {
        reading,
        terms,
        learned_at: now,
        ends,
        streak: streak.saturating_add(1),
        renewing: false,
    }
}
