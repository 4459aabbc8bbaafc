//! The callers whom this replica has refused most in the last minute. Those who share a counter
//! are listed as one, so that a flood of that counter shows.

use std::cmp::Reverse;

use parking_lot::Mutex;

use crate::limiter::decision::Decided;
use crate::limiter::most_refused::{Bounds, MostRefused, RefusedCaller};
use crate::model::clock::{Micros, SECOND};

/// Callers are spread over several locks, so that threads seldom wait for each other.
const LOCKS: usize = 16;
const BEHIND_EACH_LOCK: Bounds = Bounds {
    callers: 128,
    entries: 8,
    bytes: 256,
};
const KEPT_FOR: Micros = 60 * SECOND;

pub(crate) struct RecentlyRefused([Mutex<MostRefused>; LOCKS]);

impl RecentlyRefused {
    pub(crate) fn new() -> Self {
        Self(std::array::from_fn(|_| {
            Mutex::new(MostRefused::new(BEHIND_EACH_LOCK))
        }))
    }

    pub(crate) fn count(&self, refused: &Decided, now: Micros) {
        let key = refused.charge.key;
        self.0[key.group(LOCKS)].lock().count(key, refused, now);
    }

    pub(crate) fn sweep(&self, now: Micros) {
        for part in &self.0 {
            part.lock().forget_before(now.saturating_sub(KEPT_FOR));
        }
    }

    pub(crate) fn top(&self, at_most: usize) -> Vec<RefusedCaller> {
        let mut callers = Vec::new();
        for part in &self.0 {
            callers.extend(part.lock().callers().cloned());
        }
        callers.sort_by_key(|caller| Reverse(caller.refusals));
        callers.truncate(at_most);
        callers
    }
}
