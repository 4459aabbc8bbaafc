//! Sends a whole workload through one limit.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::gate::{Gate, Reply};
use super::workload::Workload;
use crate::algorithm::Limit;
use crate::model::clock::{Micros, SECOND};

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
        let mut gate = Gate::new(limit.clone());
        let mut replies: Vec<Reply> = Vec::new();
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
        }
        let final_level = replies.last().map_or(0.0, |last| gate.level(last.at));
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
