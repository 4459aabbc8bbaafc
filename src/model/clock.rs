//! The one place that reads the wall clock.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, SystemTime};

/// A length of time, or a moment counted from the Unix epoch, in microseconds.
pub type Micros = u64;

pub const SECOND: Micros = 1_000_000;

/// The system's clock by default. Tests use the other two kinds.
#[derive(Clone, Debug, Default)]
pub struct Clock(Source);

#[derive(Clone, Debug, Default)]
enum Source {
    #[default]
    System,
    Manual(Arc<AtomicU64>),
    Tokio {
        start: Micros,
        at: tokio::time::Instant,
    },
}

impl Clock {
    /// A clock that stands still until it is set.
    pub fn manual(now: Micros) -> Self {
        Self(Source::Manual(Arc::new(AtomicU64::new(now))))
    }

    /// A clock that moves with tokio's, which a test can pause.
    pub fn following_tokio(start: Micros) -> Self {
        Self(Source::Tokio {
            start,
            at: tokio::time::Instant::now(),
        })
    }

    /// Moves a manual clock, and does nothing to any other.
    pub fn set(&self, now: Micros) {
        if let Source::Manual(manual) = &self.0 {
            manual.store(now, Ordering::Relaxed);
        }
    }

    pub fn is_system(&self) -> bool {
        matches!(self.0, Source::System)
    }

    /// The time for measuring: it starts at the system's, and then never steps.
    pub fn steady(&self) -> Micros {
        self.steady_at(Instant::now())
    }

    /// The same, for a caller who has only just read the monotonic clock.
    pub fn steady_at(&self, now: Instant) -> Micros {
        static START: LazyLock<(Micros, Instant)> =
            LazyLock::new(|| (Clock::default().now(), Instant::now()));
        if !self.is_system() {
            return self.now();
        }
        let (start, at) = *START;
        start + micros(now.saturating_duration_since(at))
    }

    #[expect(clippy::disallowed_methods, reason = "this is the clock")]
    pub fn now(&self) -> Micros {
        match &self.0 {
            Source::System => micros(
                SystemTime::now()
                    .duration_since(SystemTime::UNIX_EPOCH)
                    .unwrap_or_default(),
            ),
            Source::Manual(manual) => manual.load(Ordering::Relaxed),
            Source::Tokio { start, at } => start + micros(at.elapsed()),
        }
    }
}

pub fn micros(duration: Duration) -> Micros {
    let whole_seconds = duration.as_secs().saturating_mul(SECOND);
    whole_seconds.saturating_add(duration.subsec_micros().into())
}

/// Rounds up, so that a client who waits this long is never early.
pub fn whole_seconds(wait: Micros) -> u64 {
    wait.div_ceil(SECOND)
}

/// Such as `2027-02-05T00:00:00Z`, rounded up to a whole second.
pub(crate) fn as_text(moment: Micros) -> String {
    let second = i64::try_from(whole_seconds(moment)).unwrap_or(i64::MAX);
    jiff::Timestamp::from_second(second)
        .unwrap_or(jiff::Timestamp::MAX)
        .to_string()
}
