//! Tells a Redis that is steadily too slow from one that stalled once.

use std::time::Duration;

use parking_lot::Mutex;

use crate::model::clock::{Micros, SECOND};
use crate::model::throttle::warn_throttled;

/// So many late round trips, one after the other, are worth a warning.
const STEADY_FROM: u32 = 3;
/// Late round trips that are further apart than this have nothing to do with each other.
const LONGEST_GAP: Micros = 10 * SECOND;

#[derive(Default)]
pub(super) struct Lateness(Mutex<Option<Streak>>);

struct Streak {
    round_trips: u32,
    last_reply: Micros,
}

impl Lateness {
    /// Takes note of a reply that has just come, too late for the call that was `sent`.
    pub(super) fn note(&self, sent: Micros, now: Micros) {
        let mut streak = self.0.lock();
        let round_trips = match &*streak {
            // One stall makes all the calls that waited for it late together.
            Some(streak) if sent < streak.last_reply => return,
            Some(streak) if sent < streak.last_reply + LONGEST_GAP => {
                streak.round_trips.saturating_add(1)
            }
            _ => 1,
        };
        *streak = Some(Streak {
            round_trips,
            last_reply: now,
        });
        if round_trips >= STEADY_FROM {
            warn_throttled!(
                took = ?Duration::from_micros(now.saturating_sub(sent)),
                "Redis keeps answering too late for the calls' deadlines, so failure modes decide them"
            );
        }
    }
}
