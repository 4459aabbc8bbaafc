//! The simulator's endpoints. They know nothing of the limiter, and even their JSON is handled in
//! the background.

use std::sync::Arc;

use anyhow::{Context, Result};
use axum::extract::DefaultBodyLimit;
use axum::extract::rejection::BytesRejection;
use axum::response::IntoResponse;
use axum::routing::{MethodRouter, post};
use axum::{Json, Router};
use bytes::Bytes;
use http::StatusCode;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::background::Background;
use crate::admin::problem::Problem;
use crate::algorithm::Algorithm;
use crate::connect::Configuration;
use crate::simulator::document::{Document, Markdown};
use crate::simulator::generate::{Site, Target};
use crate::simulator::{Allowance, Comparison, Playgrounds, Reply, Summary, Timeline, Traffic};

const MAX_BODY_BYTES: usize = 32 << 10;
const MOST_REQUESTS: u64 = 20_000;

pub(super) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let background = Arc::new(Background::new());
    Router::new()
        .route(
            "/api/simulator/step",
            endpoint(&background, Playgrounds::step),
        )
        .route(
            "/api/simulator/compare",
            endpoint(&background, |_, asked| compare(&asked)),
        )
        .route(
            "/api/simulator/generate",
            endpoint(&background, |_, asked| generate(asked)),
        )
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
}

fn endpoint<
    S: Clone + Send + Sync + 'static,
    Asked: DeserializeOwned + 'static,
    Answer: Serialize + 'static,
>(
    background: &Arc<Background<Playgrounds>>,
    answer: fn(&mut Playgrounds, Asked) -> Result<Answer>,
) -> MethodRouter<S> {
    let background = background.clone();
    post(move |body: Result<Bytes, BytesRejection>| async move {
        let body = body.map_err(|rejection| match rejection.status() {
            status @ StatusCode::PAYLOAD_TOO_LARGE => Problem(
                status,
                format!("the simulator takes at most {} KiB", MAX_BODY_BYTES >> 10),
            ),
            status => Problem(status, rejection.body_text()),
        })?;
        let answered = background.run(move |playgrounds| {
            let answer = Json::from_bytes(&body)
                .map_err(Problem::from)
                .and_then(|Json(asked)| {
                    answer(playgrounds, asked)
                        .map_err(|error| Problem(StatusCode::BAD_REQUEST, error.to_string()))
                });
            answer.map(Json).into_response()
        });
        let busy = || {
            Problem(
                StatusCode::SERVICE_UNAVAILABLE,
                "the simulator is busy; try again".to_owned(),
            )
        };
        answered.ok_or_else(busy)?.await.map_err(|_| busy())
    })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Scenario {
    allowance: Allowance,
    #[serde(default)]
    traffic: Traffic,
    /// The one whose requests are wanted.
    algorithm: Algorithm,
}

#[derive(Serialize)]
struct Compared {
    #[serde(flatten)]
    comparison: Comparison,
    columns: [&'static str; 8],
    rows: Vec<[String; 8]>,
    markdown: String,
    timeline: Timeline,
    replies: Vec<Reply>,
}

fn compare(scenario: &Scenario) -> Result<Compared> {
    let comparison = Comparison::new(scenario.allowance, &scenario.traffic, MOST_REQUESTS)?;
    let run = comparison
        .runs
        .iter()
        .find(|run| run.limit.algorithm == scenario.algorithm);
    let run = run.context("no such algorithm")?;
    Ok(Compared {
        columns: Comparison::COLUMNS,
        rows: comparison.results.iter().map(Summary::cells).collect(),
        markdown: Markdown::of(&comparison),
        timeline: Timeline::of(run),
        replies: run.replies.clone(),
        comparison,
    })
}

/// A configuration needs no workload, so it does not fail with one.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wanted {
    target: Target,
    allowance: Allowance,
    algorithm: Algorithm,
    header: Option<String>,
}

fn generate(wanted: Wanted) -> Result<Configuration> {
    let site = Site {
        header: wanted.header,
        ..Site::default()
    };
    wanted
        .target
        .generate(&wanted.allowance, wanted.algorithm, &site)
}
