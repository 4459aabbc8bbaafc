//! How a caller's timeout is divided between waiting and answering.

use std::time::Duration;

use crate::model::clock::micros;

/// A quarter of the timeout is kept for the answer's way back, but no more than this.
const LONGEST_MARGIN: Duration = Duration::from_millis(25);

/// What is left of a caller's timeout for Redis and for a leaky bucket's delay.
pub(crate) fn patience(timeout: Duration) -> Duration {
    let margin = (timeout / 4).min(LONGEST_MARGIN);
    timeout - margin
}

/// The shortest timeout, in whole milliseconds, whose [`patience`] is at least `delay`.
pub(crate) fn timeout_for(delay: Duration) -> Duration {
    let margin = (delay / 3).min(LONGEST_MARGIN);
    let timeout = delay.saturating_add(margin);
    let whole_micros = micros(timeout.saturating_add(Duration::from_nanos(999)));
    Duration::from_millis(whole_micros.div_ceil(1_000))
}
