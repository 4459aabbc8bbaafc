//! Keeps other sites, and strangers without the token, away from the admin port.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::header::{self, HeaderValue};
use http::uri::Authority;
use http::{HeaderMap, StatusCode};
use subtle::ConstantTimeEq;

use super::api::Problem;

const CONTENT_SECURITY_POLICY: &str =
    "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'";

/// Holds the token's hash, so that comparing takes the same time whatever a guess's length.
#[derive(Clone)]
pub(super) struct Guard(Option<blake3::Hash>);

impl Guard {
    pub(super) fn new(token: Option<&str>) -> Self {
        Self(token.map(|token| blake3::hash(token.as_bytes())))
    }

    fn admit(&self, path: &str, headers: &HeaderMap) -> Result<(), Problem> {
        let text = |name| {
            headers
                .get(name)
                .map(|value| value.to_str().unwrap_or_default())
        };
        let host = text("host").unwrap_or_default();
        // A page that rebinds its own name to this address passes for same-origin, but it has no
        // token.
        if self.0.is_none() && !is_loopback(host) {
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
        match self.0 {
            Some(token)
                if !bool::from(
                    token
                        .as_bytes()
                        .ct_eq(blake3::hash(offered.as_bytes()).as_bytes()),
                ) =>
            {
                Err(Problem(
                    StatusCode::UNAUTHORIZED,
                    "the admin token is missing or wrong".into(),
                ))
            }
            _ => Ok(()),
        }
    }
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
    let mut response = match guard.admit(request.uri().path(), request.headers()) {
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
