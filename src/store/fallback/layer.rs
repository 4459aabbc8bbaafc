//! One request's way through the fallback.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::flood;
use super::judge::{Items, Judgement, judge};
use super::knowledge::Knowledge;
use super::settle::settle;
use super::warmer::Warmer;
use crate::model::clock::Micros;
use crate::store::charge::{Charge, Charges, Part};
use crate::store::contract::{Shard, Store, Unavailable};
use crate::store::key::CounterKey;
use crate::store::reading::{DecidedBy, Reading, Readings};

/// A timer that fires this much too late shows that our own thread did not run.
const OVERSLEPT_FROM: Duration = Duration::from_millis(10);
/// After that, a reply that has been waiting in its socket gets this long to be read.
const CATCHING_UP: Duration = Duration::from_millis(2);
/// How long a call waits for a settlement of its counter that has left already.
const LONGEST_WAIT_FOR_USAGE: Duration = Duration::from_millis(20);

/// A store that always answers in time, made of one that may not. It takes charges of any shards.
pub struct Fallback<S> {
    store: Arc<S>,
    knowledge: Arc<Knowledge>,
    warmer: Warmer,
}

/// What the store had to say about some charges by their deadline.
enum Awaited {
    /// The store has decided them, or has said that it did not, or was never asked.
    Ready(Readings),
    /// It has yet to answer.
    Pending(BoxFuture<'static, Readings>),
}

/// When a request was sent, by the knowledge's clock, and when it must be answered.
#[derive(Clone, Copy)]
struct Times {
    sent: Micros,
    deadline: Instant,
    /// The deadline had passed already, so the store is not asked.
    is_overdue: bool,
}

impl<S: Store> Store for Fallback<S> {
    async fn decide(&self, charges: &Charges, deadline: Instant) -> Readings {
        let Some((first, others)) = charges.split_first() else {
            return Readings::new();
        };
        let now = Instant::now();
        let times = Times {
            sent: self.knowledge.clock.steady_at(now.into_std()),
            deadline,
            is_overdue: now >= deadline,
        };
        if let Some(refusal) = flood::refuse(&self.knowledge, charges, times.sent) {
            return refusal;
        }
        // The rarer ways are boxed, which keeps the future of the usual one small.
        let shard = self.shard_of(first);
        if others.iter().any(|charge| self.shard_of(charge) != shard) {
            return Box::pin(self.decide_in_parts(charges, times)).await;
        }
        let completion = match self.ask(charges, &times).await {
            Awaited::Ready(readings) if is_whole_decision(&readings) => return readings,
            reply => {
                let whole = Part {
                    charges: charges.clone(),
                    indices: (0..charges.len()).collect(),
                };
                Box::pin(self.complete(charges, vec![(whole, reply)], times))
            }
        };
        completion.await
    }

    async fn reset(&self, keys: &[CounterKey]) -> Result<(), Unavailable> {
        self.store.reset(keys).await?;
        self.knowledge.forget(keys);
        Ok(())
    }
}

impl<S: Store> Fallback<S> {
    pub fn new(store: S, knowledge: Arc<Knowledge>) -> Self {
        Self {
            store: Arc::new(store),
            knowledge,
            warmer: Warmer::default(),
        }
    }

    fn shard_of(&self, charge: &Charge) -> Shard {
        self.store.shard(charge.key, &charge.terms.limit)
    }

    /// Sends the charges of one shard, and waits until the deadline.
    async fn ask(&self, charges: &Charges, times: &Times) -> Awaited {
        if times.is_overdue {
            return Awaited::Ready(Reading::blanks(charges.len(), DecidedBy::Nobody));
        }

        let deadline = times.deadline;
        if !self.knowledge.tabs.is_empty() && self.store.is_up(self.shard_of(&charges[0])) {
            Box::pin(self.settle_first(charges, deadline)).await;
        }
        let position = self.warmer.note_sent(charges);
        // The future owns what it needs, so that it can outlive this call.
        let mut reply = Box::pin({
            let store = self.store.clone();
            let charges = charges.clone();
            async move { store.decide(&charges, deadline).await }
        });
        let waited = wait_for(&mut reply, deadline).await;
        self.warmer.warm(position, &self.knowledge.sightings);
        let Some(readings) = waited else {
            return Awaited::Pending(reply);
        };
        let now = self.knowledge.now();
        for (charge, reading) in charges.iter().zip(&readings) {
            self.knowledge.learn(charge, reading, times.sent, now);
        }
        Awaited::Ready(readings)
    }

    /// Sends what is owed on these counters, so that the store decides with it in mind.
    ///
    /// Usage that is on its way already may be on another connection, or may come back refused. So
    /// that gets a moment to arrive.
    async fn settle_first(&self, charges: &Charges, deadline: Instant) {
        let keys = || charges.iter().map(|charge| charge.key);
        let now = Instant::now();
        let gives_up = now + LONGEST_WAIT_FOR_USAGE.min((deadline - now) / 4);
        while keys().any(|key| self.knowledge.is_being_recorded(key)) && Instant::now() < gives_up {
            sleep(Duration::from_millis(1)).await;
        }
        settle(&self.store, &self.knowledge, keys());
    }

    /// Asks each shard for its part at the same time.
    async fn decide_in_parts(&self, charges: &Charges, times: Times) -> Readings {
        let parts = charges.split(|charge| self.shard_of(charge));
        let asked: Vec<_> = parts
            .iter()
            .map(|part| self.ask(&part.charges, &times))
            .collect();
        let replies = join_all(asked).await;
        self.complete(charges, parts.into_iter().zip(replies).collect(), times)
            .await
    }

    /// Makes one decision of the parts' replies, and sees to it that the store ends up agreeing.
    async fn complete(
        &self,
        charges: &Charges,
        replies: Vec<(Part, Awaited)>,
        times: Times,
    ) -> Readings {
        // What becomes of a part that is pending is unknown so far.
        let mut readings = Reading::blanks(charges.len(), DecidedBy::Unknown);
        for (part, reply) in &replies {
            let Awaited::Ready(of_part) = reply else {
                continue;
            };
            for (index, reading) in part.indices.iter().zip(of_part) {
                readings[*index] = *reading;
            }
        }

        let judgement = judge(&self.knowledge, charges, &mut readings);

        let mut give_backs = Vec::new();
        for (part, reply) in replies {
            match reply {
                Awaited::Pending(reply) => self.reconcile_later(part, reply, &judgement, times),
                Awaited::Ready(of_part) => {
                    if self.reconcile_now(&part, &of_part, &judgement, times) {
                        let keys = part.charges.iter().map(|charge| charge.key);
                        give_backs.extend(settle(&self.store, &self.knowledge, keys));
                    }
                }
            }
        }
        for index in 0..charges.len() {
            if readings[index].spent && !judgement.admission.spends(index) {
                unspend(&charges[index..], &mut readings[index..]);
            }
        }
        // The caller's next request may go to another replica, so its room should be back by then.
        if !give_backs.is_empty() {
            let _ = timeout_at(times.deadline, join_all(give_backs)).await;
        }
        readings
    }

    /// Returns whether the part has charges to give back.
    fn reconcile_now(
        &self,
        part: &Part,
        readings: &Readings,
        judgement: &Judgement,
        times: Times,
    ) -> bool {
        let knowledge = &*self.knowledge;
        let mut gives_back = false;
        for ((charge, reading), &index) in part.charges.iter().zip(readings).zip(&part.indices) {
            if !is_from_store(reading) {
                knowledge.reconcile(charge, judgement.items[index], reading, times.sent);
                continue;
            }
            let took_effect = charge.terms.takes_effect(reading.spent);
            let should_have = charge.terms.takes_effect(judgement.admission.spends(index));
            if took_effect && !should_have {
                knowledge.give_back(charge, reading, knowledge.now());
                gives_back = true;
            }
        }
        gives_back
    }

    /// Goes on waiting for a reply that no call waits for any more.
    fn reconcile_later(
        &self,
        part: Part,
        reply: BoxFuture<'static, Readings>,
        judgement: &Judgement,
        times: Times,
    ) {
        let items: Items = part
            .indices
            .iter()
            .map(|index| judgement.items[*index])
            .collect();
        part.charges.mark_late();
        // A part that took effect here keeps its turn, so that later calls are decided after it.
        let took_effect = items.iter().any(Option::is_some);
        // A refund gives its turn up, since it must not overtake another replica's usage.
        let has_refund = part.charges.iter().any(|charge| !charge.terms.needs_room());
        if !took_effect || (has_refund && self.knowledge.fleet.size() > 1) {
            part.charges.withdraw();
        }
        let knowledge = self.knowledge.clone();
        knowledge.unanswered.fetch_add(1, Ordering::Relaxed);
        tokio::spawn(async move {
            let readings = reply.await;
            if readings.iter().all(is_from_store) {
                knowledge.lateness.note(times.sent, knowledge.now());
            }
            for ((charge, reading), item) in part.charges.iter().zip(&readings).zip(items) {
                knowledge.reconcile(charge, item, reading, times.sent);
            }
            knowledge.unanswered.fetch_sub(1, Ordering::Relaxed);
        });
    }
}

/// `None` if the reply is not there by the deadline.
async fn wait_for(
    reply: &mut (impl Future<Output = Readings> + Unpin),
    deadline: Instant,
) -> Option<Readings> {
    if let Ok(readings) = timeout_at(deadline, &mut *reply).await {
        return Some(readings);
    }
    if deadline.elapsed() < OVERSLEPT_FROM {
        return None;
    }
    timeout(CATCHING_UP, reply).await.ok()
}

/// Makes the readings show that the first charge was not spent, since its request was refused.
fn unspend(charges: &[Charge], readings: &mut [Reading]) {
    let undone = &charges[0];
    readings[0].spent = false;
    for (charge, reading) in charges.iter().zip(readings) {
        if charge.key == undone.key {
            reading.take_back(&undone.terms, &charge.terms);
        }
    }
}

fn is_from_store(reading: &Reading) -> bool {
    reading.decided_by == DecidedBy::Store
}

/// Whether the store decided every charge, and so that nothing can be left to give back.
///
/// While a slot is being moved, Redis decides even one shard's counters one by one.
fn is_whole_decision(readings: &[Reading]) -> bool {
    let is_like_the_first = |reading: &Reading| reading.spent == readings[0].spent;
    readings.iter().all(is_from_store) && readings.iter().all(is_like_the_first)
}
