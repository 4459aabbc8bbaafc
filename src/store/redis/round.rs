//! One round trip to a node: a script call for each group of requests that may share one.
//!
//! A call that may have run is never sent again. Only replies that prove it did not are retried.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use redis::{ErrorKind, RedisError, RedisResult, ServerErrorKind, Value};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::Backend;
use super::address::{Node, Topology};
use super::batch::{Batch, Reply};
use super::connection::Pool;
use crate::model::throttle::warn_throttled;
use crate::store::{Charge, Charges, Readings};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Delivery {
    Batched,
    /// In a script call of its own, as a slot that is being moved needs.
    Alone,
    /// Alone, to the node that the slot is being moved to.
    Asking,
}

/// Why a request certainly was not decided. Any other failure drops its ticket.
#[derive(Clone, Debug)]
pub(super) enum Fault {
    Moved(Node),
    Ask(Node),
    /// The call's keys are not all on one server.
    TryAgain,
}

pub(super) struct Ticket {
    pub charges: Charges,
    pub deadline: Instant,
    pub delivery: Delivery,
    pub reply: oneshot::Sender<Result<Readings, Fault>>,
}

impl Ticket {
    /// Whether an answer that comes at `expected` would be of any use.
    pub(crate) fn is_worth_sending(&self, expected: Instant) -> bool {
        self.deadline > expected || self.charges.iter().any(|charge| charge.terms.must_record())
    }
}

struct Call {
    tickets: Vec<Ticket>,
    batch: Batch,
}

/// Returns how long it took, or the error that makes the node unfit. With no tickets it only checks the connection.
pub(super) async fn run(
    backend: &Arc<Backend>,
    node: &Node,
    pool: &Pool,
    tickets: Vec<Ticket>,
) -> RedisResult<Duration> {
    let mut connection = pool.get().await.map_err(|error| match error {
        bb8::RunError::User(error) => error,
        bb8::RunError::TimedOut => std::io::Error::from(std::io::ErrorKind::TimedOut).into(),
    })?;
    if tickets.is_empty() {
        return redis::cmd("PING")
            .exec_async(&mut *connection)
            .await
            .map(|()| Duration::ZERO);
    }
    let started = Instant::now();
    let mut calls = group(backend, tickets);
    let mut with_source = false;
    while !calls.is_empty() {
        let mut pipeline = redis::Pipeline::with_capacity(calls.len());
        for (index, call) in calls.iter().enumerate() {
            if call.tickets[0].delivery == Delivery::Asking {
                pipeline.cmd("ASKING").ignore();
            }
            pipeline.add_command(
                call.batch
                    .command(&backend.keyspace, with_source && index == 0),
            );
        }
        let replies: Vec<RedisResult<Value>> = pipeline
            .ignore_errors()
            .query_async(&mut *connection)
            .await?;
        let (mut decided, mut unfit, mut unknown_script) =
            (Vec::with_capacity(calls.len()), Ok(()), Vec::new());
        for (call, reply) in calls.into_iter().zip(replies) {
            match reply {
                Ok(reply) => decided.push((call.tickets, reply)),
                Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                    unknown_script.push(call)
                }
                Err(error) => unfit = unfit.and(turn_away(backend, node, call.tickets, error)),
            }
        }
        // In a task, so that the next round leaves before these callers run, and Redis does not idle meanwhile.
        let shared = backend.clone();
        tokio::spawn(async move {
            decided
                .into_iter()
                .for_each(|(tickets, reply)| deliver(&shared, tickets, &reply))
        });
        unfit?;
        // Each pass settles at least the call that carries the source.
        (calls, with_source) = (unknown_script, true);
    }
    let took = started.elapsed();
    backend.round_seconds.record(took);
    Ok(took)
}

fn group(backend: &Backend, mut tickets: Vec<Ticket>) -> Vec<Call> {
    let time = backend.clock.time();
    let call = |tickets: Vec<Ticket>| {
        backend.batch_size.record(tickets.len() as f64);
        Call {
            batch: Batch::new(tickets.iter().map(|ticket| &ticket.charges[..]), time),
            tickets,
        }
    };
    if !backend.sharded.load(Ordering::Relaxed) {
        return vec![call(tickets)];
    }
    // These were queued before the node was known to shard.
    let tag = |charge: &Charge| backend.keyspace.tag(charge.key);
    for ticket in tickets.extract_if(.., |ticket| {
        ticket
            .charges
            .iter()
            .any(|charge| tag(charge) != tag(&ticket.charges[0]))
    }) {
        let _ = ticket.reply.send(Err(Fault::TryAgain));
    }
    let shared_tag =
        |ticket: &Ticket| (ticket.delivery == Delivery::Batched).then(|| tag(&ticket.charges[0]));
    tickets.sort_by_cached_key(shared_tag);
    let same_call = |left: &Ticket, right: &Ticket| {
        shared_tag(left).is_some() && shared_tag(left) == shared_tag(right)
    };
    let sizes: Vec<usize> = tickets.chunk_by(same_call).map(<[Ticket]>::len).collect();
    let mut tickets = tickets.into_iter();
    sizes
        .into_iter()
        .map(|size| call(tickets.by_ref().take(size).collect()))
        .collect()
}

fn deliver(backend: &Backend, tickets: Vec<Ticket>, reply: &Value) {
    let charges = tickets.iter().map(|ticket| ticket.charges.len()).sum();
    let bytes = if let Value::BulkString(bytes) = reply {
        &bytes[..]
    } else {
        &[]
    };
    let Some(mut reply) = Reply::new(bytes, charges) else {
        return warn_throttled!("Redis gave a reply that the script cannot have made");
    };
    backend.clock.observe(reply.now);
    for ticket in tickets {
        // The caller may have stopped waiting.
        let _ = ticket.reply.send(Ok(reply.take(ticket.charges.len())));
    }
}

/// Handles a call that Redis answered with an error, and returns the error if it makes the node unfit.
fn turn_away(
    backend: &Backend,
    node: &Node,
    tickets: Vec<Ticket>,
    error: RedisError,
) -> RedisResult<()> {
    let redirect = error
        .redirect_node()
        .and_then(|(address, _)| address.rsplit_once(':'));
    let target = redirect.and_then(|(host, port)| Some(node.neighbour(host, port.parse().ok()?)));
    let fault = match (error.code(), target) {
        (Some("CROSSSLOT"), _) => {
            backend.sharded.store(true, Ordering::Relaxed);
            Fault::TryAgain
        }
        (Some("MOVED"), _) if backend.url.topology != Topology::Cluster => {
            count_error(&error);
            warn_throttled!(%node, "this Redis is part of a cluster; its URL must start with redis+cluster://");
            return Ok(());
        }
        (Some("MOVED"), Some(target)) => {
            backend.layout_in_doubt.notify_one();
            Fault::Moved(target)
        }
        (Some("ASK"), Some(target)) => Fault::Ask(target),
        (Some("TRYAGAIN"), _) => Fault::TryAgain,
        (Some("READONLY" | "LOADING" | "MASTERDOWN" | "NOAUTH" | "BUSY"), _) => return Err(error),
        (code, _) => {
            if code == Some("CLUSTERDOWN") {
                backend.layout_in_doubt.notify_one();
            }
            count_error(&error);
            warn_throttled!(%node, %error, "Redis refused a call; answering by the failure mode");
            return Ok(());
        }
    };
    for ticket in tickets {
        let _ = ticket.reply.send(Err(fault.clone()));
    }
    Ok(())
}

pub(super) fn count_error(error: &RedisError) {
    let kind = match error.code() {
        Some("OOM") => "out_of_memory",
        Some("READONLY") => "read_only",
        Some("LOADING") => "loading",
        Some("CLUSTERDOWN" | "MASTERDOWN") => "cluster_down",
        Some("NOAUTH" | "NOPERM" | "WRONGPASS") => "access",
        _ if error.kind() == ErrorKind::AuthenticationFailed => "access",
        _ if error.is_timeout() => "timeout",
        _ if error.is_io_error() => "connection",
        _ => "other",
    };
    metrics::counter!("penstock_redis_errors_total", "kind" => kind).increment(1);
}
