//! How the admin port says that something went wrong.

use axum::Json;
use axum::extract::rejection::{BytesRejection, JsonRejection, QueryRejection};
use axum::response::{IntoResponse, Response};
use http::StatusCode;

use crate::fleet::GrantError;
use crate::limiter::NoCounter;
use crate::store::Unavailable;

/// Sent as `{"error": "..."}`.
pub(super) struct Problem(pub StatusCode, pub String);

pub(super) type Answer<T> = Result<Json<T>, Problem>;

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.0, Json(serde_json::json!({ "error": self.1 }))).into_response()
    }
}

/// A bare reason is the client's fault.
impl From<String> for Problem {
    fn from(reason: String) -> Self {
        Self(StatusCode::BAD_REQUEST, reason)
    }
}

impl From<StatusCode> for Problem {
    fn from(status: StatusCode) -> Self {
        Self(status, status.to_string())
    }
}

impl From<JsonRejection> for Problem {
    fn from(rejection: JsonRejection) -> Self {
        Self(rejection.status(), rejection.body_text())
    }
}

impl From<QueryRejection> for Problem {
    fn from(rejection: QueryRejection) -> Self {
        Self(rejection.status(), rejection.body_text())
    }
}

impl From<BytesRejection> for Problem {
    fn from(rejection: BytesRejection) -> Self {
        Self(rejection.status(), rejection.body_text())
    }
}

impl From<NoCounter> for Problem {
    fn from(error: NoCounter) -> Self {
        Self(StatusCode::NOT_FOUND, error.to_string())
    }
}

impl From<Unavailable> for Problem {
    fn from(error: Unavailable) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, error.to_string())
    }
}

impl From<GrantError> for Problem {
    fn from(error: GrantError) -> Self {
        match error {
            GrantError::Invalid(reason) => reason.into(),
            GrantError::NotStored(reason) => Self(StatusCode::SERVICE_UNAVAILABLE, reason),
        }
    }
}
