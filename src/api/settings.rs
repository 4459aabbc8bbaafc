//! What a response holds beyond its verdict.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::model::text::quoted;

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
    /// Envoy would pass a name that is no header name to clients unchecked.
    pub(crate) fn check(&self) -> Result<()> {
        for name in [
            &self.limit_header,
            &self.remaining_header,
            &self.reset_header,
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
