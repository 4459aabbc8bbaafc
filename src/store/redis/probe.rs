//! Proves that a node can hold counters, and finds out how it spreads keys over servers.

use redis::aio::MultiplexedConnection;
use redis::{Cmd, ErrorKind, Pipeline, RedisError, RedisResult, Value};

use super::address::{Node, Topology};
use super::backend::{Backend, Sharding};
use super::batch::Batch;
use super::errors::may_be_from_one_server;
use super::silence::{query, unless_silent};

const SCRIPT: &str = include_str!("lua/probe.lua");
const FOREIGN_SCRIPT: &str = include_str!("lua/foreign.lua");
/// So many keys land on the same one of two servers once in eight million tries.
const SAMPLE_KEYS: usize = 24;

type Key = Vec<u8>;

/// A connection for experiments with keys that are no counters.
pub(super) struct Probe<'a> {
    backend: &'a Backend,
    connection: MultiplexedConnection,
}

impl<'a> Probe<'a> {
    pub(super) async fn dial(backend: &'a Backend, node: &Node) -> RedisResult<Self> {
        Ok(Self {
            backend,
            connection: backend.dialer.dial(node).await?,
        })
    }

    /// Fails unless the node can hold counters.
    pub(super) async fn examine(&mut self, node: &Node) -> RedisResult<()> {
        let backend = self.backend;
        let key = match backend.url.topology {
            Topology::Single => self.survey().await?,
            Topology::Sentinel { .. } | Topology::Cluster => {
                backend.keyspace.probe(backend.tag_served_by(node))
            }
        };
        match self.prove(key).await {
            // The slot is on the move. Requests will follow the same redirect.
            Err(error)
                if backend.url.topology == Topology::Cluster && error.redirect_node().is_some() =>
            {
                Ok(())
            }
            proven => proven,
        }
    }

    /// Does all that a decision does.
    async fn prove(&mut self, key: Key) -> RedisResult<()> {
        let keys = [key];
        query::<()>(&script_call(&keys, "try"), &mut self.connection).await?;

        let mut by_hash = redis::cmd("EVALSHA");
        by_hash.arg("0".repeat(40)).arg(1).arg(&keys[0]);
        match query::<()>(&by_hash, &mut self.connection).await {
            Err(error) if error.code() != Some("NOSCRIPT") => return Err(error),
            _ => {}
        }
        query(&Batch::trial(&keys[0]), &mut self.connection).await
    }

    /// Whether the node is seen to stop a script that asks it for a key of another node.
    ///
    /// Only there is it safe to use keys that a script call does not declare. An address that only
    /// poses as a cluster might keep them on the wrong server.
    pub(super) async fn guards_slots(&mut self) -> RedisResult<bool> {
        if self.backend.url.topology != Topology::Cluster {
            return Ok(false);
        }
        let keyspace = &self.backend.keyspace;
        let keys: Vec<Key> = (0..keyspace.tag_count())
            .map(|tag| keyspace.probe(tag))
            .collect();
        let mut command = redis::cmd("EVAL");
        command.arg(FOREIGN_SCRIPT).arg(0).arg(keys);
        match query(&command, &mut self.connection).await {
            // Some hosted services run no script that declares no key.
            Err(error) if error.code().is_some() => Ok(false),
            is_stopped => is_stopped,
        }
    }

    /// Tells the backend how keys are spread, and whether a server behind a proxy is failing.
    /// Returns a key whose server is not.
    pub(super) async fn survey(&mut self) -> RedisResult<Key> {
        let keyspace = &self.backend.keyspace;
        let mut of_many_tags: Vec<Key> = (0..SAMPLE_KEYS).map(|tag| keyspace.probe(tag)).collect();
        if self.stay_together(&of_many_tags).await? {
            return Ok(of_many_tags.swap_remove(0));
        }

        let tag = self.find_one_that_works(&of_many_tags).await?;
        let mut of_one_tag: Vec<Key> = (0..SAMPLE_KEYS).map(|_| keyspace.probe(tag)).collect();
        of_one_tag[0] = of_many_tags.swap_remove(tag);
        let honours_tags = self.stay_together(&of_one_tag).await?;
        self.backend.learn_sharding(if honours_tags {
            Sharding::ByTag
        } else {
            Sharding::ByKey
        });
        Ok(of_one_tag.swap_remove(0))
    }

    /// Writes the keys in one script call, and says whether each is then found by its own name.
    ///
    /// A proxy sends a whole script to the server of its first key. So the other keys are written
    /// there too, and where that is not their own server, they are not found.
    async fn stay_together(&mut self, keys: &[Key]) -> RedisResult<bool> {
        let written = self.run([script_call(keys, "write")]).await?;
        if written[0].is_err() {
            return Ok(false);
        }
        let found = self.run(keys.iter().map(look_for)).await?;
        self.run([script_call(keys, "delete")]).await?;
        Ok(found
            .iter()
            .all(|reply| reply.as_ref().is_ok_and(was_found)))
    }

    /// Writes and reads each key on its own, and returns the index of one whose server answers.
    async fn find_one_that_works(&mut self, keys: &[Key]) -> RedisResult<usize> {
        let each = |action| keys.chunks(1).map(move |key| script_call(key, action));
        let written = self.run(each("write")).await?;
        let found = self.run(keys.iter().map(look_for)).await?;
        self.run(each("delete")).await?;

        let mut working = None;
        let mut failure = None;
        for (index, (written, found)) in written.into_iter().zip(found).enumerate() {
            match written.and(found) {
                Ok(reply) if was_found(&reply) => working = Some(index),
                Ok(_) => return Err(not_hashing()),
                Err(error) => failure = Some(error),
            }
        }
        if let (Some(_), Some(error)) = (working, &failure) {
            self.backend.note_server_failure(error);
        }
        working.ok_or_else(|| failure.unwrap_or_else(not_hashing))
    }

    /// Fails as a whole at an error that any other key would have got too.
    async fn run(
        &mut self,
        commands: impl IntoIterator<Item = Cmd>,
    ) -> RedisResult<Vec<RedisResult<Value>>> {
        let mut pipeline = Pipeline::new();
        for command in commands {
            pipeline.add_command(command);
        }
        let replies = pipeline.ignore_errors().query_async(&mut self.connection);
        let replies: Vec<RedisResult<Value>> = unless_silent(replies).await?;
        let unless_general = |reply: RedisResult<Value>| match reply.and_then(Value::extract_error)
        {
            Err(error) if !may_be_from_one_server(&error) => Err(error),
            reply => Ok(reply),
        };
        replies.into_iter().map(unless_general).collect()
    }
}

fn script_call(keys: &[Key], action: &str) -> Cmd {
    let mut command = redis::cmd("EVAL");
    command.arg(SCRIPT).arg(keys.len()).arg(keys).arg(action);
    command
}

fn look_for(key: &Key) -> Cmd {
    let mut command = redis::cmd("MGET");
    command.arg(key);
    command
}

fn was_found(reply: &Value) -> bool {
    reply
        .as_sequence()
        .is_some_and(|values| values != [Value::Nil])
}

fn not_hashing() -> RedisError {
    let reason = "a key is not found where it was written; a proxy must choose its server by hashing the key";
    (ErrorKind::Client, reason).into()
}
