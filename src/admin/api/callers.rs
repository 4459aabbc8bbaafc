//! One caller's limits, counters and grants.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::extract::rejection::JsonRejection;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::grants::GrantView;
use super::subject::{Named, Subject, seconds};
use crate::admin::problem::{Answer, Problem};
use crate::fleet::Fleet;
use crate::limiter::{CounterState, Explanation, Inquiry, LimitInForce};
use crate::model::Role;
use crate::telemetry::EventKind;

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Question {
    #[serde(flatten)]
    pub subject: Subject,
    /// The override that its requests carry, such as `100/1m`.
    pub limit: Option<String>,
    /// The cost of its next request. The default is 1.
    pub cost: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct CallerView {
    #[serde(flatten)]
    pub named: Named,
    pub plan: Option<String>,
    /// Its own grants, and the block or allow that covers it.
    pub grants: Vec<GrantView>,
    /// A block refuses its requests, whatever its counters say.
    pub blocked: bool,
    /// An allow lets its requests pass, whatever its counters say.
    pub allowed: bool,
    /// The whole service is in shadow mode, so every request passes.
    pub shadow_mode: bool,
    /// The cost that was assumed.
    pub cost: u64,
    pub limits: Vec<LimitView>,
    /// There is one for each limit, unless the call reads no counters.
    pub counters: Vec<CounterView>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct LimitView {
    pub rule: String,
    /// The name by which a grant sets it. It is empty if it has none.
    pub name: String,
    pub limit: String,
    pub capacity: u64,
    /// It refuses nothing.
    pub shadow: bool,
    /// It refuses only if the request's other quotas are spent too.
    pub quota: bool,
    /// The grants that have made it what it is.
    pub granted_by: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct CounterView {
    #[serde(flatten)]
    pub of: LimitView,
    pub used: u64,
    pub remaining: u64,
    /// It would refuse the request now.
    pub blocked: bool,
    /// The cost exceeds the capacity, so no wait helps.
    pub never_fits: bool,
    pub retry_after_seconds: f64,
    pub reset_after_seconds: f64,
    /// Only a limit that can ban has this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ban: Option<BanView>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct BanView {
    /// The refusals that count toward the next ban.
    pub strikes: u64,
    /// So many start it.
    pub after: u64,
    /// It is 0 unless the caller is banned.
    pub ends_after_seconds: f64,
}

impl From<&LimitInForce> for LimitView {
    fn from(limit: &LimitInForce) -> Self {
        Self {
            rule: limit.rule.clone(),
            name: limit.name.clone(),
            limit: limit.limit.to_string(),
            capacity: limit.limit.capacity,
            shadow: limit.role == Role::Shadow,
            quota: limit.role == Role::Quota,
            granted_by: limit.granted_by.clone(),
        }
    }
}

impl From<&CounterState> for CounterView {
    fn from(state: &CounterState) -> Self {
        Self {
            of: (&state.of).into(),
            used: state.used,
            remaining: state.remaining,
            blocked: state.retry_after > 0 && state.of.role != Role::Shadow,
            never_fits: state.never_fits,
            retry_after_seconds: seconds(state.retry_after),
            reset_after_seconds: seconds(state.reset_after),
            ban: state.ban.map(|ban| BanView {
                strikes: ban.strikes,
                after: ban.after,
                ends_after_seconds: seconds(ban.ends_after),
            }),
        }
    }
}

type Asked = Result<Json<Question>, JsonRejection>;

pub(super) async fn explain(State(fleet): State<Arc<Fleet>>, asked: Asked) -> Answer<CallerView> {
    Ok(view(&fleet, &find(&fleet, asked)?, &[]))
}

pub(super) async fn inspect(State(fleet): State<Arc<Fleet>>, asked: Asked) -> Answer<CallerView> {
    let explanation = find(&fleet, asked)?;
    let states = fleet.limiter.inspect(&explanation).await?;
    Ok(view(&fleet, &explanation, &states))
}

pub(super) async fn reset(State(fleet): State<Arc<Fleet>>, asked: Asked) -> Answer<CallerView> {
    let explanation = find(&fleet, asked)?;
    let before = fleet.limiter.reset(&explanation).await?;
    fleet.save_counters().await;
    // A rule's path may hold a secret value, so a limit without a name goes by its rate.
    let cleared = before
        .iter()
        .map(|CounterState { of, used, .. }| match &*of.name {
            "" => format!("{} was at {used}", of.limit),
            name => format!("{name} was at {used}"),
        });
    let cleared: Vec<_> = cleared.collect();
    let what = format!("had its counters reset: {}", cleared.join("; "));
    let event = fleet.event_of(EventKind::Reset, &explanation.caller, &what, cleared.into());
    fleet.engine().events.emit(event);
    Ok(view(&fleet, &explanation, &before))
}

fn find(fleet: &Fleet, asked: Asked) -> Result<Explanation, Problem> {
    let Json(question) = asked?;
    let inquiry = Inquiry {
        who: question.subject.who()?,
        limit: question.limit.as_deref().map(str::parse).transpose()?,
        cost: question.cost.unwrap_or(1).max(1),
    };
    Ok(fleet.limiter.explain(&inquiry)?)
}

fn view(fleet: &Fleet, explanation: &Explanation, states: &[CounterState]) -> Json<CallerView> {
    let engine = fleet.engine();
    let policy = engine.policy();
    let is_block = explanation.access.as_ref().map(|access| access.is_block);
    Json(CallerView {
        named: Named::of(&explanation.caller, &policy, &engine.grants),
        plan: explanation.plan.clone(),
        grants: explanation
            .grants
            .iter()
            .map(|record| GrantView::of(record, &policy, &engine.grants))
            .collect(),
        blocked: is_block == Some(true),
        allowed: is_block == Some(false),
        shadow_mode: engine.is_in_shadow_mode(),
        cost: explanation.cost,
        limits: explanation.limits.iter().map(Into::into).collect(),
        counters: states.iter().map(Into::into).collect(),
    })
}
