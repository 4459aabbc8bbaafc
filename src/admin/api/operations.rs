//! The list of the API's operations. Its routes, its OpenAPI description and what a read-only token
//! may do all come from this one list.

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::routing::{MethodRouter, get, post};
use axum::{Json, Router};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use super::callers::{self, CallerView, Question};
use super::grants::{
    self, Found, GrantRequest, GrantView, ImportQuery, MAX_IMPORT_BYTES, RevokeRequest, Revoked,
    Search,
};
use super::live::{self, Live};
use super::rules::{self, PolicyQuery, PolicyView, Top, TopQuery};
use super::usage::{self, UsageQuery, UsageView};
use crate::fleet::Fleet;
use crate::grants::Imported;

const CHANGING: [&str; 4] = [
    "/api/reset",
    "/api/grants",
    "/api/revoke",
    "/api/grants/import",
];

type Describe = fn(&mut SchemaGenerator) -> Schema;

/// What is sent, in either direction.
#[derive(Clone, Copy)]
enum Content {
    Json(Describe),
    /// A file of grants.
    Lines,
}

struct Operation {
    path: &'static str,
    summary: &'static str,
    handler: MethodRouter<Arc<Fleet>>,
    query: Option<Describe>,
    /// An operation that has one is a POST, and any other a GET.
    body: Option<Content>,
    answer: Content,
}

fn json<T: JsonSchema>() -> Content {
    Content::Json(SchemaGenerator::subschema_for::<T>)
}

fn operations() -> Vec<Operation> {
    let operation = |path, summary, handler, answer| Operation {
        path,
        summary,
        handler,
        query: None,
        body: None,
        answer,
    };
    let about_a_caller = |path, summary, handler| {
        operation(path, summary, handler, json::<CallerView>()).taking(json::<Question>())
    };
    let importing = post(grants::import).layer(DefaultBodyLimit::max(MAX_IMPORT_BYTES));
    vec![
        operation(
            "/api/live",
            "The whole fleet: its replicas, its traffic and whom it refuses",
            get(live::live),
            json::<Live>(),
        ),
        operation(
            "/api/policy",
            "This replica's policy",
            get(rules::policy),
            json::<PolicyView>(),
        )
        .asked::<PolicyQuery>(),
        operation(
            "/api/top",
            "This replica's traffic by rule, and whom it refuses",
            get(rules::top),
            json::<Top>(),
        )
        .asked::<TopQuery>(),
        operation(
            "/api/usage",
            "Who uses most of a limit, over all replicas",
            get(usage::usage),
            json::<UsageView>(),
        )
        .asked::<UsageQuery>(),
        about_a_caller(
            "/api/explain",
            "A caller's limits and grants, which need no Redis",
            post(callers::explain),
        ),
        about_a_caller(
            "/api/inspect",
            "A caller's limits, grants and counters",
            post(callers::inspect),
        ),
        about_a_caller(
            "/api/reset",
            "Clears a caller's counters and bans, and gives them as they were",
            post(callers::reset),
        ),
        operation(
            "/api/grants",
            "Grants something to a caller",
            post(grants::grant),
            json::<GrantView>(),
        )
        .taking(json::<GrantRequest>()),
        operation(
            "/api/revoke",
            "Takes grants from a caller",
            post(grants::revoke),
            json::<Revoked>(),
        )
        .taking(json::<RevokeRequest>()),
        operation(
            "/api/grants/search",
            "Lists grants",
            post(grants::search),
            json::<Found>(),
        )
        .taking(json::<Search>()),
        operation(
            "/api/grants/export",
            "All grants, as JSON Lines without secret values",
            get(grants::export),
            Content::Lines,
        ),
        operation(
            "/api/grants/import",
            "Grants every line of a file, or none",
            importing,
            json::<Imported>(),
        )
        .taking(Content::Lines)
        .asked::<ImportQuery>(),
    ]
}

pub(in crate::admin) fn routes() -> Router<Arc<Fleet>> {
    let described = Router::new().route("/api/openapi.json", get(async || Json(open_api())));
    operations()
        .into_iter()
        .fold(described, |routes, operation| {
            routes.route(operation.path, operation.handler)
        })
}

pub(in crate::admin) fn changes_something(path: &str) -> bool {
    CHANGING.contains(&path)
}

fn open_api() -> Value {
    let mut settings = SchemaSettings::draft2020_12();
    settings.definitions_path = "/components/schemas".into();
    let mut generator = settings.into_generator();
    let paths: Value = operations()
        .iter()
        .map(|operation| (operation.path, operation.describe(&mut generator)))
        .collect();
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Penstock's admin API", "version": env!("CARGO_PKG_VERSION")},
        "security": [{"token": []}, {}],
        "paths": paths,
        "components": {
            "schemas": generator.take_definitions(true),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    })
}

impl Operation {
    fn taking(self, body: Content) -> Self {
        Self {
            body: Some(body),
            ..self
        }
    }

    fn asked<Query: JsonSchema>(self) -> Self {
        Self {
            query: Some(Query::json_schema),
            ..self
        }
    }

    fn describe(&self, generator: &mut SchemaGenerator) -> Value {
        let query = self
            .query
            .map(|describe| describe(generator).to_value())
            .unwrap_or_default();
        let parameters = query["properties"].as_object().into_iter().flatten();
        let parameters =
            parameters.map(|(name, schema)| json!({"name": name, "in": "query", "schema": schema}));
        let error = json!({"type": "object", "properties": {"error": {"type": "string"}}});
        let mut described = json!({
            "operationId": self.path.trim_start_matches("/api/").replace('/', "_"),
            "summary": self.summary,
            "description": if changes_something(self.path) { "A read-only token cannot do this." } else { "It changes nothing." },
            "parameters": parameters.collect::<Vec<_>>(),
            "responses": {
                "200": {"description": "It is done.", "content": self.answer.describe(generator)},
                "default": {"description": "Why it is not.", "content": {"application/json": {"schema": error}}},
            },
        });
        let Some(body) = self.body else {
            return json!({"get": described});
        };
        described["requestBody"] = json!({"required": true, "content": body.describe(generator)});
        json!({"post": described})
    }
}

impl Content {
    fn describe(self, generator: &mut SchemaGenerator) -> Value {
        match self {
            Self::Json(describe) => json!({"application/json": {"schema": describe(generator)}}),
            Self::Lines => json!({"application/jsonl": {"schema": {"type": "string"}}}),
        }
    }
}
