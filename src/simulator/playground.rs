//! Counters that people send requests to by hand. Each visitor has one, and keeps its clock.

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::gate::Gate;
use super::{Allowance, Reply};
use crate::algorithm::{Algorithm, Unit};
use crate::model::clock::Micros;

const MOST_PLAYGROUNDS: usize = 64;
const MOST_REQUESTS_IN_A_STEP: usize = 1_000;
const LATEST: Micros = 100 * Unit::Year.micros();

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Step {
    /// Chosen by the visitor. A new one, or another limit, starts afresh.
    pub id: u32,
    pub algorithm: Algorithm,
    pub allowance: Allowance,
    /// The times of the requests since the last step, in order.
    pub requests: Vec<Micros>,
    pub now: Micros,
}

#[derive(Debug, Serialize)]
pub(crate) struct Stepped {
    pub replies: Vec<Reply>,
    /// What is free at `now`, of `capacity`.
    pub level: f64,
    pub capacity: u64,
    pub refill_per_second: f64,
}

/// The one that was used longest ago comes first, and makes way for a new one.
#[derive(Default)]
pub(crate) struct Playgrounds(IndexMap<u32, Gate>);

impl Playgrounds {
    pub(crate) fn step(
        &mut self,
        Step {
            id,
            algorithm,
            allowance,
            requests,
            now,
        }: Step,
    ) -> Result<Stepped> {
        let limit = allowance.usable_under(algorithm)?;
        ensure!(
            requests.len() <= MOST_REQUESTS_IN_A_STEP,
            "a step takes at most {MOST_REQUESTS_IN_A_STEP} requests"
        );
        ensure!(
            requests.iter().chain([&now, &LATEST]).is_sorted(),
            "times must be in order, and within 100 years"
        );
        let kept = self
            .0
            .shift_remove(&id)
            .filter(|gate| *gate.limit() == limit);
        let mut gate = kept.unwrap_or_else(|| Gate::new(limit));
        let stepped = Stepped {
            replies: requests.into_iter().map(|at| gate.ask(at)).collect(),
            level: gate.level(now),
            capacity: gate.limit().capacity,
            refill_per_second: allowance.per_second(),
        };
        if self.0.len() == MOST_PLAYGROUNDS {
            self.0.shift_remove_index(0);
        }
        self.0.insert(id, gate);
        Ok(stepped)
    }
}
