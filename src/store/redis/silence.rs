//! When to give up on a node that does not answer.
//!
//! Silence is counted in ticks of this thread, not by the clock. While the thread does not run, it
//! cannot hear a reply either, and however long that lasts it counts as one tick.

use std::io;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{Cmd, FromRedisValue, RedisError, RedisResult};

pub(super) const TICK: Duration = Duration::from_millis(100);
pub(super) const MOST_SILENT_TICKS: u64 = 10;

pub(super) fn silence_error() -> RedisError {
    io::Error::new(io::ErrorKind::TimedOut, "no answer for a second").into()
}

pub(super) async fn too_long() {
    for _ in 0..MOST_SILENT_TICKS {
        tokio::time::sleep(TICK).await;
    }
}

pub(super) async fn unless_silent<T>(
    reply: impl Future<Output = RedisResult<T>>,
) -> RedisResult<T> {
    tokio::select! {
        biased;
        reply = reply => reply,
        () = too_long() => Err(silence_error()),
    }
}

/// Sends one command outside any lane.
pub(super) async fn query<T: FromRedisValue>(
    command: &Cmd,
    connection: &mut MultiplexedConnection,
) -> RedisResult<T> {
    unless_silent(command.query_async(connection)).await
}
