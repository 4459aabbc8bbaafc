//! The headers that tell a client where it stands. No text from a request or from a rule's path goes into them.

use serde::{Deserialize, Serialize};

use crate::clock::whole_seconds;
use crate::limiter::{Limited, Verdict};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HeaderStyle {
    /// Limit, remaining and reset, each in a header of its own.
    Separate,
    /// `RateLimit` and `RateLimit-Policy` of the IETF draft.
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
    pub metadata: MetadataStyle,
}

impl Default for ResponseSettings {
    fn default() -> Self {
        Self {
            headers: HeaderStyle::Separate,
            limit_header: "RateLimit-Limit".to_owned(),
            remaining_header: "RateLimit-Remaining".to_owned(),
            reset_header: "RateLimit-Reset".to_owned(),
            retry_after: true,
            metadata: MetadataStyle::Rules,
        }
    }
}

impl ResponseSettings {
    /// A name that is no header name. Envoy would pass it to clients unchecked.
    pub fn invalid_header_name(&self) -> Option<&String> {
        let names = [
            &self.limit_header,
            &self.remaining_header,
            &self.reset_header,
        ];
        names
            .into_iter()
            .find(|name| http::HeaderName::try_from(*name).is_err())
    }

    pub(super) fn headers_for(&self, verdict: &Verdict, mut add: impl FnMut(&str, String)) {
        let Some(Limited {
            limit,
            name,
            standing,
            ..
        }) = verdict.headline()
        else {
            return;
        };
        let reset = whole_seconds(standing.reset_after);
        match self.headers {
            HeaderStyle::None => return,
            HeaderStyle::Separate => {
                add(&self.limit_header, limit.capacity.to_string());
                add(&self.remaining_header, standing.remaining.to_string());
                add(&self.reset_header, reset.to_string());
            }
            HeaderStyle::Ietf => {
                let name = if name.is_empty() {
                    format!("{}-per-{}", limit.count, limit.period)
                } else {
                    field_string(name)
                };
                let window = whole_seconds(limit.period.micros());
                add(
                    "RateLimit-Policy",
                    format!("\"{name}\";q={};w={window}", limit.count),
                );
                add(
                    "RateLimit",
                    format!("\"{name}\";r={};t={reset}", standing.remaining),
                );
            }
        }
        if self.retry_after && !verdict.is_allowed() {
            add("Retry-After", reset.to_string());
        }
    }
}

/// The inside of a structured-field string, which is printable ASCII.
fn field_string(name: &str) -> String {
    let ascii = percent_encoding::utf8_percent_encode(name, percent_encoding::CONTROLS).to_string();
    ascii.replace('\\', "\\\\").replace('"', "\\\"")
}
