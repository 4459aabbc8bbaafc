//! Counts the replicas: each signs one key in Redis every second, and reads who else has.

use std::convert::Infallible;
use std::time::Duration;

use redis::RedisResult;
use tokio::time::sleep;

use super::backend::Backend;
use super::silence::query;

const SCRIPT: &str = include_str!("lua/roster.lua");
const INTERVAL: Duration = Duration::from_secs(1);

/// Reports each count until it is dropped.
pub(crate) async fn keep_roster(backend: &Backend, report: impl Fn(u16)) {
    let name = fastrand::u64(..).to_le_bytes();
    loop {
        let Err(error) = sign_on_one_node(backend, &name, &report).await;
        // The lanes warn of whatever keeps this from working.
        tracing::debug!(%error, "cannot count the replicas");
        sleep(INTERVAL).await;
    }
}

/// Returns when the node fails, or no longer holds the roster.
async fn sign_on_one_node(
    backend: &Backend,
    name: &[u8],
    report: &impl Fn(u16),
) -> RedisResult<Infallible> {
    let mut sign = redis::cmd("EVAL");
    sign.arg(SCRIPT)
        .arg(1)
        .arg(backend.keyspace.roster())
        .arg(name);
    let node = backend.node_of(0)?;
    let mut connection = backend.dialer.dial(&node).await?;
    while backend.node_of(0)? == node {
        let replicas: usize = query(&sign, &mut connection).await?;
        report(replicas.try_into().unwrap_or(u16::MAX));
        sleep(INTERVAL).await;
    }
    Err((
        redis::ErrorKind::Client,
        "the roster has moved to another node",
    )
        .into())
}
