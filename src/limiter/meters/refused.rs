//! The callers whom this replica has refused most in the last minute.

use std::cmp::Reverse;

use parking_lot::Mutex;

use crate::limiter::decision::Decided;
use crate::limiter::most_refused::{Bounds, MostRefused, RefusedCaller};
use crate::model::clock::{Micros, SECOND};

/// Callers are spread over several locks, so that threads seldom wait for each other.
const SHARDS: usize = 16;
const EACH_SHARD: Bounds = Bounds {
    callers: 128,
    entries: 8,
    bytes: 256,
};
const KEPT_FOR: Micros = 60 * SECOND;

pub(crate) struct RecentlyRefused([Mutex<MostRefused>; SHARDS]);

impl RecentlyRefused {
    pub(crate) fn new() -> Self {
        Self(std::array::from_fn(|_| {
            Mutex::new(MostRefused::new(EACH_SHARD))
        }))
    }

    pub(crate) fn count(&self, refused: &Decided, now: Micros) {
        let key = MostRefused::key_of(refused);
        self.0[key.group(SHARDS)].lock().count(key, refused, now);
    }

    pub(crate) fn sweep(&self, now: Micros) {
        for shard in &self.0 {
            shard.lock().forget_before(now.saturating_sub(KEPT_FOR));
        }
    }

    pub(crate) fn top(&self, at_most: usize) -> Vec<RefusedCaller> {
        let mut callers = Vec::new();
        for shard in &self.0 {
            callers.extend(shard.lock().callers().cloned());
        }
        callers.sort_by_key(|caller| Reverse(caller.refusals));
        callers.truncate(at_most);
        callers
    }
}
