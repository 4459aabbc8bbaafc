//! Shares one thread fairly between its connections, and keeps track of when calls arrived.
//!
//! A connection that has more to say than the thread can take would otherwise fill every queue, and
//! the calls of all others would wait behind its backlog. So that backlog is left in the socket: a
//! connection reads one ration in each turn, and none while it has its share of the work in hand.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};
use tokio_util::either::Either;

use super::listener::Stream;

/// The busy connections' rations add up to this, which is about two milliseconds of work.
///
/// A client may send the headers of many calls first, and then their bodies. A ration that ends
/// between the two makes each of those calls cost more, so rations are as large as fairness allows.
const ALL_RATIONS_BYTES: usize = 32 << 10;
/// This is about fifty usual calls.
const LEAST_RATION_BYTES: usize = 4 << 10;
/// The descriptors that a thread has in hand at once. That is enough to keep Redis busy, and few
/// enough that a new call is through in a few milliseconds.
const WORK_IN_HAND: usize = 1_024;
/// How often a connection that may not read looks at its socket, and how exactly arrivals are
/// known.
const GLANCE_INTERVAL: Duration = Duration::from_millis(1);
/// Work that takes longer than this is waiting for a Redis that has stalled. It costs the thread
/// nothing, and must not keep later calls from being answered in time.
const LONGEST_PAUSE: Duration = Duration::from_millis(5);

/// How many of one thread's connections have work in hand.
#[derive(Clone, Default)]
pub(crate) struct BusyConnections(Arc<AtomicUsize>);

/// One connection's claim on its thread.
pub(crate) struct Intake {
    busy_connections: BusyConnections,
    /// The calls that are being decided, or are on hold.
    calls: AtomicUsize,
    work_in_hand: AtomicUsize,
    /// How much of that, the oldest, no longer counts against its share.
    work_excused: AtomicUsize,
    /// How much more it may read before its task is next woken.
    ration_left: AtomicUsize,
    /// It has used up a ration, and has not emptied its socket since.
    is_behind: AtomicBool,
    /// When the bytes that it read last had arrived, at the latest.
    arrived: Mutex<Instant>,
}

/// One call. It counts as work in hand until it is set aside or dropped.
pub(crate) struct Work {
    intake: Arc<Intake>,
    amount: usize,
}

impl Intake {
    pub(crate) fn new(busy_connections: BusyConnections) -> Arc<Self> {
        Arc::new(Self {
            busy_connections,
            calls: AtomicUsize::new(0),
            work_in_hand: AtomicUsize::new(0),
            work_excused: AtomicUsize::new(0),
            ration_left: AtomicUsize::new(0),
            is_behind: AtomicBool::new(false),
            arrived: Mutex::new(Instant::now()),
        })
    }

    /// Runs the connection's future. Each poll of it is one turn.
    pub(crate) async fn take_turns<T>(&self, connection: impl Future<Output = T>) -> T {
        let mut connection = pin!(connection);
        let turn = |context: &mut Context<'_>| {
            self.ration_left.store(self.ration(), Ordering::Relaxed);
            connection.as_mut().poll(context)
        };
        poll_fn(turn).await
    }

    fn ration(&self) -> usize {
        // A flood whose calls are all shed has no work in hand, and so does not count as busy.
        if self.is_behind.load(Ordering::Relaxed) {
            return LEAST_RATION_BYTES;
        }
        let busy = self.busy_connections.0.load(Ordering::Relaxed);
        (ALL_RATIONS_BYTES / busy.max(1)).max(LEAST_RATION_BYTES)
    }

    /// When the calls that were read in this turn arrived. It is never too early.
    pub(crate) fn arrived(&self) -> Instant {
        *self.arrived.lock()
    }

    pub(crate) fn take_on(self: &Arc<Self>, descriptors: usize) -> Work {
        let amount = descriptors.max(1);
        self.calls.fetch_add(1, Ordering::Relaxed);
        if self.work_in_hand.fetch_add(amount, Ordering::Relaxed) == 0 {
            self.busy_connections.0.fetch_add(1, Ordering::Relaxed);
        }
        Work {
            intake: self.clone(),
            amount,
        }
    }

    pub(crate) fn has_calls(&self) -> bool {
        self.calls.load(Ordering::Relaxed) > 0
    }

    fn finish(&self, amount: usize) {
        if self.work_in_hand.fetch_sub(amount, Ordering::Relaxed) == amount {
            self.busy_connections.0.fetch_sub(1, Ordering::Relaxed);
        }
        let excused = self.work_excused.load(Ordering::Relaxed);
        self.work_excused
            .store(excused.saturating_sub(amount), Ordering::Relaxed);
    }

    fn has_its_share(&self) -> bool {
        let in_hand = self.work_in_hand.load(Ordering::Relaxed);
        let counted = in_hand - self.work_excused.load(Ordering::Relaxed);
        counted * self.busy_connections.0.load(Ordering::Relaxed) >= WORK_IN_HAND
    }

    fn excuse_work(&self) {
        let in_hand = self.work_in_hand.load(Ordering::Relaxed);
        self.work_excused.store(in_hand, Ordering::Relaxed);
    }
}

impl Work {
    /// A call that only waits for its turn costs the thread nothing.
    pub(crate) fn set_aside(&mut self) {
        if let amount @ 1.. = std::mem::take(&mut self.amount) {
            self.intake.finish(amount);
        }
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        self.set_aside();
        self.intake.calls.fetch_sub(1, Ordering::Relaxed);
    }
}

/// A stream that is read as its [`Intake`] allows.
pub(crate) struct Rationed {
    stream: Stream,
    intake: Arc<Intake>,
    bytes_read: u64,
    /// What was seen waiting in the socket, the oldest first.
    glances: VecDeque<Glance>,
    pause: Option<Pause>,
}

/// A time in which a connection may not read.
struct Pause {
    began: Instant,
    next_glance: Pin<Box<Sleep>>,
}

/// So many bytes had arrived by then.
#[derive(Clone, Copy)]
struct Glance {
    bytes_arrived: u64,
    at: Instant,
}

impl Rationed {
    pub(crate) fn new(stream: Stream, intake: Arc<Intake>) -> Self {
        Self {
            stream,
            intake,
            bytes_read: 0,
            glances: VecDeque::new(),
            pause: None,
        }
    }

    /// Notes how much waits in the socket, which dates those bytes without reading them.
    fn glance(&mut self) {
        let now = Instant::now();
        let last = self.glances.back();
        if last.is_some_and(|last| now - last.at < GLANCE_INTERVAL) {
            return;
        }
        let waiting = match &self.stream {
            Either::Left(tcp) => rustix::io::ioctl_fionread(tcp),
            Either::Right(unix) => rustix::io::ioctl_fionread(unix),
        };
        let bytes_arrived = self.bytes_read + waiting.unwrap_or(0);
        if bytes_arrived > last.map_or(self.bytes_read, |last| last.bytes_arrived) {
            self.glances.push_back(Glance {
                bytes_arrived,
                at: now,
            });
        }
    }

    /// The glance that first saw the next byte to be read, if any has.
    fn first_sight(&mut self) -> Option<Glance> {
        while self.glances.front()?.bytes_arrived <= self.bytes_read {
            self.glances.pop_front();
        }
        self.glances.front().copied()
    }

    /// Is ready once the connection has less than its share of the work in hand.
    fn poll_share(&mut self, context: &mut Context<'_>) -> Poll<()> {
        while self.intake.has_its_share() {
            self.glance();
            let pause = self.pause.get_or_insert_with(|| Pause {
                began: Instant::now(),
                next_glance: Box::pin(sleep(GLANCE_INTERVAL)),
            });
            ready!(pause.next_glance.as_mut().poll(context));
            pause.next_glance.set(sleep(GLANCE_INTERVAL));
            if pause.began.elapsed() >= LONGEST_PAUSE {
                self.intake.excuse_work();
            }
        }
        self.pause = None;
        Poll::Ready(())
    }
}

impl AsyncRead for Rationed {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let ration_left = self.intake.ration_left.load(Ordering::Relaxed);
        if ration_left == 0 {
            return Poll::Pending;
        }
        ready!(self.poll_share(context));

        // The calls of one turn are all dated alike, so it ends where later bytes begin.
        let seen = self.first_sight();
        let of_one_date = seen.map_or(u64::MAX, |seen| seen.bytes_arrived - self.bytes_read);
        let turn_left = ration_left.min(of_one_date.try_into().unwrap_or(usize::MAX));
        let filled_before = buffer.filled().len();
        let mut ration = (&mut self.stream).take(turn_left as u64);
        if Pin::new(&mut ration)
            .poll_read(context, buffer)?
            .is_pending()
        {
            // h2 tries again for each call that it hands over. New bytes will bring a new turn.
            self.intake.ration_left.store(0, Ordering::Relaxed);
            self.intake.is_behind.store(false, Ordering::Relaxed);
            return Poll::Pending;
        }
        let length = buffer.filled().len() - filled_before;

        self.bytes_read += length as u64;
        *self.intake.arrived.lock() = seen.map_or_else(Instant::now, |seen| seen.at);

        if length < turn_left {
            self.intake.ration_left.fetch_sub(length, Ordering::Relaxed);
        } else {
            self.intake.ration_left.store(0, Ordering::Relaxed);
            self.intake.is_behind.store(true, Ordering::Relaxed);
            self.glance();
            // The next turn comes after those of all the other tasks that are ready.
            context.waker().wake_by_ref();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Rationed {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::net::UnixStream;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_connection_with_a_backlog_gets_the_least_ration_until_it_catches_up() {
        let (mut client, server) = UnixStream::pair().unwrap();
        server.set_nonblocking(true).unwrap();
        let server = tokio::net::UnixStream::from_std(server).unwrap();
        let intake = Intake::new(BusyConnections::default());
        let mut stream = Rationed::new(Either::Right(server), intake.clone());
        let mut buffer = vec![0; 2 * ALL_RATIONS_BYTES];

        client
            .write_all(&buffer[..ALL_RATIONS_BYTES + 2 * LEAST_RATION_BYTES])
            .unwrap();
        for ration in [ALL_RATIONS_BYTES, LEAST_RATION_BYTES, LEAST_RATION_BYTES] {
            let length = intake.take_turns(stream.read(&mut buffer)).await.unwrap();
            assert_eq!(length, ration);
        }
        let reading = intake.take_turns(stream.read(&mut buffer));
        assert!(
            tokio::time::timeout(GLANCE_INTERVAL, reading)
                .await
                .is_err()
        );
        assert_eq!(intake.ration(), ALL_RATIONS_BYTES);
    }

    #[tokio::test(start_paused = true)]
    async fn work_that_is_stuck_stops_the_reading_only_briefly_and_bytes_keep_their_dates() {
        let (mut client, server) = UnixStream::pair().unwrap();
        server.set_nonblocking(true).unwrap();
        let server = tokio::net::UnixStream::from_std(server).unwrap();
        let intake = Intake::new(BusyConnections::default());
        let mut stream = Rationed::new(Either::Right(server), intake.clone());
        let _stuck = intake.take_on(WORK_IN_HAND);
        let start = Instant::now();

        let writing = async {
            client.write_all(b"early").unwrap();
            sleep(Duration::from_millis(3)).await;
            client.write_all(b"later on").unwrap();
        };
        let reading = async {
            let mut turns = Vec::new();
            for _ in 0..2 {
                let length = intake.take_turns(stream.read(&mut [0; 64])).await.unwrap();
                turns.push((length, (intake.arrived() - start).as_millis()));
            }
            turns
        };
        let ((), turns) = tokio::join!(biased; writing, reading);
        assert_eq!(turns, [(5, 0), (8, 3)]);
        assert_eq!(start.elapsed(), LONGEST_PAUSE);
    }
}
