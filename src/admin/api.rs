//! The admin API. Values from requests may be credentials, so they go out shortened unless `reveal`
//! is set.

use std::sync::Arc;

use axum::extract::rejection::JsonRejection;
use axum::extract::{Query, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use http::StatusCode;
use serde::{Deserialize, Serialize};

use crate::limiter::Limiter;
use crate::limiter::{
    BanState, CounterState, Descriptor, InspectError, Override, RefusedCaller, RuleTotals,
};
use crate::model::clock::{Micros, SECOND};
use crate::model::text::{printable, shortened};
use crate::net::http::in_background;

const MOST_RULES_LISTED: usize = 1_000;
const MOST_CALLERS_LISTED: usize = 50;

pub(super) fn routes() -> Router<Arc<Limiter>> {
    Router::new()
        .route("/api/policy", get(policy))
        .route("/api/top", get(top))
        .route("/api/inspect", post(inspect))
        .route("/api/reset", post(reset))
}

/// Sent as `{"error": "..."}`.
pub(super) struct Problem(pub StatusCode, pub String);

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.0, Json(serde_json::json!({ "error": self.1 }))).into_response()
    }
}

impl From<JsonRejection> for Problem {
    fn from(rejection: JsonRejection) -> Self {
        Self(rejection.status(), rejection.body_text())
    }
}

impl From<InspectError> for Problem {
    fn from(error: InspectError) -> Self {
        let missing = matches!(error, InspectError::NoCounter(_));
        Self(
            if missing {
                StatusCode::NOT_FOUND
            } else {
                StatusCode::SERVICE_UNAVAILABLE
            },
            error.to_string(),
        )
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct PolicyView {
    pub version: String,
    pub store: String,
    pub store_failing: bool,
    pub domains: Vec<String>,
    pub rule_count: usize,
    /// The first thousand.
    pub rules: Vec<crate::policy::RuleSummary>,
}

async fn policy(State(limiter): State<Arc<Limiter>>) -> Json<PolicyView> {
    let engine = limiter.engine();
    let policy = engine.policy();
    Json(PolicyView {
        version: policy.version().to_owned(),
        store: engine.storage.describe(),
        store_failing: engine.storage.is_failing(),
        domains: policy
            .domains()
            .iter()
            .map(|domain| domain.name.clone())
            .collect(),
        rule_count: policy.rule_count(),
        rules: policy
            .rules()
            .take(MOST_RULES_LISTED)
            .map(|(node, rule)| policy.summarize(node, rule))
            .collect(),
    })
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct EntryText {
    pub key: String,
    pub value: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Top {
    /// Totals since this replica started, for the busiest thousand.
    pub rules: Vec<RuleTotals>,
    pub refused: Vec<RefusedView>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct RefusedView {
    pub domain: String,
    pub rule: String,
    pub entries: Vec<EntryText>,
    /// The entries are exactly as they were sent, and so can be inspected.
    pub exact: bool,
    /// The rule is in shadow mode, so it only would have refused.
    pub shadow: bool,
    pub refusals: u64,
}

#[derive(Deserialize)]
struct TopQuery {
    #[serde(default)]
    reveal: bool,
}

async fn top(
    State(limiter): State<Arc<Limiter>>,
    Query(TopQuery { reveal }): Query<TopQuery>,
) -> Result<Json<Top>, StatusCode> {
    let view = move |RefusedCaller {
                         domain,
                         rule,
                         entries: sent,
                         whole,
                         shadow,
                         refusals,
                         ..
                     }| {
        let show = |value: &[u8]| {
            if reveal {
                printable(value, usize::MAX)
            } else {
                shortened(value)
            }
        };
        let entries: Vec<_> = sent
            .iter()
            .map(|entry| EntryText {
                key: printable(&entry.key, 128),
                value: show(&entry.value),
            })
            .collect();
        let exact = whole
            && sent
                .iter()
                .zip(&entries)
                .all(|(sent, shown)| sent.key == shown.key && sent.value == shown.value);
        RefusedView {
            domain,
            rule,
            entries,
            exact,
            shadow,
            refusals,
        }
    };
    let gather = in_background(move || {
        let engine = limiter.engine();
        let mut rules = engine.rule_totals();
        rules.sort_by(|left, right| {
            (right.allowed + right.denied, &left.domain, &left.rule).cmp(&(
                left.allowed + left.denied,
                &right.domain,
                &right.rule,
            ))
        });
        rules.truncate(MOST_RULES_LISTED);
        Top {
            rules,
            refused: engine
                .most_refused(MOST_CALLERS_LISTED)
                .into_iter()
                .map(view)
                .collect(),
        }
    });
    gather.await.map(Json)
}

/// Names one descriptor.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Subject {
    pub domain: String,
    pub entries: Vec<EntryText>,
    /// The override that its requests carry, such as `100/1m`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<String>,
}

impl Subject {
    fn descriptor(&self) -> Result<Descriptor, Problem> {
        let limit = self
            .limit
            .as_deref()
            .map(str::parse::<Override>)
            .transpose();
        let limit = limit.map_err(|error| Problem(StatusCode::BAD_REQUEST, error))?;
        Ok(Descriptor {
            limit,
            ..Descriptor::new(self.entries.iter().map(|entry| (&entry.key, &entry.value)))
        })
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Counters {
    pub counters: Vec<CounterView>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct CounterView {
    pub rule: String,
    pub limit: String,
    pub capacity: u64,
    pub used: u64,
    pub remaining: u64,
    /// A request of cost 1 would be refused now.
    pub blocked: bool,
    pub shadow: bool,
    pub retry_after_seconds: f64,
    pub reset_after_seconds: f64,
    /// Only a limit that can ban has this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ban: Option<BanView>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct BanView {
    /// The refusals that count toward the next ban, and how many start it.
    pub strikes: u64,
    pub after: u64,
    /// It is 0 unless the caller is banned.
    pub ends_after_seconds: f64,
}

impl From<Vec<CounterState>> for Counters {
    fn from(states: Vec<CounterState>) -> Self {
        let seconds = |wait: Micros| wait as f64 / SECOND as f64;
        let view = |CounterState {
                        rule,
                        limit,
                        shadow,
                        used,
                        remaining,
                        reset_after,
                        retry_after,
                        ban,
                    }| CounterView {
            rule,
            limit: limit.to_string(),
            capacity: limit.capacity,
            used,
            remaining,
            blocked: retry_after > 0 && !shadow,
            shadow,
            retry_after_seconds: seconds(retry_after),
            reset_after_seconds: seconds(reset_after),
            ban: ban.map(
                |BanState {
                     strikes,
                     after,
                     ends_after,
                 }| BanView {
                    strikes,
                    after,
                    ends_after_seconds: seconds(ends_after),
                },
            ),
        };
        Self {
            counters: states.into_iter().map(view).collect(),
        }
    }
}

type Asked = Result<Json<Subject>, JsonRejection>;

async fn inspect(
    State(limiter): State<Arc<Limiter>>,
    subject: Asked,
) -> Result<Json<Counters>, Problem> {
    let Json(subject) = subject?;
    Ok(Json(
        limiter
            .inspect(&subject.domain, subject.descriptor()?)
            .await?
            .into(),
    ))
}

/// Answers with the counters as they were.
async fn reset(
    State(limiter): State<Arc<Limiter>>,
    subject: Asked,
) -> Result<Json<Counters>, Problem> {
    let Json(subject) = subject?;
    let before = limiter
        .reset(&subject.domain, subject.descriptor()?)
        .await?;
    for CounterState { rule, used, .. } in &before {
        tracing::warn!(
            domain = printable(&subject.domain, 128),
            rule,
            used,
            "a counter was reset through the admin API"
        );
    }
    Ok(Json(before.into()))
}
