//! What a response holds beyond its verdict.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::model::text::quoted;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HeaderStyle {
    /// Limit, remaining and reset, each in a header of its own.
    Separate,
    /// `RateLimit` and `RateLimit-Policy` of the IETF's draft, with every limit.
    Ietf,
    None,
}

/// What goes into Envoy's dynamic metadata.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MetadataStyle {
    None,
    /// The refusing rule, and the `metadata` of those that passed.
    Rules,
    /// Those, and the request's domain and descriptors.
    Request,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResponseSettings {
    pub headers: HeaderStyle,
    pub limit_header: String,
    pub remaining_header: String,
    pub reset_header: String,
    pub retry_after: bool,
    /// Also send a limit and what remains of it for each unit of time.
    pub per_unit_headers: bool,
    pub request_headers: RequestHeaders,
    pub metadata: MetadataStyle,
}

/// Headers that Envoy adds to the request, for the back end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RequestHeaders {
    pub enabled: bool,
    pub limit: String,
    pub remaining: String,
    pub reset: String,
}

impl Default for ResponseSettings {
    fn default() -> Self {
        let [limit, remaining, reset] =
            ["RateLimit-Limit", "RateLimit-Remaining", "RateLimit-Reset"].map(str::to_owned);
        Self {
            headers: HeaderStyle::Separate,
            limit_header: limit.clone(),
            remaining_header: remaining.clone(),
            reset_header: reset.clone(),
            retry_after: true,
            per_unit_headers: false,
            request_headers: RequestHeaders {
                enabled: false,
                limit,
                remaining,
                reset,
            },
            metadata: MetadataStyle::Rules,
        }
    }
}

impl ResponseSettings {
    /// Envoy would pass a name that is no header name to clients unchecked.
    pub(crate) fn check(&self) -> Result<()> {
        for name in [
            &self.limit_header,
            &self.remaining_header,
            &self.reset_header,
            &self.request_headers.limit,
            &self.request_headers.remaining,
            &self.request_headers.reset,
        ] {
            let is_valid = http::HeaderName::try_from(name).is_ok();
            ensure!(
                is_valid,
                "response: {} is not a valid header name",
                quoted(name)
            );
        }
        Ok(())
    }
}
