//! Which metrics are exported, and where to.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::fmt::serde::unsigned_duration::friendly::compact::required as duration;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MetricsSettings {
    /// An admitted request is near its limit once more than this share of the capacity is in use.
    pub near_limit_ratio: f64,
    /// How many `rule` labels may hold values from requests.
    pub max_detailed_labels: usize,
    /// Also export under the names of envoyproxy/ratelimit. StatsD then gets only those.
    pub upstream_names: bool,
    /// Upstream's response time in milliseconds, whatever its name says.
    pub upstream_milliseconds: bool,
    /// In upstream's names, each dot in a key or a value becomes an underscore.
    pub upstream_replaces_dots: bool,
    pub statsd: StatsdSettings,
}

impl Default for MetricsSettings {
    fn default() -> Self {
        Self {
            near_limit_ratio: 0.8,
            max_detailed_labels: 1_000,
            upstream_names: false,
            upstream_milliseconds: false,
            upstream_replaces_dots: false,
            statsd: StatsdSettings::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StatsdProtocol {
    Udp,
    Tcp,
    /// Labels go as tags. Plain StatsD has none, so there they go into the name.
    Dogstatsd,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StatsdSettings {
    /// `host:port`.
    pub address: Option<String>,
    pub protocol: StatsdProtocol,
    #[serde(default)]
    pub tags: BTreeMap<String, String>,
    #[serde(with = "duration")]
    pub interval: Duration,
}

impl Default for StatsdSettings {
    fn default() -> Self {
        Self {
            address: None,
            protocol: StatsdProtocol::Udp,
            tags: BTreeMap::new(),
            interval: Duration::from_secs(10),
        }
    }
}
