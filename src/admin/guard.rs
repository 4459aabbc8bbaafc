//! Keeps other sites, and strangers without the token, away from the admin port.

use std::net::IpAddr;

use axum::extract::{Query, Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::header::{self, HeaderValue};
use http::uri::Authority;
use http::{HeaderMap, StatusCode, Uri};
use subtle::ConstantTimeEq;

use super::api::changes_something;
use super::problem::Problem;

const CONTENT_SECURITY_POLICY: &str =
    "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'";

/// Holds the tokens' hashes, so that comparing takes the same time whatever a guess's length.
#[derive(Clone)]
pub(super) struct Guard {
    full: Option<blake3::Hash>,
    read_only: Option<blake3::Hash>,
}

impl Guard {
    pub(super) fn new(tokens: [Option<String>; 2]) -> Self {
        let [full, read_only] =
            tokens.map(|token| token.map(|token| blake3::hash(token.as_bytes())));
        Self { full, read_only }
    }

    fn admit(&self, uri: &Uri, headers: &HeaderMap) -> Result<(), Problem> {
        let path = uri.path();
        let has_tokens = self.full.or(self.read_only).is_some();
        let text = |name| {
            headers
                .get(name)
                .map(|value| value.to_str().unwrap_or_default())
        };
        let host = text("host").unwrap_or_default();
        // A page that rebinds its own name to this address passes for same-origin, but it has no
        // token.
        if !has_tokens && !is_loopback(host) {
            return Err(Problem(
                StatusCode::FORBIDDEN,
                "without a token, the admin port answers only as localhost".into(),
            ));
        }
        // The console's files hold nothing, and must load before it can ask for the token.
        if !path.starts_with("/api/") {
            return Ok(());
        }
        let same_site = match text("sec-fetch-site") {
            Some(site) => matches!(site, "same-origin" | "none"),
            None => text("origin").is_none_or(|origin| {
                origin
                    .split_once("://")
                    .is_some_and(|(_, from)| from == host)
            }),
        };
        if !same_site {
            return Err(Problem(
                StatusCode::FORBIDDEN,
                "requests from other sites are refused".into(),
            ));
        }
        let offered = text("authorization")
            .and_then(|value| value.strip_prefix("Bearer "))
            .unwrap_or_default();
        let offered = blake3::hash(offered.as_bytes());
        let is = |token: Option<blake3::Hash>| {
            token.is_some_and(|token| token.as_bytes().ct_eq(offered.as_bytes()).into())
        };
        if !has_tokens || is(self.full) {
            return Ok(());
        }
        if !is(self.read_only) {
            return Err(Problem(
                StatusCode::UNAUTHORIZED,
                "the admin token is missing or wrong".into(),
            ));
        }
        if changes_something(path) || reveals_secrets(uri) {
            return Err(Problem(
                StatusCode::FORBIDDEN,
                "this token may only read, and not see secret values".into(),
            ));
        }
        Ok(())
    }
}

fn reveals_secrets(uri: &Uri) -> bool {
    let pairs = Query::<Vec<(String, String)>>::try_from_uri(uri).map(|Query(pairs)| pairs);
    pairs.map_or(true, |pairs| {
        pairs
            .iter()
            .any(|(name, value)| name == "reveal" && value != "false")
    })
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name
                .parse()
                .is_ok_and(|address: IpAddr| address.is_loopback())
    })
}

pub(super) async fn check(State(guard): State<Guard>, request: Request, next: Next) -> Response {
    let mut response = match guard.admit(request.uri(), request.headers()) {
        Ok(()) => next.run(request).await,
        Err(problem) => problem.into_response(),
    };
    response.headers_mut().extend([
        (
            header::CONTENT_SECURITY_POLICY,
            HeaderValue::from_static(CONTENT_SECURITY_POLICY),
        ),
        (
            header::X_CONTENT_TYPE_OPTIONS,
            HeaderValue::from_static("nosniff"),
        ),
        (header::CACHE_CONTROL, HeaderValue::from_static("no-store")),
    ]);
    response
}
