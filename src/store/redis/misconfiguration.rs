//! Set-ups in which Redis answers every call, and limits are still not exact.

use std::collections::HashSet;
use std::time::Duration;

use redis::RedisResult;
use tokio::time::sleep;

use super::backend::Backend;
use super::silence::query;

const EVICTION_SCRIPT: &str = include_str!("lua/eviction.lua");
const EVICTION_INTERVAL: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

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

/// The `maxmemory-policy` of a node that may evict, as far as this user may see it.
async fn evicting_policy(backend: &Backend) -> RedisResult<Option<String>> {
    let mut asked = HashSet::new();
    for tag in 0..backend.keyspace.tag_count() {
        let node = backend.node_of(tag)?;
        if !asked.insert(node.clone()) {
            continue;
        }
        let mut command = redis::cmd("EVAL");
        command
            .arg(EVICTION_SCRIPT)
            .arg(1)
            .arg(backend.keyspace.probe(tag));
        let mut connection = backend.dialer.dial(&node).await?;
        let policy: Option<String> = query(&command, &mut connection).await?;
        if policy.as_ref().is_some_and(|policy| policy != "noeviction") {
            return Ok(policy);
        }
    }
    Ok(None)
}
