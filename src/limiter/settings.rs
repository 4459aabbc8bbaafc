//! The settings of deciding.

use std::time::Duration;

use jiff::fmt::serde::unsigned_duration::friendly::compact::required as duration;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EngineSettings {
    /// Count and report, but never refuse.
    pub shadow_mode: bool,
    /// Treat every rule as a quota.
    pub quota_mode: bool,
    #[serde(with = "duration")]
    pub store_timeout: Duration,
    /// How many calls leaky buckets may hold at once.
    pub max_held: usize,
}

impl Default for EngineSettings {
    fn default() -> Self {
        Self {
            shadow_mode: false,
            quota_mode: false,
            store_timeout: Duration::from_millis(500),
            max_held: 10_000,
        }
    }
}
