//! The result of loading a policy.

use super::diagnostic::Diagnostics;
use super::tree::Policy;

/// What loading gave.
pub struct Loaded {
    /// `None` if any diagnostic is an error.
    pub policy: Option<Policy>,
    pub diagnostics: Diagnostics,
}

impl Loaded {
    /// Leaves out the warnings of a policy that loaded.
    pub fn into_result(self) -> Result<Policy, Diagnostics> {
        self.policy.ok_or(self.diagnostics)
    }
}
