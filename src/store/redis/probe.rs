//! Proves that a node can hold counters, and finds out how it spreads keys over servers.

use redis::aio::MultiplexedConnection;
use redis::{Cmd, ErrorKind, Pipeline, RedisResult};

use super::address::{Node, Topology};
use super::backend::{Backend, Sharding};
use super::script;
use super::silence::{query, unless_silent};

const SCRIPT: &str = include_str!("lua/probe.lua");
/// So many keys land on the same one of two servers once in eight million tries.
const SAMPLE_KEYS: usize = 24;

type Key = Vec<u8>;

pub(super) async fn examine(backend: &Backend, node: &Node) -> RedisResult<()> {
    let mut probe = Probe(backend.dialer.dial(node).await?);
    let key = backend.keyspace.probe(backend.tag_served_by(node));
    match probe.prove(key).await {
        // The slot is on the move. Requests will follow the same redirect.
        Err(error)
            if backend.url.topology == Topology::Cluster && error.redirect_node().is_some() => {}
        proven => proven?,
    }
    if backend.url.topology == Topology::Single {
        let sharding = probe.find_sharding(backend).await?;
        backend.learn_sharding(sharding);
    }
    Ok(())
}

struct Probe(MultiplexedConnection);

impl Probe {
    /// Does all that a decision does, to a key that is no counter.
    async fn prove(&mut self, key: Key) -> RedisResult<()> {
        let keys = [key];
        query::<()>(&command(&keys, "write"), &mut self.0).await?;
        query::<()>(&command(&keys, "take"), &mut self.0).await?;

        let mut by_hash = redis::cmd("EVALSHA");
        by_hash.arg("0".repeat(40)).arg(1).arg(&keys[0]);
        match query::<()>(&by_hash, &mut self.0).await {
            Err(error) if error.code() != Some("NOSCRIPT") => return Err(error),
            _ => {}
        }
        let mut no_requests = redis::cmd("EVAL");
        no_requests
            .arg(script::SOURCE)
            .arg(1)
            .arg(&keys[0])
            .arg(&["", "", ""]);
        query(&no_requests, &mut self.0).await
    }

    /// A proxy sends a whole script to the server of its first key. So the other keys are written
    /// there too, and where that is not their own server, they are not found by their own names.
    async fn find_sharding(&mut self, backend: &Backend) -> RedisResult<Sharding> {
        let sample = |tag_of: fn(usize) -> usize| -> Vec<Key> {
            let key = |number| backend.keyspace.probe(tag_of(number));
            (0..SAMPLE_KEYS).map(key).collect()
        };
        if !self.finds_all(&sample(|number| number), 1).await? {
            let reason = "a key is not found where it was written; a proxy must choose its server by hashing the key";
            return Err((ErrorKind::Client, reason).into());
        }
        match self.finds_all(&sample(|number| number), SAMPLE_KEYS).await {
            Ok(true) => return Ok(Sharding::None),
            Err(error) if error.code() != Some("CROSSSLOT") => return Err(error),
            _ => {}
        }
        let honours_tags = self.finds_all(&sample(|_| 0), SAMPLE_KEYS).await?;
        Ok(if honours_tags {
            Sharding::ByTag
        } else {
            Sharding::ByKey
        })
    }

    /// Writes so many keys in each script call, and then looks for each key on its own.
    async fn finds_all(&mut self, keys: &[Key], together: usize) -> RedisResult<bool> {
        self.run(keys.chunks(together), "write").await?;
        let found = self.run(keys.chunks(1), "take").await?;
        // What went to another server than its own is still there.
        self.run(keys.chunks(together), "take").await?;
        Ok(found.into_iter().all(|was_there| was_there))
    }

    async fn run(
        &mut self,
        calls: impl Iterator<Item = &[Key]>,
        action: &str,
    ) -> RedisResult<Vec<bool>> {
        let mut pipeline = Pipeline::new();
        for keys in calls {
            pipeline.add_command(command(keys, action));
        }
        let replies = pipeline.ignore_errors().query_async(&mut self.0);
        let replies: Vec<RedisResult<bool>> = unless_silent(replies).await?;
        replies.into_iter().collect()
    }
}

fn command(keys: &[Key], action: &str) -> Cmd {
    let mut command = redis::cmd("EVAL");
    command.arg(SCRIPT).arg(keys.len()).arg(keys).arg(action);
    command
}
