//! Fetches sightings into the processor's cache just before their replies are filed.
//!
//! One by one, the cache misses would take a tenth of a call's time. Replies come in about the order
//! in which their calls left, so the first of a round can fetch for the next ones too.

use std::collections::VecDeque;

use parking_lot::Mutex;

use super::sighting::Sighting;
use crate::store::charge::Charge;
use crate::store::key::CounterKey;
use crate::store::table::Table;

const AT_ONCE: usize = 16;

#[derive(Default)]
pub(super) struct Warmer(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    /// The counters that have been sent, and have not been fetched.
    cold: VecDeque<CounterKey>,
    /// How many counters have left the queue so far.
    taken: usize,
}

/// How many counters had been sent, up to and with those of one call.
pub(super) struct Position(usize);

impl Warmer {
    pub(super) fn note_sent(&self, charges: &[Charge]) -> Position {
        let mut queue = self.0.lock();
        queue.cold.extend(charges.iter().map(|charge| charge.key));
        Position(queue.taken + queue.cold.len())
    }

    pub(super) fn warm(&self, Position(position): Position, sightings: &Table<Sighting>) {
        let mut queue = self.0.lock();
        while queue.taken < position {
            let count = queue.cold.len().min(AT_ONCE);
            queue.taken += count;
            sightings.warm(queue.cold.drain(..count));
        }
    }
}
