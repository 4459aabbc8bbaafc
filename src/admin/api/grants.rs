//! Grants: making, revoking, finding, and moving them in bulk.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::rejection::{BytesRejection, JsonRejection, QueryRejection};
use axum::extract::{Query, State};
use axum::response::IntoResponse;
use futures_util::StreamExt;
use http::header::CONTENT_TYPE;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::subject::{Named, Subject};
use crate::admin::problem::Answer;
use crate::fleet::Fleet;
use crate::grants::{
    Caller, Change, Fact, GrantTable, Imported, Record, Revocation, Who, problem_of, read_end,
};
use crate::model::Entry;
use crate::model::clock::as_text;
use crate::net::http::in_background;
use crate::policy::Policy;
use crate::store::DescriptorId;

pub(crate) const MAX_IMPORT_BYTES: usize = 256 << 20;
const MOST_FOUND: usize = 1_000;

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct GrantRequest {
    #[serde(flatten)]
    pub subject: Subject,
    pub plan: Option<String>,
    /// For the name of a limit, its count.
    pub set: BTreeMap<String, u64>,
    /// The day on which calendar months start, from 1 to 31.
    pub resets_on: Option<u64>,
    pub block: bool,
    pub allow: bool,
    /// Stands for the caller in listings and events.
    pub label: Option<String>,
    /// When all of these end, such as `2027-02-05T00:00Z`.
    pub until: Option<String>,
    /// Instead of `until`: how long they last, such as `1h`.
    #[serde(rename = "for")]
    pub lasts: Option<String>,
}

/// With none of its choices, it revokes all of the caller's grants.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct RevokeRequest {
    #[serde(flatten)]
    pub subject: Subject,
    pub plan: bool,
    /// The names of limits.
    pub set: Vec<String>,
    pub resets_on: bool,
    pub block: bool,
    pub allow: bool,
    pub label: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Revoked {
    #[serde(flatten)]
    pub named: Named,
    /// What the caller has lost, which may be nothing.
    pub revoked: Vec<String>,
}

/// All that one caller has been granted.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct GrantView {
    #[serde(flatten)]
    pub named: Named,
    pub facts: Vec<FactView>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct FactView {
    /// The field that grants and revokes it, such as `plan`.
    pub kind: String,
    /// The plan's name, the limit's, or the label.
    pub name: String,
    /// The count, or the billing day.
    pub number: u64,
    pub until: Option<String>,
    /// All of that in words.
    pub text: String,
    /// Why it has no effect.
    pub problem: Option<String>,
}

impl GrantView {
    pub(super) fn of(record: &Record, policy: &Policy, grants: &GrantTable) -> Self {
        let view = |fact: &Fact| FactView {
            kind: fact.kind().name().to_owned(),
            name: fact.text.clone(),
            number: fact.number,
            until: (fact.until > 0).then(|| as_text(fact.until)),
            text: fact.to_string(),
            problem: problem_of(fact, record, policy, grants.now()).map(str::to_owned),
        };
        Self {
            named: Named::of(&record.caller, policy, grants),
            facts: record.holding(grants.now()).map(view).collect(),
        }
    }
}

pub(super) async fn grant(
    State(fleet): State<Arc<Fleet>>,
    asked: Result<Json<GrantRequest>, JsonRejection>,
) -> Answer<GrantView> {
    let Json(request) = asked?;
    let grants = &fleet.engine().grants;
    let change = Change {
        until: read_end(
            request.until.as_deref(),
            request.lasts.as_deref(),
            grants.now(),
        )?,
        plan: request.plan,
        set: request.set.into_iter().collect(),
        resets_on: request.resets_on,
        block: request.block,
        allow: request.allow,
        label: request.label,
    };
    let caller = fleet.grant(request.subject.who()?, change).await?;
    let record = grants.get(caller.id()).unwrap_or_default();
    Ok(Json(GrantView::of(
        &record,
        &fleet.engine().policy(),
        grants,
    )))
}

pub(super) async fn revoke(
    State(fleet): State<Arc<Fleet>>,
    asked: Result<Json<RevokeRequest>, JsonRejection>,
) -> Answer<Revoked> {
    let Json(RevokeRequest {
        subject,
        plan,
        set,
        resets_on,
        block,
        allow,
        label,
    }) = asked?;
    let revocation = Revocation {
        plan,
        set,
        resets_on,
        block,
        allow,
        label,
    };
    let (caller, revoked) = fleet.revoke(subject.who()?, revocation).await?;
    let named = Named::of(&caller, &fleet.engine().policy(), &fleet.engine().grants);
    Ok(Json(Revoked { named, revoked }))
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Search {
    /// A part of a label, a plan or a caller as it is shown; or a caller's whole value. Empty finds all.
    pub text: String,
    /// The default is 100, and the most is 1,000.
    pub at_most: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Found {
    /// How many callers match, whether or not they are listed.
    pub count: usize,
    pub grants: Vec<GrantView>,
}

/// The text is in the body, since it may be a secret value.
pub(super) async fn search(
    State(fleet): State<Arc<Fleet>>,
    asked: Result<Json<Search>, JsonRejection>,
) -> Answer<Found> {
    let Json(search) = asked?;
    Ok(Json(in_background(move || find(&fleet, &search)).await?))
}

fn find(fleet: &Fleet, search: &Search) -> Found {
    let grants = &fleet.engine().grants;
    let policy = fleet.engine().policy();
    let now = grants.now();
    let wanted = search.text.trim().to_lowercase();
    let by_value = ids_of_value(search.text.trim(), &policy);
    let matches = |record: &Record| {
        let has_it = |text: &str| text.to_lowercase().contains(&wanted);
        let has_facts = record.holding(now).next().is_some();
        has_facts
            && (wanted.is_empty()
                || by_value.contains(&record.caller.id())
                || record
                    .holding(now)
                    .any(|fact| has_it(&fact.text) || fact.kind().name() == wanted)
                || has_it(&record.caller.shown(&policy)))
    };
    let mut found = Found {
        count: 0,
        grants: Vec::new(),
    };
    for record in grants.all().filter(matches) {
        found.count += 1;
        if found.count <= search.at_most.unwrap_or(100).min(MOST_FOUND) {
            found.grants.push(GrantView::of(&record, &policy, grants));
        }
    }
    found
        .grants
        .sort_by_cached_key(|grant| (grant.named.label.clone(), grant.named.caller.clone()));
    found
}

/// The callers of one entry that have this value, or this `KEY=VALUE`.
fn ids_of_value(text: &str, policy: &Policy) -> Vec<DescriptorId> {
    let keys: BTreeSet<_> = policy
        .nodes()
        .iter()
        .map(|node| (node.domain, &*node.key))
        .collect();
    let mut ids = Vec::new();
    for (domain, key) in keys {
        let value = text
            .strip_prefix(key)
            .and_then(|rest| rest.strip_prefix('='))
            .unwrap_or(text);
        let who = Who::Entries {
            domain: Some(policy.domains()[domain].name.clone()),
            entries: vec![Entry::new(key, value)],
        };
        ids.extend(
            who.find(policy)
                .iter()
                .flat_map(|subject| subject.callers())
                .map(Caller::id),
        );
    }
    ids
}

pub(super) async fn export(State(fleet): State<Arc<Fleet>>) -> impl IntoResponse {
    let lines_of = move |section| {
        let engine = fleet.engine().clone();
        in_background(move || {
            let policy = engine.policy();
            let records = engine.grants.records(section);
            records
                .iter()
                .map(|record| crate::grants::export(record, &policy, engine.grants.now()))
                .collect::<String>()
        })
    };
    let sections = futures_util::stream::iter(0..GrantTable::SECTIONS).then(lines_of);
    let body = Body::from_stream(
        sections.map(|lines| lines.map_err(|status| std::io::Error::other(status.to_string()))),
    );
    ([(CONTENT_TYPE, "application/jsonl")], body)
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct ImportQuery {
    /// For the lines that name none.
    domain: Option<String>,
}

pub(super) async fn import(
    State(fleet): State<Arc<Fleet>>,
    query: Result<Query<ImportQuery>, QueryRejection>,
    file: Result<Bytes, BytesRejection>,
) -> Answer<Imported> {
    Ok(Json(fleet.import(file?, query?.0.domain).await?))
}
