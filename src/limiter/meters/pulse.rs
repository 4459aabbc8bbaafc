//! This replica's traffic since it was last asked, for the console.

use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

/// Calls by what became of them. A call that only brings receipts is none of these.
#[derive(Clone, Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub(crate) struct Calls<N: Default = f64> {
    pub allowed: N,
    pub denied: N,
    /// Of the allowed: those that matched no limit.
    pub unmatched: N,
    /// Of the allowed: those for a domain that the policy lacks.
    pub unknown_domain: N,
    /// Of the allowed and denied: those that Redis did not decide.
    pub degraded: N,
    /// Those that got no verdict.
    pub failed: N,
}

impl<N: Default> Calls<N> {
    /// Puts together each count here and the same of `other`.
    pub(crate) fn with<M: Default, T: Default>(
        &self,
        other: &Calls<M>,
        join: impl Fn(&N, &M) -> T,
    ) -> Calls<T> {
        Calls {
            allowed: join(&self.allowed, &other.allowed),
            denied: join(&self.denied, &other.denied),
            unmatched: join(&self.unmatched, &other.unmatched),
            unknown_domain: join(&self.unknown_domain, &other.unknown_domain),
            degraded: join(&self.degraded, &other.degraded),
            failed: join(&self.failed, &other.failed),
        }
    }
}

/// What one rule allowed, denied, and would have denied.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RuleRates {
    /// The id of its node and its position there; or for a domain's overrides, 0 and that index.
    pub reference: (u64, usize),
    pub rates: [f64; 3],
}

pub(super) fn add_one(count: &AtomicU64) {
    count.fetch_add(1, Ordering::Relaxed);
}

/// Returns the count for each of so many seconds, and starts again from zero.
pub(in crate::limiter) fn take_rate(count: &AtomicU64, seconds: f64) -> f64 {
    count.swap(0, Ordering::Relaxed) as f64 / seconds
}
