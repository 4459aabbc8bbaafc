//! Looks at, or clears, the counters of one descriptor.

use tokio::time::Instant;

use super::{Descriptor, Limiter, Plan, Request};
use crate::algorithm::{Action, Limit, Terms};
use crate::model::Role;
use crate::model::clock::Micros;
use crate::model::text::quoted;
use crate::policy::Policy;
use crate::store::{Charge, Charges, DecidedBy, Store, Unavailable};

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
    pub ban: Option<BanState>,
}

/// Where a caller stands with a limit's ban.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BanState {
    /// The refusals that count toward the next ban, and how many start it.
    pub strikes: u64,
    pub after: u64,
    /// What is left of the ban; 0 if there is none.
    pub ends_after: Micros,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum InspectError {
    #[error("this descriptor has no counter: {0}")]
    NoCounter(String),
    #[error(transparent)]
    Store(#[from] Unavailable),
}

impl Limiter {
    /// Spends nothing, and counts in no metric of decisions.
    pub async fn inspect(
        &self,
        domain: &str,
        descriptor: Descriptor,
    ) -> Result<Vec<CounterState>, InspectError> {
        let policy = self.engine.policy();
        let request = only_looking(domain, descriptor);
        self.states(&plan(&policy, &request)?).await
    }

    /// Returns the counters as they were.
    pub async fn reset(
        &self,
        domain: &str,
        descriptor: Descriptor,
    ) -> Result<Vec<CounterState>, InspectError> {
        let policy = self.engine.policy();
        let request = only_looking(domain, descriptor);
        let plan = plan(&policy, &request)?;
        let before = self.states(&plan).await?;
        let keys: Vec<_> = plan.charges.iter().map(|charge| charge.key).collect();
        self.store.reset(&keys).await?;
        Ok(before)
    }

    async fn states(&self, plan: &Plan<'_>) -> Result<Vec<CounterState>, InspectError> {
        // As shadow charges they count as nobody's refusals, and no flood is answered in their
        // place.
        let look = |charge: &Charge| Charge {
            role: Role::Shadow,
            terms: Terms {
                action: Action::Spend,
                ..charge.terms.clone()
            },
            ..charge.clone()
        };
        let looks: Charges = plan.charges.iter().map(look).collect();
        let deadline = Instant::now() + self.engine.settings.store_timeout;
        let readings = self.store.decide(&looks, deadline).await;

        let mut states = Vec::<CounterState>::new();
        for ((charge, origin), reading) in plan.charges.iter().zip(&plan.origins).zip(readings) {
            let (DecidedBy::Store, Some(counter)) = (reading.decided_by, reading.snapshot) else {
                return Err(Unavailable("it did not answer".to_owned()).into());
            };
            let limit = &charge.terms.limit;
            if let Some(guarded) = states.last_mut().filter(|_| charge.is_ban()) {
                let ends_after = counter.reset_after(limit, reading.now);
                guarded.retry_after = guarded.retry_after.max(ends_after);
                guarded.ban = Some(BanState {
                    strikes: counter.conduct().strikes.into(),
                    after: limit.count,
                    ends_after,
                });
                continue;
            }
            states.push(CounterState {
                rule: origin.label().to_owned(),
                limit: limit.clone(),
                shadow: charge.role == Role::Shadow,
                used: counter.held(limit, reading.now),
                remaining: counter.remaining(limit, reading.now),
                reset_after: counter.reset_after(limit, reading.now),
                retry_after: reading.retry_after(&charge.terms),
                ban: None,
            });
        }
        Ok(states)
    }
}

fn only_looking(domain: &str, descriptor: Descriptor) -> Request {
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
    let mut plan = Plan::new(policy, request, false);
    plan.drop_claims();
    if !plan.charges.is_empty() {
        return Ok(plan);
    }
    let reason = match plan.matches.first().map(|matched| matched.path.stop()) {
        None => format!("the policy has no domain {}", quoted(&request.domain)),
        Some(None) => "it is exempt or unlimited".to_owned(),
        Some(Some(stop)) => stop.to_string(),
    };
    Err(InspectError::NoCounter(reason))
}
