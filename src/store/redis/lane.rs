//! One thread's queue to one node, with its breaker.
//!
//! Nothing waits for a batch to fill: requests gather only while an earlier round is in flight.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::RedisError;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::address::Node;
use super::backend::Backend;
use super::connection::Pool;
use super::errands;
use super::round::{self, Delivery, Fault, Ticket};
use crate::model::throttle::warn_throttled;
use crate::store::{Charges, Readings};

/// Bounds how long one script call keeps Redis from its other clients.
const CHARGES_PER_ROUND: usize = 256;
const ROUNDS_IN_FLIGHT: u32 = 2;
const PROBE_INTERVAL: Duration = Duration::from_millis(100);
/// An idle connection is exercised, so that neither Redis nor a firewall drops it, and a dead one is found early.
const KEEPALIVE_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(super) struct Lane(mpsc::Sender<Ticket>);

impl Lane {
    /// The lane runs on the current runtime until its last handle is dropped.
    pub(super) fn open(backend: Arc<Backend>, node: Node) -> Self {
        let (sender, queue) = mpsc::channel(backend.max_queue);
        tokio::spawn(run(backend, node, queue));
        Self(sender)
    }

    /// Queues a request. If the queue is full or the breaker open, the receiver fails.
    pub(crate) fn submit(
        &self,
        charges: Charges,
        deadline: Instant,
        delivery: Delivery,
    ) -> oneshot::Receiver<Result<Readings, Fault>> {
        let (reply, receiver) = oneshot::channel();
        if self
            .0
            .try_send(Ticket {
                charges,
                deadline,
                delivery,
                reply,
            })
            .is_err()
        {
            metrics::counter!("penstock_redis_errors_total", "kind" => "queue_full").increment(1);
        }
        receiver
    }
}

async fn run(backend: Arc<Backend>, node: Node, mut queue: mpsc::Receiver<Ticket>) {
    let connect = async || {
        errands::examine(&backend, &node).await?;
        backend.dialer.pool(&node, ROUNDS_IN_FLIGHT).await
    };
    // Requests wait for the first attempt; after a failure they no longer do.
    let mut connected = connect().await;
    loop {
        let error = match connected {
            Ok(pool) => match serve(&backend, &node, &pool, &mut queue).await {
                Ok(()) => return,
                Err(error) => error,
            },
            Err(error) => error,
        };
        let _open = OpenBreaker::new(&backend);
        let reconnect = async {
            let mut error = error;
            loop {
                round::count_error(&error);
                warn_throttled!(%node, %error, "Redis is unavailable; answering by the failure mode");
                backend.layout_in_doubt.notify_one();
                tokio::time::sleep(PROBE_INTERVAL).await;
                match connect().await {
                    Ok(pool) => break pool,
                    Err(next) => error = next,
                }
            }
        };
        tokio::select! {
            pool = reconnect => connected = Ok(pool),
            () = async { while queue.recv().await.is_some() {} } => return,
        }
        if backend.recovery_log.admit().is_some() {
            tracing::info!(%node, "Redis is back");
        }
    }
}

/// Counts as an open breaker for as long as it lives.
struct OpenBreaker<'a>(&'a Backend);

impl<'a> OpenBreaker<'a> {
    fn new(backend: &'a Backend) -> Self {
        backend.open_breakers.fetch_add(1, Ordering::Relaxed);
        metrics::gauge!("penstock_redis_open_breakers").increment(1);
        Self(backend)
    }
}

impl Drop for OpenBreaker<'_> {
    fn drop(&mut self) {
        self.0.open_breakers.fetch_sub(1, Ordering::Relaxed);
        metrics::gauge!("penstock_redis_open_breakers").decrement(1);
    }
}

/// Returns when the lane is closed, or with the error that makes the node unfit.
async fn serve(
    backend: &Arc<Backend>,
    node: &Node,
    pool: &Pool,
    queue: &mut mpsc::Receiver<Ticket>,
) -> Result<(), RedisError> {
    let mut rounds = FuturesUnordered::new();
    let mut keepalive =
        tokio::time::interval_at(Instant::now() + KEEPALIVE_INTERVAL, KEEPALIVE_INTERVAL);
    keepalive.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let (mut waiting, mut open, mut last_round): (Vec<Ticket>, _, _) =
        (Vec::new(), true, Duration::ZERO);
    while open || !rounds.is_empty() {
        let room = CHARGES_PER_ROUND.saturating_sub(waiting.len());
        tokio::select! {
            biased;
            Some(finished) = rounds.next() => last_round = finished?,
            received = queue.recv_many(&mut waiting, room), if open && room > 0 => open = received > 0,
            _ = keepalive.tick(), if rounds.is_empty() => rounds.push(round::run(backend, node, pool, Vec::new())),
        }
        while !waiting.is_empty() && rounds.len() < ROUNDS_IN_FLIGHT as usize {
            let full = end_of_full_round(&waiting);
            if full.is_none() && !rounds.is_empty() {
                break;
            }
            // Behind a backlog the oldest are about to expire. Sending them would spend all of Redis's time on
            // answers that come too late.
            let expected =
                Instant::now() + full.map_or(Duration::ZERO, |_| last_round.mul_f32(1.5));
            let before = waiting.len();
            waiting.retain(|ticket| ticket.is_worth_sending(expected));
            if waiting.len() < before {
                waiting.extend(
                    std::iter::from_fn(|| queue.try_recv().ok()).take(before - waiting.len()),
                );
                continue;
            }
            let end = full.unwrap_or(waiting.len());
            rounds.push(round::run(
                backend,
                node,
                pool,
                waiting.drain(..end).collect(),
            ));
        }
    }
    Ok(())
}

/// How many of the tickets fill a round, if there are enough.
fn end_of_full_round(tickets: &[Ticket]) -> Option<usize> {
    let mut charges = 0;
    let last = tickets.iter().position(|ticket| {
        charges += ticket.charges.len();
        charges >= CHARGES_PER_ROUND
    });
    last.map(|last| last + 1)
}
