//! Looks at, or clears, the counters of one caller.

use tokio::time::Instant;

use super::decide::Limiter;
use super::plan::{CallerLimits, Origin, Plan};
use super::request::{Descriptor, Override, Request};
use crate::algorithm::{Action, Algorithm, Calendar, Limit, Terms};
use crate::grants::{Access, Caller, Kind, Record, Who};
use crate::model::Role;
use crate::model::clock::Micros;
use crate::policy::Policy;
use crate::store::{
    Charge, Charges, CounterKey, DecidedBy, DescriptorId, Reading, Store, Unavailable,
};

/// Asks how a request would fare.
#[derive(Clone, Debug)]
pub struct Inquiry {
    pub who: Who,
    /// The override that the request carries.
    pub limit: Option<Override>,
    pub cost: u64,
}

/// What applies to a caller, by the policy and its grants.
#[derive(Debug)]
pub struct Explanation {
    pub caller: Caller,
    pub plan: Option<String>,
    pub access: Option<Access>,
    /// Its own grants, and the block or allow that covers it.
    pub grants: Vec<Record>,
    pub limits: Vec<LimitInForce>,
    pub cost: u64,
    charges: Charges,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LimitInForce {
    pub rule: String,
    /// It is empty if the limit has none.
    pub name: String,
    pub limit: Limit,
    /// As a shadow, it counts the whole service's shadow mode too.
    pub role: Role,
    /// The grants that have made it what it is.
    pub granted_by: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CounterState {
    pub of: LimitInForce,
    /// Rounded up. It exceeds the capacity while the caller is in debt.
    pub used: u64,
    pub remaining: u64,
    pub reset_after: Micros,
    /// The wait until the request fits; 0 if it does now.
    pub retry_after: Micros,
    /// No wait helps, since the cost exceeds the capacity.
    pub never_fits: bool,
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
#[error("this descriptor has no counter: {0}")]
pub struct NoCounter(String);

impl Limiter {
    /// It asks no store.
    pub fn explain(&self, inquiry: &Inquiry) -> Result<Explanation, NoCounter> {
        let policy = self.engine.policy();
        let grants = &self.engine.grants;
        let subject = inquiry.who.find(&policy).map_err(NoCounter)?;
        let (entries, named, access) = match &inquiry.who {
            Who::Named(caller) => (
                caller.keys(),
                Some(caller),
                grants.access_of(caller.id(), 0),
            ),
            Who::Entries { entries, .. } => {
                let entries = subject.domain.keys.respell_all(entries);
                let access = grants.access(&subject.domain.name, [&entries[..]].into_iter());
                (entries, None, access.map(|access| *access))
            }
        };
        let descriptor = Descriptor {
            entries,
            cost: Some(0),
            refund: false,
            limit: inquiry.limit,
        };
        let request = Request::new(&subject.domain.name, [descriptor]);
        let plan = Plan::of_one(&policy, subject.domain, &request, named, grants);

        let mut records: Vec<Record> = Vec::new();
        for caller in subject
            .callers()
            .chain(access.as_ref().map(|access| &access.caller))
        {
            let is_new = records
                .iter()
                .all(|record| record.caller.id() != caller.id());
            records.extend(
                grants
                    .get(caller.id())
                    .filter(|record| is_new && record.holding(grants.now()).next().is_some()),
            );
        }
        let owner = plan.matches[0].limits.owner;
        if plan.charges.is_empty()
            && records.is_empty()
            && !owner.is_some_and(|owner| owner.is_plan)
        {
            return Err(NoCounter(
                subject
                    .counted
                    .err()
                    .unwrap_or("it is unlimited, or its rule is gone".to_owned()),
            ));
        }
        Ok(Explanation {
            caller: subject.caller().clone(),
            plan: owner
                .filter(|owner| owner.is_plan)
                .map(|plan| plan.key.to_string()),
            access,
            grants: records,
            limits: self.limits_of(&plan),
            cost: inquiry.cost,
            charges: plan
                .charges
                .iter()
                .map(|charge| look_at(charge, inquiry.cost))
                .collect(),
        })
    }

    fn limits_of(&self, plan: &Plan) -> Vec<LimitInForce> {
        let settings = &self.engine.settings;
        let limits = &plan.matches[0].limits;
        let record = self.engine.grants.get(limits.identity).unwrap_or_default();
        let now = self.engine.grants.now();
        let charges = plan
            .charges
            .iter()
            .zip(&plan.origins)
            .filter(|(charge, _)| !charge.is_ban());
        let describe = |(charge, origin): (&Charge, &Origin)| {
            let limit = &charge.terms.limit;
            let is_of_the_plan = |name: &str| {
                limits
                    .owner
                    .is_some_and(|owner| owner.is_plan && *owner.key == *name)
            };
            let facts = [
                record
                    .newest(Kind::Plan, now)
                    .filter(|fact| is_of_the_plan(&fact.text)),
                record
                    .holding(now)
                    .rfind(|fact| fact.is(Kind::Set) && fact.text == origin.name()),
                record
                    .newest(Kind::ResetsOn, now)
                    .filter(|_| limit.calendar.as_ref().is_some_and(Calendar::is_monthly)),
            ];
            let facts = facts
                .into_iter()
                .flatten()
                .filter(|_| origin.rule.is_some());
            LimitInForce {
                rule: origin.label().to_owned(),
                name: origin.name().to_owned(),
                limit: limit.clone(),
                role: match charge.role {
                    _ if settings.shadow_mode => Role::Shadow,
                    Role::Enforced if settings.quota_mode => Role::Quota,
                    role => role,
                },
                granted_by: facts.map(ToString::to_string).collect(),
            }
        };
        charges.map(describe).collect()
    }

    /// How each of the limits stands. It spends nothing, and counts in no metric of decisions.
    pub async fn inspect(
        &self,
        explanation: &Explanation,
    ) -> Result<Vec<CounterState>, Unavailable> {
        let readings = self.read(&explanation.charges).await?;
        let mut limits = explanation.limits.iter();
        let mut states = Vec::<CounterState>::new();
        for (charge, reading) in explanation.charges.iter().zip(readings) {
            let Terms { limit, .. } = &charge.terms;
            let counter = reading.snapshot.unwrap_or_default();
            let reset_after = counter.reset_after(limit, reading.now);
            if let Some(guarded) = states.last_mut().filter(|_| charge.is_ban()) {
                guarded.retry_after = guarded.retry_after.max(reset_after);
                guarded.ban = Some(BanState {
                    strikes: counter.conduct().strikes.into(),
                    after: limit.count,
                    ends_after: reset_after,
                });
            } else if let Some(of) = limits.next() {
                states.push(CounterState {
                    of: of.clone(),
                    used: counter.held(limit, reading.now),
                    remaining: counter.remaining(limit, reading.now),
                    reset_after,
                    retry_after: reading.retry_after(&charge.terms),
                    never_fits: charge.terms.needed() > limit.capacity,
                    ban: None,
                });
            }
        }
        Ok(states)
    }

    /// Clears the caller's counters and bans, and leaves its grants. Returns them as they were.
    pub async fn reset(&self, explanation: &Explanation) -> Result<Vec<CounterState>, Unavailable> {
        let before = self.inspect(explanation).await?;
        let keys: Vec<_> = explanation
            .charges
            .iter()
            .map(|charge| charge.key)
            .collect();
        self.store.reset(&keys).await?;
        Ok(before)
    }

    /// The limit that a counter has now, if its caller still has such a one.
    pub(crate) fn limit_of_counter(
        &self,
        policy: &Policy,
        caller: &Caller,
        key: CounterKey,
    ) -> Option<Limit> {
        let limits = CallerLimits::of(
            caller.id(),
            policy.node_with_id(caller.node)?,
            policy,
            Some(&self.engine.grants),
        );
        limits.limit_of_counter(key)
    }

    /// How these counters stand.
    pub(crate) async fn read_counters(
        &self,
        counters: impl Iterator<Item = (CounterKey, Limit)>,
    ) -> Result<Vec<Reading>, Unavailable> {
        let looks =
            counters.map(|(key, limit)| look_at(&Charge::new(key, Terms::spend(limit, 0)), 1));
        self.read(&looks.collect()).await
    }

    /// Makes the month under way end on the billing day that each of these callers has now.
    pub(crate) async fn realign(&self, callers: &[(DescriptorId, u64)]) -> Result<(), Unavailable> {
        let policy = self.engine.policy();
        let mut charges = Vec::new();
        for (identity, node) in callers {
            let Some(node) = policy.node_with_id(*node) else {
                continue;
            };
            let limits = CallerLimits::of(*identity, node, &policy, Some(&self.engine.grants));
            let monthly = limits
                .counters()
                .filter(|(_, limit)| limit.calendar.as_ref().is_some_and(Calendar::is_monthly));
            charges.extend(monthly.map(|(key, limit)| {
                Charge::new(key, Terms::new(limit, Action::Realign, 0)).as_settlement()
            }));
        }
        self.read(&charges.into()).await.map(drop)
    }

    /// Fails unless the store itself answers.
    async fn read(&self, charges: &Charges) -> Result<Vec<Reading>, Unavailable> {
        let deadline = Instant::now() + self.engine.settings.store_timeout;
        let readings = self.store.decide(charges, deadline).await;
        if readings
            .iter()
            .any(|reading| reading.decided_by != DecidedBy::Store)
        {
            return Err(Unavailable("it did not answer".to_owned()));
        }
        Ok(readings.into_vec())
    }
}

/// A charge that changes nothing, and fits only if this cost would.
fn look_at(charge: &Charge, cost: u64) -> Charge {
    // As a shadow it counts as nobody's refusal, and no flood is answered in its place.
    let mut look = charge.as_settlement();
    look.drop_claim();
    let counts_costs = !charge.is_ban() && charge.terms.limit.algorithm != Algorithm::Concurrent;
    look.terms.ahead = if counts_costs {
        cost.clamp(1, Terms::MAX_COST) - 1
    } else {
        0
    };
    look.terms.action = Action::Spend;
    look.terms.cost = 0;
    look
}
