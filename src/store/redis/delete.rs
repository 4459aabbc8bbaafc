//! Deletes counters, on a connection of its own.

use redis::{ErrorKind, Pipeline, RedisResult};

use super::backend::{Backend, Sharding};
use super::errors::{MOST_REDIRECTS, redirect_target};
use super::silence::{query, unless_silent};
use crate::store::CounterKey;

/// The counters must share a hash tag. They go all at once, unless their slot is being moved.
pub(super) async fn delete(backend: &Backend, keys: &[CounterKey]) -> RedisResult<()> {
    if backend.sharding() == Sharding::ByKey {
        return delete_wherever_any_is(backend, keys).await;
    }
    match delete_together(backend, keys).await {
        Err(error) if error.code() == Some("TRYAGAIN") => {
            for key in keys {
                delete_together(backend, &[*key]).await?;
            }
            Ok(())
        }
        deleted => deleted,
    }
}

/// Behind a proxy that ignores hash tags, a ban lies on the server of the counter that it guards.
async fn delete_wherever_any_is(backend: &Backend, keys: &[CounterKey]) -> RedisResult<()> {
    let names: Vec<_> = keys
        .iter()
        .map(|key| backend.keyspace.name(*key).to_vec())
        .collect();
    let mut connection = backend.dialer.dial(&backend.node_of(0)?).await?;
    for first in &names {
        let mut command = redis::cmd("EVAL");
        command.arg("return redis.call('DEL', unpack(KEYS))");
        command.arg(1 + names.len()).arg(first).arg(&names);
        query::<()>(&command, &mut connection).await?;
    }
    Ok(())
}

async fn delete_together(backend: &Backend, keys: &[CounterKey]) -> RedisResult<()> {
    let Some(first) = keys.first() else {
        return Ok(());
    };
    let mut node = backend.node_of(backend.keyspace.tag(*first))?;
    let mut is_asking = false;
    for _ in 0..MOST_REDIRECTS {
        let mut pipeline = Pipeline::new();
        if is_asking {
            pipeline.cmd("ASKING").ignore();
        }
        pipeline.ignore_errors().cmd("DEL");
        for key in keys {
            pipeline.arg(&backend.keyspace.name(*key)[..]);
        }
        let mut connection = backend.dialer.dial(&node).await?;
        let (deleted,): (RedisResult<()>,) =
            unless_silent(pipeline.query_async(&mut connection)).await?;
        let Err(error) = deleted else { return Ok(()) };
        is_asking = error.code() == Some("ASK");
        node = redirect_target(&error, &node).ok_or(error)?;
    }
    Err((
        ErrorKind::Client,
        "the cluster's nodes keep redirecting to each other",
    )
        .into())
}
