//! How to reach Redis.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// Text that debug output must not show.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("<hidden>")
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RedisSettings {
    /// Without one, counters live in memory.
    pub url: Option<Secret>,
    #[serde(default)]
    pub login: Login,
    /// For the sentinels themselves.
    #[serde(default)]
    pub sentinel_login: Login,
    #[serde(default)]
    pub tls: RedisTls,
    pub key_prefix: String,
    pub hash_tags: usize,
    /// How many calls may wait for one node on one thread.
    pub max_queue: usize,
}

impl Default for RedisSettings {
    fn default() -> Self {
        Self {
            url: None,
            login: Login::default(),
            sentinel_login: Login::default(),
            tls: RedisTls::default(),
            key_prefix: "penstock:".to_owned(),
            hash_tags: 64,
            max_queue: 16_384,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Login {
    pub username: Option<String>,
    pub password: Option<Secret>,
    /// Read again on each connect, so the password can be rotated.
    pub password_file: Option<PathBuf>,
}

/// PEM files, read again on each connect.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RedisTls {
    /// Trusted instead of the system's authorities.
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    /// The chain is still checked.
    #[serde(default)]
    pub skip_hostname_check: bool,
}
