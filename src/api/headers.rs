//! The headers that tell a caller where it stands. No text from a request or from a rule's path
//! goes into them.

use serde::Serialize;

use super::settings::{HeaderStyle, ResponseSettings};
use crate::limiter::{Standing, Verdict};
use crate::model::clock::whole_seconds;

#[derive(Debug, Serialize)]
pub struct Header {
    pub key: String,
    pub value: String,
}

pub(super) fn headers_for(verdict: &Verdict, settings: &ResponseSettings) -> Vec<Header> {
    let Some(standing) = verdict.headline() else {
        return Vec::new();
    };
    let Standing {
        limit, remaining, ..
    } = standing;
    let reset = whole_seconds(standing.reset_after);
    let mut headers = Vec::with_capacity(4);
    let mut add = |key: &str, value: String| {
        headers.push(Header {
            key: key.to_owned(),
            value,
        })
    };
    match settings.headers {
        HeaderStyle::None => return Vec::new(),
        HeaderStyle::Separate => {
            add(&settings.limit_header, limit.capacity.to_string());
            add(&settings.remaining_header, remaining.to_string());
            add(&settings.reset_header, reset.to_string());
        }
        HeaderStyle::Ietf => {
            let name = match standing.name.as_str() {
                "" => format!("{}-per-{}", limit.count, limit.period),
                name => field_string(name),
            };
            let window = whole_seconds(limit.period.micros());
            add(
                "RateLimit-Policy",
                format!("\"{name}\";q={};w={window}", limit.count),
            );
            add("RateLimit", format!("\"{name}\";r={remaining};t={reset}"));
        }
    }
    if settings.retry_after && !verdict.is_allowed() {
        add("Retry-After", reset.to_string());
    }
    headers
}

/// The inside of a structured-field string, which is printable ASCII.
fn field_string(name: &str) -> String {
    let ascii = percent_encoding::utf8_percent_encode(name, percent_encoding::CONTROLS).to_string();
    ascii.replace('\\', "\\\\").replace('"', "\\\"")
}
