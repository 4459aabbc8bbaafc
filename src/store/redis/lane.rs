//! One thread's queue to one node.
//!
//! Nothing waits for a batch to fill: requests gather only while an earlier round is in flight.
//! When the node fails, the lane's breaker opens, and requests are turned away at once until it is
//! back.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use redis::{RedisError, RedisResult};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{MissedTickBehavior, interval, sleep};
use tokio_util::sync::CancellationToken;

use super::address::Node;
use super::backend::Backend;
use super::calls::Spanning;
use super::errors::count_error;
use super::probe::Probe;
use super::round::{self, Link};
use super::silence::{self, MOST_SILENT_TICKS, TICK, silence_error};
use super::ticket::{Delivery, Reply, Ticket};
use crate::store::Charges;

/// This bounds how long one script call keeps Redis from its other clients.
const CHARGES_PER_ROUND: usize = 256;
/// A round of up to so many requests is never split.
const LEAST_SPLIT: usize = 32;
const ROUNDS_IN_FLIGHT: u32 = 2;
/// An idle connection is exercised this often, so that neither Redis nor a firewall drops it, and a
/// dead one is found early.
const TICKS_BETWEEN_PINGS: u64 = 5;

#[derive(Clone)]
pub(super) struct Lane {
    queue: mpsc::Sender<Ticket>,
    breaker_is_open: Arc<AtomicBool>,
}

impl Lane {
    /// The lane runs on the current runtime until its last handle is dropped.
    pub(super) fn open(backend: Arc<Backend>, node: Node) -> Self {
        let (sender, queue) = mpsc::channel(backend.max_queue);
        let breaker_is_open = Arc::new(AtomicBool::new(false));
        let keeper = Keeper {
            backend,
            node,
            breaker_is_open: breaker_is_open.clone(),
        };
        tokio::spawn(keeper.run(queue));
        Self {
            queue: sender,
            breaker_is_open,
        }
    }

    pub(super) fn is_up(&self) -> bool {
        !self.breaker_is_open.load(Ordering::Relaxed)
    }

    /// Queues a request. The receiver fails if nobody knows whether it ran.
    pub(super) fn submit(&self, charges: Charges, delivery: Delivery) -> oneshot::Receiver<Reply> {
        let (reply, receiver) = oneshot::channel();
        if let Err(full) = self.queue.try_send(Ticket {
            charges,
            delivery,
            reply,
        }) {
            metrics::counter!("penstock_redis_errors_total", "kind" => "queue_full").increment(1);
            full.into_inner().answer(Reply::NotRun);
        }
        receiver
    }
}

/// Keeps a lane connected.
struct Keeper {
    backend: Arc<Backend>,
    node: Node,
    breaker_is_open: Arc<AtomicBool>,
}

impl Keeper {
    async fn run(self, mut queue: mpsc::Receiver<Ticket>) {
        // Requests wait for the first attempt to connect, and for no later one.
        let mut connected = self.connect().await;
        loop {
            let outage = CancellationToken::new();
            let _ends_the_outage = outage.clone().drop_guard();
            let error = match connected {
                Err(error) => error,
                Ok(link) => {
                    let mut traffic = Traffic::new(link);
                    let Err(error) = traffic.serve(&mut queue).await else {
                        return;
                    };
                    tokio::spawn(traffic.wind_down(outage));
                    error
                }
            };

            self.backend.breakers.open();
            self.breaker_is_open.store(true, Ordering::Relaxed);
            let link = tokio::select! {
                link = self.reconnect(error) => Some(link),
                () = turn_away(&mut queue) => None,
            };
            self.breaker_is_open.store(false, Ordering::Relaxed);
            self.backend.breakers.close();
            let Some(link) = link else { return };
            connected = Ok(link);
        }
    }

    async fn connect(&self) -> RedisResult<Link> {
        let mut probe = Probe::dial(&self.backend, &self.node).await?;
        probe.examine(&self.node).await?;
        let guards_slots = probe.guards_slots().await?;
        self.backend.is_proven.store(true, Ordering::Relaxed);
        let pool = self
            .backend
            .dialer
            .pool(&self.node, ROUNDS_IN_FLIGHT)
            .await?;
        Ok(Link {
            backend: self.backend.clone(),
            node: self.node.clone(),
            pool,
            spanning: Spanning::new(guards_slots),
        })
    }

    async fn reconnect(&self, mut error: RedisError) -> Link {
        loop {
            count_error(&error);
            let explanation = self.backend.dialer.explain(&error);
            self.backend.breakers.warn(&self.node, &explanation);
            self.backend.layout_in_doubt.notify_one();
            sleep(TICK).await;
            match self.connect().await {
                Ok(link) => return link,
                Err(next) => error = next,
            }
        }
    }
}

/// Returns when the lane is closed.
async fn turn_away(queue: &mut mpsc::Receiver<Ticket>) {
    while let Some(ticket) = queue.recv().await {
        ticket.answer(Reply::NotRun);
    }
}

/// The requests of a lane that is connected.
struct Traffic {
    link: Arc<Link>,
    /// These have left the queue, and wait for a round.
    waiting: Vec<Ticket>,
    /// Each round returns the tick at which it started.
    rounds: FuturesUnordered<BoxFuture<'static, (u64, RedisResult<()>)>>,
    /// The same ticks, the oldest first.
    started: VecDeque<u64>,
    tick: u64,
    /// How many requests the latest round had.
    latest_size: usize,
}

impl Traffic {
    fn new(link: Link) -> Self {
        Self {
            link: Arc::new(link),
            waiting: Vec::new(),
            rounds: FuturesUnordered::new(),
            started: VecDeque::new(),
            tick: 0,
            latest_size: 0,
        }
    }

    /// Returns when the lane is closed, or with the error that makes the node unfit.
    async fn serve(&mut self, queue: &mut mpsc::Receiver<Ticket>) -> RedisResult<()> {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut is_open = true;
        while is_open || !self.rounds.is_empty() {
            let room = CHARGES_PER_ROUND.saturating_sub(self.waiting.len());
            tokio::select! {
                biased;
                Some((started, result)) = self.rounds.next() => {
                    self.forget_round(started);
                    result?;
                }
                received = queue.recv_many(&mut self.waiting, room), if is_open && room > 0 => {
                    is_open = received > 0;
                }
                _ = ticks.tick() => self.on_tick()?,
            }
            self.start_rounds();
        }
        Ok(())
    }

    fn forget_round(&mut self, started: u64) {
        if let Some(index) = self.started.iter().position(|tick| *tick == started) {
            self.started.remove(index);
        }
    }

    fn on_tick(&mut self) -> RedisResult<()> {
        self.tick += 1;
        match self.started.front() {
            Some(oldest) if self.tick - oldest > MOST_SILENT_TICKS => return Err(silence_error()),
            None if self.tick.is_multiple_of(TICKS_BETWEEN_PINGS) => self.start_round(Vec::new()),
            _ => {}
        }
        Ok(())
    }

    /// A second round starts beside the first only when it is full.
    fn start_rounds(&mut self) {
        let withdrawn = self
            .waiting
            .extract_if(.., |ticket| ticket.charges.are_withdrawn());
        Ticket::answer_all(withdrawn, &Reply::NotRun);
        while !self.waiting.is_empty() && self.rounds.len() < ROUNDS_IN_FLIGHT as usize {
            let end = match end_of_full_round(&self.waiting) {
                full if self.rounds.is_empty() => self.even_share().min(full.unwrap_or(usize::MAX)),
                Some(end) => end,
                None => return,
            };
            let tickets = self.waiting.drain(..end).collect();
            self.start_round(tickets);
        }
    }

    /// How many of the waiting requests to send, so that rounds are of about one size.
    ///
    /// Otherwise clients that wait for their answers fall into step, with nearly all their calls in one
    /// round. Redis and this thread would then take turns, each idle while the other works.
    fn even_share(&self) -> usize {
        let half = (self.waiting.len() + self.latest_size) / 2;
        self.waiting.len().min(half.max(LEAST_SPLIT))
    }

    fn start_round(&mut self, tickets: Vec<Ticket>) {
        self.latest_size = tickets.len();
        let link = self.link.clone();
        let started = self.tick;
        self.started.push_back(started);
        self.rounds.push(Box::pin(async move {
            (started, round::run(&link, tickets).await)
        }));
    }

    /// After a failure, turns away what was not sent, and keeps listening for what was.
    ///
    /// A node that was only frozen still answers those rounds when it wakes. So they are given up
    /// only once the `outage` is over and they have stayed silent even so.
    fn wind_down(mut self, outage: CancellationToken) -> impl Future<Output = ()> {
        Ticket::answer_all(self.waiting.drain(..), &Reply::NotRun);
        async move {
            let answered = async { while self.rounds.next().await.is_some() {} };
            let given_up = async {
                outage.cancelled().await;
                silence::too_long().await;
            };
            tokio::select! {
                () = answered => {}
                () = given_up => {}
            }
        }
    }
}

/// How many of the tickets fill a round, if there are enough.
fn end_of_full_round(tickets: &[Ticket]) -> Option<usize> {
    let mut charges = 0;
    for (index, ticket) in tickets.iter().enumerate() {
        charges += ticket.charges.len();
        if charges >= CHARGES_PER_ROUND {
            return Some(index + 1);
        }
    }
    None
}
