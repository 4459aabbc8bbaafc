//! One caller under one limit, asked as a proxy would ask the service.

use serde::Serialize;

use crate::algorithm::Limit;
use crate::limiter::{Descriptor, Rehearsal, Request};
use crate::model::clock::{Micros, whole_seconds};
use crate::policy::Policy;

const DOMAIN: &str = "simulator";
const KEY: &str = "caller";

/// What a client gets for one request. `limit`, `remaining`, `reset` and `retry_after` are the
/// values of its headers.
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
    limit: Limit,
    policy: Policy,
    rehearsal: Rehearsal,
    request: Request,
    /// The same request with a cost of 0, which only looks.
    check: Request,
}

impl Gate {
    pub(super) fn new(limit: Limit) -> Self {
        let caller = Descriptor::new([(KEY, "")]);
        let only_looking = Descriptor {
            cost: Some(0),
            ..caller.clone()
        };
        Self {
            policy: Policy::of_one_limit(DOMAIN, KEY, limit.clone()),
            limit,
            rehearsal: Rehearsal::new(1),
            request: Request::new(DOMAIN, [caller]),
            check: Request::new(DOMAIN, [only_looking]),
        }
    }

    pub(super) fn limit(&self) -> &Limit {
        &self.limit
    }

    pub(super) fn ask(&mut self, now: Micros) -> Reply {
        let verdict = self
            .rehearsal
            .decide(&self.policy, &self.request, now, |decision| {
                decision.verdict()
            });
        let standing = verdict.headline();
        let retry_after = verdict
            .refusal
            .as_ref()
            .and_then(|refusal| refusal.retry_after);
        Reply {
            at: now,
            allowed: verdict.is_allowed(),
            limit: self.limit.capacity,
            remaining: standing.map_or(0, |standing| standing.remaining),
            reset: standing.map_or(0, |standing| whole_seconds(standing.reset_after)),
            retry_after: retry_after.map(whole_seconds),
            delay: verdict.delay,
        }
    }

    /// What is free of the capacity, with the fraction that a verdict leaves out.
    pub(super) fn level(&self, now: Micros) -> f64 {
        let counter = self
            .rehearsal
            .decide(&self.policy, &self.check, now, |decision| {
                decision
                    .charges()
                    .find_map(|decided| decided.reading.snapshot)
            });
        self.limit.capacity as f64 - counter.unwrap_or_default().usage(&self.limit, now)
    }
}
