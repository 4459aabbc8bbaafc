//! The one place that reads the wall clock.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, SystemTime};

/// A length of time, or a moment counted from the Unix epoch, in microseconds.
pub type Micros = u64;

pub const SECOND: Micros = 1_000_000;

/// The system's clock by default; one that stands still until it is set, for tests.
#[derive(Clone, Debug, Default)]
pub struct Clock(Option<Arc<AtomicU64>>);

impl Clock {
    pub fn manual(now: Micros) -> Self {
        Self(Some(Arc::new(AtomicU64::new(now))))
    }

    /// Moves a manual clock, and does nothing to the system's.
    pub fn set(&self, now: Micros) {
        if let Some(manual) = &self.0 {
            manual.store(now, Ordering::Relaxed);
        }
    }

    pub(crate) fn is_manual(&self) -> bool {
        self.0.is_some()
    }

    /// For measuring: it starts at the system's time, and then never steps.
    pub(crate) fn steady(&self) -> Micros {
        static START: LazyLock<(Micros, Instant)> =
            LazyLock::new(|| (Clock::default().now(), Instant::now()));
        if self.is_manual() {
            self.now()
        } else {
            START.0 + micros(START.1.elapsed())
        }
    }

    #[expect(clippy::disallowed_methods, reason = "this is the clock")]
    pub fn now(&self) -> Micros {
        match &self.0 {
            Some(manual) => manual.load(Ordering::Relaxed),
            None => micros(
                SystemTime::now()
                    .duration_since(SystemTime::UNIX_EPOCH)
                    .unwrap_or_default(),
            ),
        }
    }
}

pub fn micros(duration: Duration) -> Micros {
    duration
        .as_secs()
        .saturating_mul(SECOND)
        .saturating_add(duration.subsec_micros().into())
}

/// Rounds up, so that a client who waits this long is never early.
pub fn whole_seconds(wait: Micros) -> u64 {
    wait.div_ceil(SECOND)
}
