//! Looks at, or clears, the counters of one descriptor.

use tokio::time::Instant;

use super::answer::Answer;
use super::{Descriptor, Limiter, Plan, Request};
use crate::algorithm::Limit;
use crate::model::Role;
use crate::model::clock::Micros;
use crate::model::text::quoted;
use crate::policy::Policy;

#[derive(Clone, Debug, PartialEq)]
pub struct CounterState {
    pub rule: String,
    pub limit: Limit,
    pub shadow: bool,
    /// Rounded up. It exceeds the capacity while the caller is in debt.
    pub used: u64,
    pub remaining: u64,
    pub reset_after: Micros,
    /// The wait until a request of cost 1 passes; 0 if one does now.
    pub retry_after: Micros,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum InspectError {
    #[error("this descriptor has no counter: {0}")]
    NoCounter(String),
    #[error("{0}")]
    Store(String),
}

impl Limiter {
    /// Spends nothing, and counts in no metric of decisions.
    pub async fn inspect(
        &self,
        domain: &str,
        descriptor: Descriptor,
    ) -> Result<Vec<CounterState>, InspectError> {
        let (policy, request) = (self.engine.policy(), check(domain, descriptor));
        self.states(&plan(&policy, &request)?).await
    }

    /// Returns the counters as they were.
    pub async fn reset(
        &self,
        domain: &str,
        descriptor: Descriptor,
    ) -> Result<Vec<CounterState>, InspectError> {
        let (policy, request) = (self.engine.policy(), check(domain, descriptor));
        let plan = plan(&policy, &request)?;
        let (before, keys) = (
            self.states(&plan).await?,
            plan.charges
                .iter()
                .map(|charge| charge.key)
                .collect::<Vec<_>>(),
        );
        self.store
            .reset(&keys)
            .await
            .map_err(|error| InspectError::Store(error.to_string()))?;
        self.engine.memory.reset(&keys);
        keys.iter().for_each(|key| {
            self.engine
                .refusals
                .forget(*key, self.engine.clock.steady())
        });
        Ok(before)
    }

    async fn states(&self, plan: &Plan<'_>) -> Result<Vec<CounterState>, InspectError> {
        let readings = self
            .store
            .decide(
                &plan.charges,
                Instant::now() + self.engine.settings.store_timeout,
            )
            .await;
        let states = plan.charges.iter().zip(&plan.origins).zip(readings).map(
            |((charge, origin), reading)| {
                let reading = reading
                    .ok_or_else(|| InspectError::Store("Redis did not answer".to_owned()))?;
                let (limit, snapshot, now) = (&charge.terms.limit, reading.snapshot, reading.now);
                Ok(CounterState {
                    rule: origin.label().to_owned(),
                    limit: limit.clone(),
                    shadow: charge.role == Role::Shadow,
                    used: snapshot.held(limit, now),
                    remaining: snapshot.remaining(limit, now),
                    reset_after: snapshot.reset_after(limit, now),
                    retry_after: Answer::Read(reading).retry_after(&charge.terms),
                })
            },
        );
        states.collect()
    }
}

fn check(domain: &str, descriptor: Descriptor) -> Request {
    Request::new(
        domain,
        [Descriptor {
            cost: Some(0),
            refund: false,
            ..descriptor
        }],
    )
}

fn plan<'a>(policy: &'a Policy, request: &'a Request) -> Result<Plan<'a>, InspectError> {
    let plan = Plan::new(policy, request, false);
    let reason = match plan.matches.first() {
        _ if !plan.charges.is_empty() => return Ok(plan),
        None => format!("the policy has no domain {}", quoted(&request.domain)),
        Some(matched) => matched
            .path
            .stop()
            .map_or("it is exempt or unlimited".to_owned(), |stop| {
                stop.to_string()
            }),
    };
    Err(InspectError::NoCounter(reason))
}
