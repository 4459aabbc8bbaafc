//! Which store is used, and its bounds.

use serde::{Deserialize, Serialize};

use super::redis::RedisSettings;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoreSettings {
    /// How many replicas are taken to share Redis, until Redis itself has told.
    pub replicas: u16,
    pub memory: MemorySettings,
    pub redis: RedisSettings,
    /// For limits whose period is one second.
    pub per_second_redis: RedisSettings,
}

impl Default for StoreSettings {
    fn default() -> Self {
        Self {
            replicas: 1,
            memory: MemorySettings::default(),
            redis: RedisSettings::default(),
            per_second_redis: RedisSettings::default(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemorySettings {
    /// A sliding log counts for more than one, by its size.
    pub max_counters: usize,
}

impl Default for MemorySettings {
    fn default() -> Self {
        Self {
            max_counters: 2_000_000,
        }
    }
}
