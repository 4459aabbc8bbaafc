//! What every thread shares about one Redis deployment.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use metrics::Histogram;
use redis::{ErrorKind, RedisResult};
use tokio::sync::{Notify, watch};

use super::address::{Node, Topology, Url};
use super::breaker::Breakers;
use super::connection::Dialer;
use super::keyspace::Keyspace;
use super::server_clock::ServerClock;
use super::settings::{RedisSettings, SettingsError};
use crate::model::clock::Clock;

/// The node of each hash tag. A tag whose slot no node serves has none.
pub(super) type Layout = Vec<Option<Node>>;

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
    /// Keys with different tags may be on different servers: in a cluster, or behind a proxy.
    pub(super) sharded: AtomicBool,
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
        let layout = match url.topology {
            Topology::Single => vec![Some(url.nodes[0].clone()); settings.hash_tags],
            Topology::Sentinel { .. } | Topology::Cluster => Vec::new(),
        };
        // Alerts need this series to exist before the first failure.

        metrics::counter!("penstock_redis_errors_total", "kind" => "connection").increment(0);
        Ok(Some(Arc::new(Self {
            keyspace: Keyspace::new(&settings.key_prefix, settings.hash_tags),
            dialer,
            discovery_dialer,
            max_queue: settings.max_queue,
            clock: ServerClock::new(clock),
            layout: watch::Sender::new(layout),
            layout_in_doubt: Notify::new(),
            sharded: AtomicBool::new(url.topology == Topology::Cluster),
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

    pub(crate) fn has_failing_node(&self) -> bool {
        self.breakers.any_open()
    }

    pub(super) fn is_sharded(&self) -> bool {
        self.sharded.load(Ordering::Relaxed)
    }

    pub(super) fn node_of(&self, tag: usize) -> RedisResult<Node> {
        let node = self.layout.borrow().get(tag).cloned().flatten();
        Ok(node.ok_or((ErrorKind::Client, "no node is known to hold this key"))?)
    }
}
