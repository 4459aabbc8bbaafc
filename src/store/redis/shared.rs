//! The few keys that all replicas share, apart from the counters. They lie in one slot.
//!
//! Only commands of the documented ACL are used.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{Cmd, FromRedisValue, RedisResult, cmd};

use super::address::Node;
use super::backend::Backend;
use super::silence::query;
use crate::store::Unavailable;

const RETRACT_SCRIPT: &str = include_str!("lua/retract.lua");
const SWAP_SCRIPT: &str = include_str!("lua/swap.lua");
const TRIM_SCRIPT: &str = include_str!("lua/trim.lua");

type Answer<T> = Result<T, Unavailable>;

/// A connection to the node that holds them. Each is named here by the end of its key.
pub(crate) struct SharedKeys {
    backend: Arc<Backend>,
    open: Mutex<Option<(Node, MultiplexedConnection)>>,
}

impl SharedKeys {
    pub(crate) fn new(backend: Arc<Backend>) -> Self {
        Self {
            backend,
            open: Mutex::default(),
        }
    }

    pub(crate) async fn get(&self, name: &str) -> Answer<Option<Vec<u8>>> {
        Ok(self.get_all([name]).await?.pop().flatten())
    }

    /// There must be at least one name.
    pub(crate) async fn get_all(
        &self,
        names: impl IntoIterator<Item: AsRef<str>>,
    ) -> Answer<Vec<Option<Vec<u8>>>> {
        let keys: Vec<_> = names
            .into_iter()
            .map(|name| self.key(name.as_ref()))
            .collect();
        self.run(cmd("MGET").arg(keys)).await
    }

    pub(crate) async fn put(&self, name: &str, value: &[u8], lasts: Duration) -> Answer<()> {
        self.run(
            cmd("SET")
                .arg(self.key(name))
                .arg(value)
                .arg("PX")
                .arg(millis(lasts)),
        )
        .await
    }

    /// Puts the new value only in the place of the expected one, and says whether it did. A key that
    /// is not there counts as empty.
    pub(crate) async fn swap(
        &self,
        name: &str,
        expected: &[u8],
        new: &[u8],
        lasts: Duration,
    ) -> Answer<bool> {
        self.run(
            self.script(SWAP_SCRIPT, name)
                .arg(expected)
                .arg(new)
                .arg(millis(lasts)),
        )
        .await
    }

    /// Adds to a list, all at once.
    pub(crate) async fn append(&self, name: &str, elements: &[&[u8]]) -> Answer<()> {
        self.run(cmd("RPUSH").arg(self.key(name)).arg(elements))
            .await
    }

    /// At most so many elements of a list, from this index on.
    pub(crate) async fn range(
        &self,
        name: &str,
        start: usize,
        at_most: usize,
    ) -> Answer<Vec<Vec<u8>>> {
        self.run(
            cmd("LRANGE")
                .arg(self.key(name))
                .arg(start)
                .arg(start + at_most - 1),
        )
        .await
    }

    /// Drops the start of a list up to this index, if that still holds the expected element.
    pub(crate) async fn trim(&self, name: &str, last: usize, expected: &[u8]) -> Answer<()> {
        self.run(self.script(TRIM_SCRIPT, name).arg(last).arg(expected))
            .await
    }

    /// Drops the pairs at the end of a list whose second elements start with these bytes.
    pub(crate) async fn retract(&self, name: &str, start: &[u8]) -> Answer<()> {
        self.run(self.script(RETRACT_SCRIPT, name).arg(start)).await
    }

    pub(super) fn script(&self, source: &str, name: &str) -> Cmd {
        let mut command = cmd("EVAL");
        command.arg(source).arg(1).arg(self.key(name));
        command
    }

    fn key(&self, name: &str) -> String {
        self.backend.keyspace.shared(name)
    }

    /// After any failure, the next command gets a new connection.
    pub(super) async fn run<T: FromRedisValue>(&self, command: &Cmd) -> Answer<T> {
        let reply = async { query(command, &mut self.connection().await?).await };
        reply.await.map_err(|error| {
            *self.open.lock() = None;
            Unavailable(self.backend.dialer.explain(&error))
        })
    }

    async fn connection(&self) -> RedisResult<MultiplexedConnection> {
        let node = self.backend.node_of(self.backend.keyspace.shared_tag())?;
        if let Some((known, connection)) = &*self.open.lock()
            && *known == node
        {
            return Ok(connection.clone());
        }
        let connection = self.backend.dialer.dial(&node).await?;
        *self.open.lock() = Some((node, connection.clone()));
        Ok(connection)
    }
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX).max(1)
}
