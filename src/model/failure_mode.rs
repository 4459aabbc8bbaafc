//! What a limit answers while Redis does not.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FailureMode {
    /// Go on from what Redis last showed, and admit this replica's share of what is left.
    #[default]
    Local,
    /// Let the request pass.
    Allow,
    /// Refuse the request.
    Deny,
    /// Fail the call, and leave the choice to Envoy's `failure_mode_deny`.
    Error,
}

impl FailureMode {
    pub const ALL: [Self; 4] = [Self::Local, Self::Allow, Self::Deny, Self::Error];

    pub fn name(self) -> &'static str {
        ["local", "allow", "deny", "error"][self as usize]
    }
}
