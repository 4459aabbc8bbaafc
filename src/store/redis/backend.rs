//! What every thread shares about one Redis deployment.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use metrics::Histogram;
use redis::RedisResult;
use tokio::sync::{Notify, watch};

use super::address::{Node, Topology, Url, UrlError};
use super::batch::Time;
use super::connection::Dialer;
use super::discovery::{self, Layout};
use super::keyspace::{Keyspace, MAX_TAGS};
use super::settings::{Login, RedisSettings, Secret};
use crate::clock::{Clock, Micros};
use crate::store::CounterKey;
use crate::throttle::Throttle;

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
}

pub struct Backend {
    pub(super) url: Url,
    pub(super) keyspace: Keyspace,
    pub(super) dialer: Arc<Dialer>,
    /// For the sentinels, or the same as `dialer`.
    informant_dialer: Arc<Dialer>,
    /// Never written.
    probe_key: String,
    pub(super) max_queue: usize,
    /// Empty until the first discovery.
    pub(super) layout: watch::Sender<Layout>,
    /// Keys with different tags may be on different servers: in a cluster, or behind a proxy that shards.
    pub(super) sharded: AtomicBool,
    pub(super) layout_in_doubt: Notify,
    pub(super) open_breakers: AtomicUsize,
    pub(super) recovery_log: Throttle,
    pub(super) round_seconds: Histogram,
    pub(super) batch_size: Histogram,
    clock: Clock,
    /// Redis's clock less ours, wrapping.
    clock_offset: AtomicU64,
}

impl Backend {
    /// Checks the settings without connecting. `None` if they name no Redis.
    pub fn new(settings: &RedisSettings, clock: Clock) -> Result<Option<Arc<Self>>, SettingsError> {
        let Some(Secret(url)) = &settings.url else {
            return Ok(None);
        };
        let url: Url = url.parse()?;
        check(settings, &url)?;
        let tls = url.tls.then(|| settings.tls.clone());
        let login = Login {
            username: settings.login.username.clone().or(url.username.clone()),
            password: settings
                .login
                .password
                .clone()
                .or(url.password.clone().map(Secret)),
            password_file: settings.login.password_file.clone(),
        };
        let dialer = Arc::new(Dialer {
            login,
            tls: tls.clone(),
            database: url.database,
        });
        let informant_dialer = match url.topology {
            Topology::Sentinel { .. } => Arc::new(Dialer {
                login: settings.sentinel_login.clone(),
                tls,
                database: 0,
            }),
            _ => dialer.clone(),
        };
        for dialer in [&dialer, &informant_dialer] {
            dialer
                .connection_info(&url.nodes[0])
                .map_err(SettingsError::Files)?;
        }
        let known_tags = if url.topology == Topology::Single {
            settings.hash_tags
        } else {
            0
        };
        metrics::gauge!("penstock_redis_open_breakers").increment(0);
        metrics::counter!("penstock_redis_errors_total", "kind" => "connection").increment(0);
        Ok(Some(Arc::new(Self {
            layout: watch::Sender::new(vec![url.nodes.first().cloned(); known_tags]),
            sharded: AtomicBool::new(url.topology == Topology::Cluster),
            url,
            keyspace: Keyspace::new(&settings.key_prefix, settings.hash_tags),
            dialer,
            informant_dialer,
            probe_key: settings.key_prefix.clone(),
            max_queue: settings.max_queue,
            layout_in_doubt: Notify::new(),
            open_breakers: AtomicUsize::new(0),
            recovery_log: Throttle::new(),
            round_seconds: metrics::histogram!("penstock_redis_duration_seconds"),
            batch_size: metrics::histogram!("penstock_redis_batch_size"),
            clock,
            clock_offset: AtomicU64::new(0),
        })))
    }

    /// Starts following failovers and reshardings on the current runtime, and gives the first answer a moment.
    pub async fn discover(self: &Arc<Self>) {
        if self.url.topology != Topology::Single {
            tokio::spawn(discovery::run(self.clone(), self.informant_dialer.clone()));
            let mut layout = self.layout.subscribe();
            // The service starts without Redis too.
            let _ = tokio::time::timeout(
                Duration::from_secs(1),
                layout.wait_for(|tags| !tags.is_empty()),
            )
            .await;
        }
    }

    /// Where it is, without credentials.
    pub fn describe(&self) -> String {
        self.url.to_string()
    }

    /// Whether it runs on this machine.
    pub fn is_local(&self) -> bool {
        self.url.nodes.iter().all(Node::is_local)
    }

    pub fn has_failing_node(&self) -> bool {
        self.open_breakers.load(Ordering::Relaxed) > 0
    }

    /// The tag that keeps this counter out of other tags' script calls, if any does.
    pub(super) fn shard(&self, key: CounterKey) -> Option<usize> {
        self.sharded
            .load(Ordering::Relaxed)
            .then(|| self.keyspace.tag(key))
    }

    /// Checks that scripts may run, and finds out whether the node is a proxy.
    ///
    /// A proxy sends a whole script to the server of its first key, and so has nowhere to send one without keys.
    pub(super) async fn examine(&self, node: &Node) -> RedisResult<()> {
        let runs = async |keys: &[&str]| {
            let mut script = redis::cmd("EVAL");
            script
                .arg("redis.call('TIME') return 0")
                .arg(keys.len())
                .arg(keys)
                .exec_async(&mut self.dialer.dial(node).await?)
                .await
        };
        let keyless = runs(&[]).await;
        if keyless.is_ok() || self.url.topology != Topology::Single {
            return keyless;
        }
        runs(&[&self.probe_key]).await?;
        if runs(&[]).await.is_err() && !self.sharded.swap(true, Ordering::Relaxed) {
            tracing::info!(%node, "this is a Redis proxy, so calls are split by hash tag");
        }
        Ok(())
    }

    pub(super) fn time(&self) -> Time {
        if self.clock.is_manual() {
            return Time::Dictated(self.clock.now());
        }
        Time::Estimated(
            self.clock
                .now()
                .wrapping_add(self.clock_offset.load(Ordering::Relaxed)),
        )
    }

    pub(super) fn observe_time(&self, redis_now: Micros) {
        self.clock_offset
            .store(redis_now.wrapping_sub(self.clock.now()), Ordering::Relaxed);
    }

    /// Deletes counters that share a tag. It is rare enough to use a connection of its own.
    pub(super) async fn delete(&self, keys: &[CounterKey]) -> RedisResult<()> {
        let Some(first) = keys.first() else {
            return Ok(());
        };
        let names: Vec<Vec<u8>> = keys
            .iter()
            .map(|key| self.keyspace.name(*key).to_vec())
            .collect();
        let node = self
            .layout
            .borrow()
            .get(self.keyspace.tag(*first))
            .cloned()
            .flatten();
        let node = node.ok_or((
            redis::ErrorKind::Client,
            "no node is known to hold this counter",
        ))?;
        redis::cmd("DEL")
            .arg(names)
            .exec_async(&mut self.dialer.dial(&node).await?)
            .await
    }
}

fn check(settings: &RedisSettings, url: &Url) -> Result<(), SettingsError> {
    let tls = &settings.tls;
    let faults = [
        (
            settings.key_prefix.contains(['{', '}']),
            SettingsError::Prefix,
        ),
        (
            !(1..=MAX_TAGS).contains(&settings.hash_tags),
            SettingsError::Tags,
        ),
        (
            !(1..=1_000_000).contains(&settings.max_queue),
            SettingsError::Queue,
        ),
        (
            tls.cert_file.is_some() != tls.key_file.is_some(),
            SettingsError::HalfAKeyPair,
        ),
        (
            !url.tls && (tls.ca_file.is_some() || tls.cert_file.is_some()),
            SettingsError::TlsUnused,
        ),
    ];
    faults
        .into_iter()
        .find_map(|(present, fault)| present.then_some(fault))
        .map_or(Ok(()), Err)
}
