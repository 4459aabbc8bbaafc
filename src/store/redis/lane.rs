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
use super::connection::{self, Pool};
use super::round::{self, Delivery, Fault, Ticket};
use super::{Backend, Charges, Readings};
use crate::throttle::warn_throttled;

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
    pub fn open(backend: Arc<Backend>, node: Node) -> Self {
        let (sender, queue) = mpsc::channel(backend.max_queue);
        tokio::spawn(run(backend, node, queue));
        Self(sender)
    }

    /// Queues a request. If the queue is full or the breaker open, the receiver fails.
    pub fn submit(
        &self,
        charges: Charges,
        deadline: Instant,
        delivery: Delivery,
    ) -> oneshot::Receiver<Result<Readings, Fault>> {
        let (reply, receiver) = oneshot::channel();
        if self.0.try_send(Ticket { charges, deadline, delivery, reply }).is_err() {
            metrics::counter!("penstock_redis_errors_total", "kind" => "queue_full").increment(1);
        }
        receiver
    }
}

async fn run(backend: Arc<Backend>, node: Node, mut queue: mpsc::Receiver<Ticket>) {
    let connect = || connection::pool(backend.dialer.clone(), node.clone(), ROUNDS_IN_FLIGHT);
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
    backend: &Backend,
    node: &Node,
    pool: &Pool,
    queue: &mut mpsc::Receiver<Ticket>,
) -> Result<(), RedisError> {
    let mut rounds = FuturesUnordered::new();
    let mut keepalive = tokio::time::interval_at(Instant::now() + KEEPALIVE_INTERVAL, KEEPALIVE_INTERVAL);
    keepalive.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let (mut waiting, mut open): (Vec<Ticket>, _) = (Vec::new(), true);
    while open || !rounds.is_empty() {
        let room = CHARGES_PER_ROUND.saturating_sub(waiting.len());
        tokio::select! {
            biased;
            Some(finished) = rounds.next() => finished?,
            received = queue.recv_many(&mut waiting, room), if open && room > 0 => open = received > 0,
            _ = keepalive.tick(), if rounds.is_empty() => rounds.push(round::run(backend, node, pool, Vec::new())),
        }
        while !waiting.is_empty() && rounds.len() < ROUNDS_IN_FLIGHT as usize {
            let mut charges = 0;
            let full_at = waiting.iter().position(|ticket| {
                charges += ticket.charges.len();
                charges >= CHARGES_PER_ROUND
            });
            let tickets = match full_at {
                Some(last) => waiting.drain(..=last).collect(),
                None if rounds.is_empty() => std::mem::take(&mut waiting),
                None => break,
            };
            rounds.push(round::run(backend, node, pool, tickets));
        }
    }
    Ok(())
}
