//! Who uses most of a limit.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::subject::{Named, seconds};
use crate::admin::problem::{Answer, Problem};
use crate::fleet::{Fleet, Usage};
use crate::grants::find_domain;
use crate::model::text::{choices, quoted};

const MOST_LISTED: usize = 100;

#[derive(Deserialize, JsonSchema)]
pub(super) struct UsageQuery {
    /// It may be left out if the policy has only one.
    domain: Option<String>,
    /// The limit's name. It may be left out if the domain has only one of an hour or longer.
    limit: Option<String>,
    /// The default is 20, and the most is 100.
    top: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct UsageView {
    pub limit: String,
    /// The largest user comes first.
    pub callers: Vec<Consumer>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Consumer {
    #[serde(flatten)]
    pub named: Named,
    pub used: u64,
    pub capacity: u64,
    pub reset_after_seconds: f64,
}

pub(super) async fn usage(
    State(fleet): State<Arc<Fleet>>,
    query: Result<Query<UsageQuery>, QueryRejection>,
) -> Answer<UsageView> {
    let Query(query) = query?;
    let top = query.top.unwrap_or(20);
    if top > MOST_LISTED {
        return Err(format!("at most {MOST_LISTED} callers can be listed").into());
    }
    let engine = fleet.engine();
    let policy = engine.policy();
    let domain = find_domain(&policy, query.domain.as_deref())?;
    let mut boards = engine.boards();
    boards.retain(|board| board.domain == domain.name);
    let board = match (&query.limit, &boards[..]) {
        (None, [only]) => Some(only),
        (name, _) => boards
            .iter()
            .find(|board| Some(&board.limit) == name.as_ref()),
    };
    let board = board.ok_or_else(|| {
        let name = query.limit.as_deref().unwrap_or_default();
        let fault = if name.is_empty() {
            "no limit is named".to_owned()
        } else {
            format!("no usage is kept of {}", quoted(name))
        };
        let known = choices(name, boards.iter().map(|board| &*board.limit));
        Problem(
            StatusCode::NOT_FOUND,
            format!("{fault}; of the limits of an hour or longer, {known}"),
        )
    })?;
    let consumer = |usage: Usage| Consumer {
        named: Named::of(&usage.caller, &policy, &engine.grants),
        used: usage.used,
        capacity: usage.limit.capacity,
        reset_after_seconds: seconds(usage.reset_after),
    };
    let callers = fleet
        .usage(board)
        .await?
        .into_iter()
        .take(top)
        .map(consumer)
        .collect();
    Ok(Json(UsageView {
        limit: board.limit.clone(),
        callers,
    }))
}
