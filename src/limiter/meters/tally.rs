//! One rule's counts since they were last published.
//!
//! Deciding only adds to these. That is cheaper than going to their series, and it creates no
//! series for rules that see no traffic.

use std::sync::atomic::{AtomicU64, Ordering};

use super::extra::EXTRA_COUNTS;
use crate::limiter::decision::Outcome;

#[derive(Default, PartialEq)]
pub(super) struct Counts<N = u64> {
    /// These are in the order of [`Outcome`].
    pub outcomes: [N; Outcome::NAMES.len()],
    pub near_limit: N,
    pub bans: N,
    pub extra: [N; EXTRA_COUNTS],
}

pub(super) type Tally = Counts<AtomicU64>;

impl Tally {
    pub(crate) fn add_outcome(&self, outcome: Outcome) {
        self.outcomes[outcome as usize].fetch_add(1, Ordering::Relaxed);
    }

    pub(crate) fn add_near_limit(&self) {
        self.near_limit.fetch_add(1, Ordering::Relaxed);
    }

    pub(crate) fn add_ban(&self) {
        self.bans.fetch_add(1, Ordering::Relaxed);
    }

    pub(crate) fn add_extra(&self, amounts: [u64; EXTRA_COUNTS]) {
        for (count, amount) in self.extra.iter().zip(amounts) {
            if amount > 0 {
                count.fetch_add(amount, Ordering::Relaxed);
            }
        }
    }

    /// Returns the counts and starts again from zero. `None` if there is nothing to publish.
    pub(super) fn take(&self) -> Option<Counts> {
        let mut all = self
            .outcomes
            .iter()
            .chain([&self.near_limit, &self.bans])
            .chain(&self.extra);
        if all.all(|count| count.load(Ordering::Relaxed) == 0) {
            return None;
        }
        let take = |count: &AtomicU64| count.swap(0, Ordering::Relaxed);
        Some(Counts {
            outcomes: self.outcomes.each_ref().map(take),
            near_limit: take(&self.near_limit),
            bans: take(&self.bans),
            extra: self.extra.each_ref().map(take),
        })
    }
}

/// What a tally is published as.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Names {
    pub domain: String,
    pub rule: String,
    /// The rule's name for the extra counts. It is empty if there are none.
    pub levels: Vec<String>,
}
