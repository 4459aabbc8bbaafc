//! How a client's timeout is divided between waiting and answering.

use std::time::Duration;

use tokio::time::Instant;

use crate::model::clock::micros;

/// A quarter of the timeout is kept for the answer's way back, but no more than this.
const LONGEST_MARGIN: Duration = Duration::from_millis(25);

/// When a call arrived, and how long its client waits for the answer.
#[derive(Clone, Copy)]
pub struct Timing {
    pub arrived: Instant,
    pub timeout: Option<Duration>,
}

impl Timing {
    pub fn starting_now(timeout: Option<Duration>) -> Self {
        Self {
            arrived: Instant::now(),
            timeout,
        }
    }

    /// What is left of the timeout for Redis and for a leaky bucket's delay.
    pub(super) fn patience(self) -> Option<Duration> {
        let timeout = self.timeout?;
        let margin = (timeout / 4).min(LONGEST_MARGIN);
        Some(timeout - margin)
    }
}

/// The shortest timeout, in whole milliseconds, whose patience is at least `delay`.
pub(crate) fn timeout_for(delay: Duration) -> Duration {
    let margin = (delay / 3).min(LONGEST_MARGIN);
    let timeout = delay.saturating_add(margin);
    let whole_micros = micros(timeout.saturating_add(Duration::from_nanos(999)));
    Duration::from_millis(whole_micros.div_ceil(1_000))
}
