//! Deletes counters, on a connection of its own.

use redis::{ErrorKind, Pipeline, RedisResult};

use super::backend::Backend;
use super::errors::{MOST_REDIRECTS, redirect_target};
use super::silence::unless_silent;
use crate::store::CounterKey;

/// The counters must share a hash tag. They go all at once, unless their slot is being moved.
pub(super) async fn delete(backend: &Backend, keys: &[CounterKey]) -> RedisResult<()> {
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
