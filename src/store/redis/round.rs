//! One round trip to a node. A bare `call` in this file is always a script call.

use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use redis::aio::MultiplexedConnection;
use redis::{Pipeline, RedisError, RedisResult, Value};
use tokio::time::Instant;

use super::address::Node;
use super::backend::Backend;
use super::batch::BatchReply;
use super::calls::{ScriptCall, Spanning, group};
use super::connection::Pool;
use super::errors::{Meaning, interpret};
use super::silence::silence_error;
use super::ticket::{Delivery, Reply, Ticket};
use crate::model::throttle::warn_throttled;

/// One thread's open connections to one node.
pub(super) struct Link {
    pub backend: Arc<Backend>,
    pub node: Node,
    pub pool: Pool,
    pub spanning: Spanning,
}

/// Answers every ticket whose fate it learns. An error means that the node is unfit.
///
/// With no tickets it only checks the connection.
pub(super) async fn run(link: &Link, tickets: Vec<Ticket>) -> RedisResult<()> {
    let mut connection = match link.pool.get().await {
        Ok(connection) => connection,
        Err(failure) => {
            Ticket::answer_all(tickets, &Reply::NotRun);
            return Err(pool_error(failure));
        }
    };
    if tickets.is_empty() {
        return redis::cmd("PING").exec_async(&mut *connection).await;
    }
    let started = Instant::now();
    let mut calls = group(&link.backend, tickets, link.spanning.is_allowed());
    if !calls.is_empty() && link.backend.recent_server_failure().is_some() {
        calls = Box::pin(screen(&link.backend, &mut connection, calls)).await?;
    }
    // A further try follows only if the server lacked the script, which it then gets; or has deleted
    // one more unreadable value; or turned away a call of several tags, which is then split. So this ends.
    while !calls.is_empty() {
        calls = exchange(link, &mut connection, calls).await?;
    }
    link.backend.round_seconds.record(started.elapsed());
    Ok(())
}

/// Returns the script calls whose servers answer a harmless command, and turns the others away.
///
/// A proxy's error does not say whether a call ran, so its usage could not be recorded afterwards.
async fn screen(
    backend: &Backend,
    connection: &mut MultiplexedConnection,
    calls: Vec<ScriptCall>,
) -> RedisResult<Vec<ScriptCall>> {
    let mut pipeline = Pipeline::with_capacity(calls.len());
    for call in &calls {
        let name = backend.keyspace.name(call.tickets[0].charges[0].home());
        pipeline.cmd("MGET").arg(&name[..]);
    }
    let replies: Vec<RedisResult<Value>> =
        match pipeline.ignore_errors().query_async(connection).await {
            Ok(replies) => replies,
            Err(broken) => {
                turn_away(calls);
                return Err(broken);
            }
        };
    let mut passed = Vec::new();
    for (call, reply) in calls.into_iter().zip(replies) {
        // Envoy puts the error inside the list.
        match reply.and_then(Value::extract_error) {
            Ok(_) => passed.push(call),
            Err(error) => {
                backend.note_server_failure(&error);
                turn_away([call]);
            }
        }
    }
    Ok(passed)
}

fn turn_away(calls: impl IntoIterator<Item = ScriptCall>) {
    let tickets = calls.into_iter().flat_map(|call| call.tickets);
    Ticket::answer_all(tickets, &Reply::NotRun);
}

fn pool_error(failure: bb8::RunError<RedisError>) -> RedisError {
    match failure {
        bb8::RunError::User(error) => error,
        bb8::RunError::TimedOut => silence_error(),
    }
}

/// Sends the script calls once, and returns those that must be sent again.
async fn exchange(
    link: &Link,
    connection: &mut MultiplexedConnection,
    calls: Vec<ScriptCall>,
) -> RedisResult<Vec<ScriptCall>> {
    let pipeline = pipeline_of(&calls, &link.backend);
    let mut query = pin!(pipeline.query_async::<Vec<RedisResult<Value>>>(connection));
    let replies = match query.as_mut().now_or_never() {
        // The connection's own task writes, and has not run yet. So it was closed already.
        Some(Err(closed)) => {
            turn_away(calls);
            return Err(closed);
        }
        Some(Ok(replies)) => replies,
        None => query.await?,
    };

    let mut decided = Vec::with_capacity(calls.len());
    let mut again = Vec::new();
    let mut unfit = None;
    for (mut call, reply) in calls.into_iter().zip(replies) {
        let error = match reply {
            Ok(reply) => {
                decided.push((call.tickets, reply));
                continue;
            }
            Err(error) => error,
        };
        match interpret(&error, &link.backend, &link.node) {
            Meaning::ScriptUnknown => {
                call.needs_source = true;
                again.push(call);
            }
            // Each try finds only one such value, so the tags had better try side by side.
            Meaning::ValueDeleted if call.spans_tags => {
                again.extend(group(&link.backend, call.tickets, false))
            }
            Meaning::ValueDeleted => again.push(call),
            // A redirect speaks of one slot only, so each tag must ask for itself.
            Meaning::Elsewhere(_) if call.spans_tags => {
                link.spanning.pause();
                again.extend(group(&link.backend, call.tickets, false));
            }
            Meaning::Elsewhere(reply) => Ticket::answer_all(call.tickets, &reply),
            Meaning::NotRun => turn_away([call]),
            Meaning::NodeUnfit => {
                Ticket::answer_all(call.tickets, &Reply::NotRun);
                unfit = Some(error);
            }
            Meaning::MayHaveRun => drop(call.tickets),
        }
    }
    // Delivering in a task lets the next round leave before these tickets' tasks run, so that Redis does
    // not idle meanwhile.
    let backend = link.backend.clone();
    tokio::spawn(async move {
        for (tickets, reply) in decided {
            deliver(&backend, tickets, &reply);
        }
    });
    let Some(error) = unfit else { return Ok(again) };
    turn_away(again);
    Err(error)
}

/// The first script call that needs the source carries it, and so loads it for the others.
fn pipeline_of(calls: &[ScriptCall], backend: &Backend) -> Pipeline {
    let mut pipeline = Pipeline::with_capacity(calls.len());
    pipeline.ignore_errors();
    let with_source = calls.iter().position(|call| call.needs_source);
    for (index, call) in calls.iter().enumerate() {
        if call.tickets[0].delivery == Delivery::Asking {
            pipeline.cmd("ASKING").ignore();
        }
        let with_source = with_source == Some(index);
        let command = call
            .batch
            .command(&backend.keyspace, call.spans_tags, with_source);
        pipeline.add_command(command);
    }
    pipeline
}

fn deliver(backend: &Backend, tickets: Vec<Ticket>, reply: &Value) {
    let charges = tickets.iter().map(|ticket| ticket.charges.len()).sum();
    let Some(mut reply) = BatchReply::new(reply, charges) else {
        warn_throttled!("Redis gave a reply that the script cannot have made");
        return;
    };
    backend.clock.observe(reply.now);
    for ticket in tickets {
        let readings = reply.take(ticket.charges.len());
        ticket.answer(Reply::Decided(readings));
    }
}
