//! What every thread shares about one Redis deployment.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use std::time::{Duration, Instant};

use metrics::Histogram;
use parking_lot::Mutex;
use redis::{ErrorKind, RedisError, RedisResult};
use tokio::sync::{Notify, watch};

use super::address::{Node, Topology, Url};
use super::breaker::Breakers;
use super::connection::Dialer;
use super::keyspace::Keyspace;
use super::server_clock::ServerClock;
use super::settings::{RedisSettings, SettingsError};
use crate::model::certificates::cause_of;
use crate::model::clock::Clock;

/// A server behind a proxy is taken to be well again once nothing has failed for so long.
const FAILURE_IS_RECENT_FOR: Duration = Duration::from_secs(2);

/// The node of each hash tag. A tag whose slot no node serves has none.
pub(super) type Layout = Vec<Option<Node>>;

/// Which keys may lie on different servers, and so cannot share a script call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Sharding {
    None = 0,
    /// Those with different hash tags, as in a cluster.
    ByTag = 1,
    /// Any two, behind a proxy that ignores hash tags.
    ByKey = 2,
}

pub struct Backend {
    pub(super) url: Url,
    pub(super) keyspace: Keyspace,
    pub(super) dialer: Dialer,
    pub(super) discovery_dialer: Dialer,
    pub(super) max_queue: usize,
    pub(super) clock: ServerClock,
    /// It is empty until the first discovery.
    pub(super) layout: watch::Sender<Layout>,
    /// Asks discovery to look again at once.
    pub(super) layout_in_doubt: Notify,
    /// The number of a [`Sharding`]. It only ever rises.
    sharding: AtomicU8,
    /// When a proxy last said that a server behind it had failed, and in which words.
    server_failure: Mutex<Option<(Instant, String)>>,
    /// Some node has passed the probe.
    pub(super) is_proven: AtomicBool,
    pub(super) breakers: Breakers,
    pub(super) round_seconds: Histogram,
    pub(super) batch_size: Histogram,
}

impl Backend {
    /// Checks the settings without connecting. `None` if they name no Redis.
    pub fn new(settings: &RedisSettings, clock: Clock) -> Result<Option<Arc<Self>>, SettingsError> {
        let Some(url) = settings.checked_url()? else {
            return Ok(None);
        };
        let dialer = Dialer::for_counters(settings, &url);
        let discovery_dialer = Dialer::for_discovery(settings, &url);
        for dialer in [&dialer, &discovery_dialer] {
            // A password or certificate file that cannot be read should stop the start.
            dialer
                .manager(&url.nodes[0])
                .map_err(SettingsError::Files)?;
        }
        let keyspace = Keyspace::new(&settings.key_prefix, settings.hash_tags);
        let sharding = match url.topology {
            Topology::Cluster => Sharding::ByTag,
            Topology::Single | Topology::Sentinel { .. } => Sharding::None,
        };
        let layout = match url.topology {
            Topology::Single => keyspace
                .slots()
                .map(|_| Some(url.nodes[0].clone()))
                .collect(),
            Topology::Sentinel { .. } | Topology::Cluster => Vec::new(),
        };
        // Alerts need this series to exist before the first failure.
        metrics::counter!("penstock_redis_errors_total", "kind" => "connection").increment(0);
        Ok(Some(Arc::new(Self {
            keyspace,
            dialer,
            discovery_dialer,
            max_queue: settings.max_queue,
            clock: ServerClock::new(clock),
            layout: watch::Sender::new(layout),
            layout_in_doubt: Notify::new(),
            sharding: AtomicU8::new(sharding as u8),
            server_failure: Mutex::default(),
            is_proven: AtomicBool::new(false),
            breakers: Breakers::new(),
            round_seconds: metrics::histogram!("penstock_redis_duration_seconds"),
            batch_size: metrics::histogram!("penstock_redis_batch_size"),
            url,
        })))
    }

    /// Says where it is, without credentials.
    pub(crate) fn describe(&self) -> String {
        self.url.to_string()
    }

    /// Whether it runs on this machine.
    pub(crate) fn is_local(&self) -> bool {
        self.url.nodes.iter().all(Node::is_local)
    }

    pub(super) fn has_failing_node(&self) -> bool {
        self.breakers.any_open()
    }

    /// Whether it has taken a write, and no node is failing.
    pub(crate) fn is_usable(&self) -> bool {
        self.is_proven.load(Ordering::Relaxed) && !self.has_failing_node()
    }

    /// Fails if a server has a certificate that can never work. It need not be up.
    pub(crate) async fn check_certificates(&self) -> Result<(), SettingsError> {
        if !self.url.tls {
            return Ok(());
        }
        let first_nodes = [self.url.nodes.first().cloned(), self.node_of(0).ok()];
        for node in first_nodes.iter().flatten() {
            if let Err(error) = self.dialer.dial(node).await
                && cause_of(&error.to_string()).is_some()
            {
                return Err(SettingsError::Certificate(error));
            }
        }
        Ok(())
    }

    pub(super) fn note_server_failure(&self, error: &RedisError) {
        if self.url.topology == Topology::Single {
            *self.server_failure.lock() = Some((Instant::now(), self.dialer.explain(error)));
        }
    }

    pub(super) fn recent_server_failure(&self) -> Option<String> {
        let failure = self.server_failure.lock();
        let (at, words) = failure.as_ref()?;
        (at.elapsed() < FAILURE_IS_RECENT_FOR).then(|| words.clone())
    }

    pub(super) fn sharding(&self) -> Sharding {
        match self.sharding.load(Ordering::Relaxed) {
            0 => Sharding::None,
            1 => Sharding::ByTag,
            _ => Sharding::ByKey,
        }
    }

    pub(super) fn learn_sharding(&self, sharding: Sharding) {
        let known = self.sharding.fetch_max(sharding as u8, Ordering::Relaxed);
        if known >= sharding as u8 {
            return;
        }
        match sharding {
            Sharding::None => {}
            Sharding::ByTag => {
                tracing::info!("{} shards by hash tag, so calls are split by tag", self.url)
            }
            Sharding::ByKey => tracing::warn!(
                "{} is a proxy that ignores hash tags, so each counter takes a script call of its own; \
                 turning hash tags on there is faster, and starts counters afresh",
                self.url
            ),
        }
    }

    /// The first tag of the node, if it is known to have any.
    pub(super) fn tag_served_by(&self, node: &Node) -> usize {
        let layout = self.layout.borrow();
        let tag = layout
            .iter()
            .position(|served_by| served_by.as_ref() == Some(node));
        tag.unwrap_or_default()
    }

    pub(super) fn node_of(&self, tag: usize) -> RedisResult<Node> {
        let node = self.layout.borrow().get(tag).cloned().flatten();
        Ok(node.ok_or((ErrorKind::Client, "no node is known to hold this key"))?)
    }
}
