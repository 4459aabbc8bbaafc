//! The rare commands that are not decisions. Each uses a connection of its own.

use std::sync::atomic::Ordering;

use redis::RedisResult;

use super::address::{Node, Topology};
use super::backend::Backend;
use super::silence::query;
use crate::store::CounterKey;

/// With this first line Redis takes the script for one that writes, which a replica refuses.
const EMPTY_SCRIPT: &str = "#!lua flags=allow-oom\nredis.call('TIME') return 0";

/// Checks that scripts may run on the node, and finds out whether it is a proxy.
///
/// A proxy sends a whole script to the server of its first key, and so has nowhere to send one
/// without keys.
pub(super) async fn examine(backend: &Backend, node: &Node) -> RedisResult<()> {
    let keyless = run_empty_script(backend, node, &[]).await;
    if keyless.is_ok() || backend.url.topology != Topology::Single {
        return keyless;
    }
    run_empty_script(backend, node, &[backend.keyspace.prefix()]).await?;
    // The first failure may have been a server that was only just coming up.
    let is_proxy = run_empty_script(backend, node, &[]).await.is_err();
    if is_proxy && !backend.sharded.swap(true, Ordering::Relaxed) {
        tracing::info!(%node, "this is a Redis proxy, so calls are split by hash tag");
    }
    Ok(())
}

async fn run_empty_script(backend: &Backend, node: &Node, keys: &[&str]) -> RedisResult<()> {
    let mut connection = backend.dialer.dial(node).await?;
    let mut command = redis::cmd("EVAL");
    command.arg(EMPTY_SCRIPT).arg(keys.len()).arg(keys);
    query(&command, &mut connection).await
}

/// Deletes counters that share a hash tag.
pub(super) async fn delete(backend: &Backend, keys: &[CounterKey]) -> RedisResult<()> {
    let Some(first) = keys.first() else {
        return Ok(());
    };
    let node = backend.node_of(backend.keyspace.tag(*first))?;
    let mut connection = backend.dialer.dial(&node).await?;
    let mut command = redis::cmd("DEL");
    for key in keys {
        command.arg(&backend.keyspace.name(*key)[..]);
    }
    query(&command, &mut connection).await
}
