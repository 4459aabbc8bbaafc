//! What time it is in Redis, whose clock is the only one that decides.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::model::clock::{Clock, Micros};

/// What time it is for a batch.
#[derive(Clone, Copy)]
pub(super) enum Time {
    /// The script asks Redis. The estimate only chooses which calendar boundaries to send.
    Estimated(Micros),
    /// A test has set the clock, and the script must follow it.
    Dictated(Micros),
}

pub(super) struct ServerClock {
    ours: Clock,
    /// Redis's clock less ours. It wraps where Redis is behind.
    offset: AtomicU64,
}

impl ServerClock {
    pub(super) fn new(ours: Clock) -> Self {
        Self {
            ours,
            offset: AtomicU64::new(0),
        }
    }

    pub(super) fn time(&self) -> Time {
        let now = self.ours.now();
        if !self.ours.is_system() {
            return Time::Dictated(now);
        }
        Time::Estimated(now.wrapping_add(self.offset.load(Ordering::Relaxed)))
    }

    /// Takes note of the time in a reply.
    pub(crate) fn observe(&self, redis_now: Micros) {
        let offset = redis_now.wrapping_sub(self.ours.now());
        self.offset.store(offset, Ordering::Relaxed);
    }
}
