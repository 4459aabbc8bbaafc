//! When each call is due.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;

pub(super) struct Schedule {
    start: Instant,
    duration: Duration,
    rate: Option<u32>,
    most_calls: u64,
    taken: AtomicU64,
    /// At a fixed rate: one for each call that is due and not yet taken.
    due: Semaphore,
}

impl Schedule {
    pub(super) fn new(rate: Option<u32>, duration: Duration, calls: Option<u64>) -> Self {
        let planned = rate.map(|rate| calls_in(duration, rate));
        let most_calls = planned.into_iter().chain(calls).fold(u64::MAX, u64::min);
        Self {
            start: Instant::now(),
            duration,
            rate,
            most_calls,
            taken: AtomicU64::new(0),
            due: Semaphore::new(0),
        }
    }

    pub(crate) fn ends(&self) -> Instant {
        // At a fixed rate the count ends the run, and the last calls need a moment to leave.
        self.start
            + self.duration
            + if self.rate.is_some() {
                Duration::from_millis(100)
            } else {
                Duration::ZERO
            }
    }

    pub(super) fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    /// The next call's number, and when it was due. `None` once the run is over.
    pub(super) async fn next(&self) -> Option<(u64, Instant)> {
        if self.rate.is_some() {
            self.due.acquire().await.ok()?.forget();
        }
        let now = Instant::now();
        let take = |taken| (taken < self.most_calls && now < self.ends()).then_some(taken + 1);
        let Ok(number) = self
            .taken
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, take)
        else {
            self.close();
            return None;
        };
        Some((
            number,
            self.rate.map_or(now, |rate| self.due_at(number, rate)),
        ))
    }

    /// Releases calls as they fall due. It needs a thread, since the runtime's timers count whole
    /// milliseconds.
    pub(crate) fn pace(&self) {
        let (Some(rate), mut released) = (self.rate, 0) else {
            return;
        };
        while !self.due.is_closed() {
            let due = calls_in(self.elapsed(), rate) + 1;
            self.due
                .add_permits(usize::try_from(due - released).unwrap_or_default());
            released = due;
            std::thread::sleep(
                self.due_at(released, rate)
                    .saturating_duration_since(Instant::now()),
            );
        }
    }

    pub(crate) fn close(&self) {
        self.due.close();
    }

    pub(crate) fn sent(&self) -> u64 {
        self.taken.load(Ordering::Relaxed)
    }

    /// Calls that fell due at a fixed rate, but found no free place before the end.
    pub(crate) fn unsent(&self) -> u64 {
        if self.rate.is_some() {
            self.most_calls - self.sent()
        } else {
            0
        }
    }

    fn due_at(&self, number: u64, rate: u32) -> Instant {
        self.start + Duration::from_secs(number) / rate
    }
}

fn calls_in(time: Duration, rate: u32) -> u64 {
    time.saturating_mul(rate).as_secs()
}
