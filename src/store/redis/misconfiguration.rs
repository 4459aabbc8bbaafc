//! Set-ups in which Redis answers every call, and limits are still not exact.

use std::collections::HashMap;
use std::sync::Once;
use std::sync::atomic::Ordering;
use std::time::Duration;

use redis::{Pipeline, RedisResult};
use tokio::time::sleep;

use super::address::{Node, Topology};
use super::backend::{Backend, Sharding};
use super::keyspace::MAX_TAGS;
use super::silence::{TICK, unless_silent};

const EVICTION_SCRIPT: &str = include_str!("lua/eviction.lua");
const EVICTION_INTERVAL: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// That the policy cannot be seen is said only once, since it may be on purpose.
static HIDDEN_POLICY: Once = Once::new();

/// Keeps the metric of one such fault in one deployment.
pub(super) struct Misconfiguration {
    gauge: metrics::Gauge,
    is_present: bool,
}

impl Misconfiguration {
    pub(super) fn new(cause: &'static str) -> Self {
        let gauge = metrics::gauge!("penstock_redis_misconfigured", "cause" => cause);
        gauge.increment(0);
        Self {
            gauge,
            is_present: false,
        }
    }

    /// Returns whether the fault is new, and so should be logged.
    pub(super) fn set(&mut self, is_present: bool) -> bool {
        let was_present = std::mem::replace(&mut self.is_present, is_present);
        self.gauge
            .increment(f64::from(is_present) - f64::from(was_present));
        is_present && !was_present
    }
}

/// Runs until it is dropped.
pub(crate) async fn watch_eviction(backend: &Backend) {
    let mut fault = Misconfiguration::new("eviction");
    // Until then, it is not known whether this is a proxy.
    while !backend.is_proven.load(Ordering::Relaxed) {
        sleep(TICK).await;
    }
    loop {
        let Ok(policy) = evicting_policy(backend).await else {
            sleep(RETRY_INTERVAL).await;
            continue;
        };
        if fault.set(policy.is_some()) {
            tracing::warn!(
                policy,
                "{} may evict counters, which reopens spent limits; set its maxmemory-policy to noeviction",
                backend.url
            );
        }
        sleep(EVICTION_INTERVAL).await;
    }
}

/// The `maxmemory-policy` of a server that may evict, as far as this user may see it. It fails only
/// if none is found and some server could not be asked.
async fn evicting_policy(backend: &Backend) -> RedisResult<Option<String>> {
    let mut tags_by_node: HashMap<Node, Vec<usize>> = HashMap::new();
    let mut outcome = Ok(None);
    // Behind a proxy, one node stands for many servers, and any key may lead to another.
    for tag in (0..backend.keyspace.tag_count()).cycle().take(MAX_TAGS) {
        match backend.node_of(tag) {
            Ok(node) => tags_by_node.entry(node).or_default().push(tag),
            Err(error) => outcome = Err(error),
        }
    }
    let is_proxy = backend.url.topology == Topology::Single && backend.sharding() != Sharding::None;
    for (node, tags) in tags_by_node {
        let tags = if is_proxy { &tags } else { &tags[..1] };
        let policies = policies_behind(backend, &node, tags).await;
        for policy in policies.unwrap_or_else(|error| vec![Err(error)]) {
            match policy {
                Ok(Some(policy)) if policy != "noeviction" => return Ok(Some(policy)),
                Ok(Some(_)) => {}
                Ok(None) => HIDDEN_POLICY.call_once(|| {
                    tracing::warn!(
                        "cannot check whether {} evicts counters; allow its user +info",
                        backend.url
                    )
                }),
                Err(error) => outcome = Err(error),
            }
        }
    }
    outcome
}

/// Asks the server of a key with each of these tags.
async fn policies_behind(
    backend: &Backend,
    node: &Node,
    tags: &[usize],
) -> RedisResult<Vec<RedisResult<Option<String>>>> {
    let mut pipeline = Pipeline::new();
    for tag in tags {
        let key = backend.keyspace.probe(*tag);
        pipeline.cmd("EVAL").arg(EVICTION_SCRIPT).arg(1).arg(key);
    }
    let mut connection = backend.dialer.dial(node).await?;
    unless_silent(pipeline.ignore_errors().query_async(&mut connection)).await
}
