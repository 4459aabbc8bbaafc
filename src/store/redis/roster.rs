//! Counts the replicas: each signs one key in Redis every second, and reads who else has.

use std::convert::Infallible;
use std::sync::LazyLock;
use std::time::Duration;

use redis::RedisResult;
use tokio::time::sleep;

use super::backend::Backend;
use super::misconfiguration::Misconfiguration;
use super::silence::query;

const SCRIPT: &str = include_str!("lua/roster.lua");
const INTERVAL: Duration = Duration::from_secs(1);

static NAME: LazyLock<[u8; 8]> = LazyLock::new(|| fastrand::u64(..).to_le_bytes());

/// Reports each count until it is dropped.
pub(crate) async fn keep_roster(backend: &Backend, report: impl Fn(u16)) {
    let mut fault = Misconfiguration::new("hash_tags");
    let mut take_in = |replicas: usize, differing: usize| {
        report(replicas.try_into().unwrap_or(u16::MAX));
        if fault.set(differing > 0) {
            tracing::warn!(
                replicas = differing,
                "other replicas have another redis.hash_tags, so they count apart and limits are exceeded"
            );
        }
    };
    loop {
        let Err(error) = sign_on_one_node(backend, &mut take_in).await;
        // The lanes warn of whatever keeps this from working.
        tracing::debug!(%error, "cannot count the replicas");
        sleep(INTERVAL).await;
    }
}

/// Returns when the node fails, or no longer holds the roster.
async fn sign_on_one_node(
    backend: &Backend,
    take_in: &mut impl FnMut(usize, usize),
) -> RedisResult<Infallible> {
    let (roster, tag) = backend.keyspace.roster();
    let mut sign = redis::cmd("EVAL");
    sign.arg(SCRIPT).arg(1).arg(roster);
    sign.arg(&NAME[..]).arg(backend.keyspace.tag_count());
    let node = backend.node_of(tag)?;
    let mut connection = backend.dialer.dial(&node).await?;
    while backend.node_of(tag)? == node {
        let (replicas, differing) = query(&sign, &mut connection).await?;
        take_in(replicas, differing);
        sleep(INTERVAL).await;
    }
    Err((
        redis::ErrorKind::Client,
        "the roster has moved to another node",
    )
        .into())
}
