//! Keeps an eye on a single address, since it may be a proxy.
//!
//! The connection to a proxy stays open while the servers behind it come, go and fail. So no lane
//! would notice any of that.

use std::time::Duration;

use redis::RedisResult;
use tokio::time::sleep;

use super::address::Topology;
use super::backend::Backend;
use super::breaker::Breaker;
use super::probe::Probe;

const TICK: Duration = Duration::from_millis(500);
const TICKS_BETWEEN_SURVEYS: u64 = 10;

/// Runs until it is dropped.
pub(crate) async fn watch_proxy(backend: &Backend) {
    if backend.url.topology != Topology::Single {
        return;
    }
    let mut breaker = Breaker::new(&backend.breakers);
    for tick in 1_u64.. {
        sleep(TICK).await;
        let failure = backend.recent_server_failure();
        breaker.set(failure.is_some());
        if let Some(failure) = &failure {
            backend.breakers.warn(&backend.url.nodes[0], failure);
        }
        let is_due = failure.is_some() || tick.is_multiple_of(TICKS_BETWEEN_SURVEYS);
        // The lanes see for themselves if the connection fails.
        if is_due
            && let Err(error) = survey(backend).await
            && !error.is_io_error()
        {
            backend.note_server_failure(&error);
        }
    }
}

async fn survey(backend: &Backend) -> RedisResult<()> {
    let mut probe = Probe::dial(backend, &backend.url.nodes[0]).await?;
    probe.survey().await.map(drop)
}
