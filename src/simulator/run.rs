//! One counter, asked as the service would ask it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use serde::Serialize;

use super::Workload;
use crate::algorithm::{Counter, Limit, Terms};
use crate::clock::{Micros, SECOND, whole_seconds};
use crate::limiter::Answer;
use crate::store::Reading;

/// What a client gets for one request. `limit`, `remaining`, `reset` and `retry_after` are the values of its headers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Reply {
    pub at: Micros,
    pub allowed: bool,
    pub limit: u64,
    pub remaining: u64,
    pub reset: u64,
    pub retry_after: Option<u64>,
    /// How long a leaky bucket held it.
    pub delay: Micros,
}

pub(super) struct Gate {
    terms: Terms,
    counter: Counter,
}

impl Gate {
    pub fn new(limit: Limit) -> Self {
        Self {
            counter: Counter::new(limit.algorithm),
            terms: Terms::spend(limit, 1),
        }
    }

    pub fn limit(&self) -> &Limit {
        &self.terms.limit
    }

    pub fn ask(&mut self, now: Micros) -> Reply {
        let terms = &self.terms;
        let fits = self.counter.snapshot(terms, now).fits(terms, now);
        self.counter.record(terms, fits, now);
        let snapshot = self.counter.snapshot(terms, now);
        let standing = Answer::Read(Reading {
            fits,
            spent: fits,
            snapshot,
            now,
        })
        .standing(terms);
        let (remaining, reset) =
            standing.map_or((0, 0), |at| (at.remaining, whole_seconds(at.reset_after)));
        let (retry_after, delay) = if fits {
            (None, snapshot.delay(terms))
        } else {
            (Some(reset), 0)
        };
        Reply {
            at: now,
            allowed: fits,
            limit: terms.limit.capacity,
            remaining,
            reset,
            retry_after,
            delay,
        }
    }

    /// The tokens, or places, that are free.
    pub fn level(&self, now: Micros) -> f64 {
        self.limit().capacity as f64
            - self
                .counter
                .snapshot(&self.terms, now)
                .usage(self.limit(), now)
    }
}

/// One algorithm's answers to a workload.
pub struct Run {
    pub limit: Limit,
    /// In order of time, retries included. The first is always allowed.
    pub replies: Vec<Reply>,
    /// Just after the last request.
    pub(super) final_level: f64,
}

impl Run {
    pub(super) fn new(limit: Limit, workload: &Workload) -> Self {
        let (mut gate, mut replies, mut final_level) = (Gate::new(limit.clone()), Vec::new(), 0.0);
        let first_tries = workload
            .arrivals
            .iter()
            .enumerate()
            .map(|(client, at)| Reverse((*at, client, 0)));
        let mut due: BinaryHeap<_> = first_tries.collect();
        while let Some(Reverse((at, client, attempt))) = due.pop() {
            let reply = gate.ask(at);
            if let Some(wait) = reply.retry_after.filter(|_| attempt < workload.retries) {
                due.push(Reverse((
                    at + wait * SECOND + workload.jitter(client, attempt),
                    client,
                    attempt + 1,
                )));
            }
            replies.push(reply);
            final_level = gate.level(at);
        }
        Self {
            limit,
            replies,
            final_level,
        }
    }

    pub(super) fn accepted(&self) -> impl Iterator<Item = &Reply> {
        self.replies.iter().filter(|reply| reply.allowed)
    }

    /// The times of the first request and the last.
    pub(super) fn span(&self) -> (Micros, Micros) {
        (self.replies[0].at, self.replies[self.replies.len() - 1].at)
    }
}
