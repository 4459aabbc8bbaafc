//! How to reach a control plane.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::fmt::serde::unsigned_duration::friendly::compact::required as duration;
use serde::{Deserialize, Serialize};

use crate::model::Secret;
use crate::net::ClientTls;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct XdsSettings {
    /// `host:port`.
    pub server: Option<String>,
    pub node_id: String,
    #[serde(default)]
    pub node_metadata: BTreeMap<String, String>,
    #[serde(default)]
    pub headers: BTreeMap<String, Secret>,
    pub tls: ClientTls,
    /// The wait before a reconnect starts here, and doubles up to `max_backoff`.
    #[serde(with = "duration")]
    pub backoff: Duration,
    #[serde(with = "duration")]
    pub max_backoff: Duration,
    pub max_message_bytes: usize,
}

impl Default for XdsSettings {
    fn default() -> Self {
        Self {
            server: None,
            node_id: "default".to_owned(),
            node_metadata: BTreeMap::new(),
            headers: BTreeMap::new(),
            tls: ClientTls::default(),
            backoff: Duration::from_millis(250),
            max_backoff: Duration::from_secs(15),
            max_message_bytes: 64 << 20,
        }
    }
}
