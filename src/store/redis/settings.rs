//! How to reach Redis.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::address::{Url, UrlError};
use super::keyspace::MAX_TAGS;
use crate::model::Secret;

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
    /// The same, for a file that holds `password` or `user:password`.
    pub auth_file: Option<PathBuf>,
}

impl Login {
    /// Reads `password`, or `user:password`.
    pub(crate) fn from_auth(auth: &str) -> Self {
        let (username, password) = auth.split_once(':').unwrap_or(("", auth));
        Self {
            username: (!username.is_empty()).then(|| username.to_owned()),
            password: Some(Secret(password.to_owned())),
            ..Self::default()
        }
    }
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

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("the Redis URL is not valid")]
    Url(#[from] UrlError),
    #[error("redis.key_prefix must not contain {{ or }}, which mark the hash tag")]
    Prefix,
    #[error("redis.hash_tags must be from 1 to {MAX_TAGS}")]
    Tags,
    #[error("redis.max_queue must be from 1 to 1000000")]
    Queue,
    #[error("redis.tls.cert_file and redis.tls.key_file must be set together")]
    HalfAKeyPair,
    #[error("redis.tls is set, but the URL does not use TLS; start it with rediss")]
    TlsUnused,
    #[error("cannot use the Redis password or TLS files: {0}")]
    Files(redis::RedisError),
    #[error("cannot use TLS with Redis: {0}")]
    Certificate(redis::RedisError),
    #[error(
        "per_second_redis takes only the limits whose period is one second, so set redis.url too"
    )]
    OnlyPerSecond,
}

impl RedisSettings {
    /// Checks the settings, and returns their URL. `None` if they name no Redis.
    pub(super) fn checked_url(&self) -> Result<Option<Url>, SettingsError> {
        let Some(Secret(url)) = &self.url else {
            return Ok(None);
        };
        let url: Url = url.parse()?;
        if self.key_prefix.contains(['{', '}']) {
            return Err(SettingsError::Prefix);
        }
        if !(1..=MAX_TAGS).contains(&self.hash_tags) {
            return Err(SettingsError::Tags);
        }
        if !(1..=1_000_000).contains(&self.max_queue) {
            return Err(SettingsError::Queue);
        }
        if self.tls.cert_file.is_some() != self.tls.key_file.is_some() {
            return Err(SettingsError::HalfAKeyPair);
        }
        if !url.tls && (self.tls.ca_file.is_some() || self.tls.cert_file.is_some()) {
            return Err(SettingsError::TlsUnused);
        }
        Ok(Some(url))
    }
}
