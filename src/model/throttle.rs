//! Keeps a failure that repeats from filling the log.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const QUIET_FOR: Duration = Duration::from_secs(10);

/// Lets one event through every ten seconds.
pub(crate) struct Throttle(Mutex<State>);

struct State {
    spoke_at: Option<Instant>,
    events_since: u64,
}

impl Throttle {
    pub(crate) const fn new() -> Self {
        Self(Mutex::new(State {
            spoke_at: None,
            events_since: 0,
        }))
    }

    /// If it is time to speak, returns how many events there were since last time, with this one.
    pub(crate) fn admit(&self) -> Option<u64> {
        let mut state = self.0.lock();
        state.events_since += 1;
        if state.spoke_at.is_some_and(|at| at.elapsed() < QUIET_FOR) {
            return None;
        }
        state.spoke_at = Some(Instant::now());
        Some(std::mem::take(&mut state.events_since))
    }
}

/// `tracing::warn!`, at most once in ten seconds for each place that uses it.
macro_rules! warn_throttled {
    ($($arguments:tt)+) => {{
        static THROTTLE: $crate::model::throttle::Throttle = $crate::model::throttle::Throttle::new();
        if let Some(times) = THROTTLE.admit() {
            tracing::warn!(times, $($arguments)+);
        }
    }};
}
pub(crate) use warn_throttled;

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn speaks_at_once_and_then_sums_up() {
        let throttle = Throttle::new();
        assert_eq!(
            [throttle.admit(), throttle.admit(), throttle.admit()],
            [Some(1), None, None]
        );
        tokio::time::advance(QUIET_FOR).await;
        assert_eq!(throttle.admit(), Some(3));
    }
}
