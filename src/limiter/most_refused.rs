//! The callers who are refused most, in a bounded amount of memory.
//!
//! Counts are exact until there are too many callers. Then the less refused half is forgotten, so
//! a heavy caller stays among any number of light ones, and no count is ever too high.

use std::cmp::Reverse;

use foldhash::HashMap;

use crate::store::CounterKey;

/// `T` is what is kept of each caller besides its count.
pub(crate) struct MostRefused<T> {
    callers: HashMap<CounterKey, (T, u64)>,
    most_callers: usize,
    pub forgot_some: bool,
}

impl<T> MostRefused<T> {
    pub(crate) fn new(most_callers: usize) -> Self {
        Self {
            callers: HashMap::default(),
            most_callers,
            forgot_some: false,
        }
    }

    /// Refusals with the same `key` count as those of one caller, whom the first describes.
    pub(crate) fn count(&mut self, key: CounterKey, describe: impl FnOnce() -> T) {
        let (_, refusals) = self.callers.entry(key).or_insert_with(|| (describe(), 0));
        *refusals += 1;
        if self.callers.len() > self.most_callers {
            self.forget_the_lesser_half();
        }
    }

    fn forget_the_lesser_half(&mut self) {
        let kept = self.most_callers / 2;
        let mut callers: Vec<_> = self.callers.drain().collect();
        // The key breaks ties, so that a replay gives the same report each time.
        callers.select_nth_unstable_by_key(kept, |(key, (_, refusals))| (Reverse(*refusals), *key));
        self.callers.extend(callers.into_iter().take(kept));
        self.forgot_some = true;
    }

    /// Each with its key and its refusals, in no particular order.
    pub(crate) fn callers(&self) -> impl Iterator<Item = (CounterKey, &T, u64)> {
        self.callers
            .iter()
            .map(|(key, (caller, refusals))| (*key, caller, *refusals))
    }
}
