//! The bounds on connections.

use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::fmt::serde::unsigned_duration::friendly::compact::required as duration;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConnectionSettings {
    /// How many connections each listener may have open.
    pub max: usize,
    /// A gRPC client is asked to reconnect after about this long, so that new replicas get traffic.
    #[serde(with = "duration")]
    pub max_age: Duration,
    /// How long its calls may then take.
    #[serde(with = "duration")]
    pub grace: Duration,
    /// How long a handshake may take, and a request to arrive whole.
    #[serde(with = "duration")]
    pub read_timeout: Duration,
    #[serde(with = "duration")]
    pub idle_timeout: Duration,
}

impl Default for ConnectionSettings {
    fn default() -> Self {
        Self {
            max: 20_000,
            max_age: Duration::from_secs(300),
            grace: Duration::from_secs(60),
            read_timeout: Duration::from_secs(10),
            idle_timeout: Duration::from_secs(120),
        }
    }
}

impl ConnectionSettings {
    pub(crate) fn check(&self) -> Result<()> {
        let usable = Duration::from_millis(1)..=Duration::from_hours(24 * 3650);
        for time in [self.max_age, self.read_timeout, self.idle_timeout] {
            ensure!(
                usable.contains(&time),
                "connections: times must be from 1ms to 10 years"
            );
        }
        Ok(())
    }
}
