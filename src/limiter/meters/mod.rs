//! Metrics of decisions. No label comes from a request unless a rule asks for it, and then under a cap.

mod tallies;
mod upstream;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use metrics::{Counter, Histogram, counter, histogram};
use parking_lot::{Mutex, RwLock};
pub(super) use tallies::Tallies;
pub use upstream::UPSTREAM_PATH_LABEL;

use super::Outcome;
use crate::policy::spec::FailureMode;

#[derive(Clone, Debug)]
pub struct MeterSettings {
    /// An admitted request is near its limit once more than this share of the capacity is in use.
    pub near_limit_ratio: f64,
    /// How many `rule` labels may hold values from requests.
    pub max_detailed_labels: usize,
    /// Also count under the names of envoyproxy/ratelimit.
    pub upstream_names: bool,
}

impl Default for MeterSettings {
    fn default() -> Self {
        Self {
            near_limit_ratio: 0.8,
            max_detailed_labels: 1_000,
            upstream_names: false,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum CallResult {
    Allowed,
    Denied,
    /// It would have been denied, were the service not in shadow mode.
    ShadowDenied,
    /// Past the size limits, and so denied.
    TooLarge,
    Invalid,
    /// By the failure mode `error`.
    Error,
    /// It came before the first policy, and failed.
    NoPolicy,
}

const CALL_RESULTS: [&str; 7] = [
    "allowed",
    "denied",
    "shadow_denied",
    "too_large",
    "invalid",
    "error",
    "no_policy",
];

/// The columns of a [`Tally`] after the outcomes.
const NEAR_LIMIT: usize = Outcome::NAMES.len();
const UPSTREAM: usize = NEAR_LIMIT + 1;
const COLUMNS: usize = UPSTREAM + upstream::STATS.len();

/// One rule's counts since they were last published. Deciding only adds to these, which is cheaper than the recorder
/// and creates no series for rules that see no traffic.
#[derive(Default)]
struct Tally([AtomicU64; COLUMNS]);

impl Tally {
    fn add(&self, column: usize, amount: u64) {
        if amount > 0 {
            self.0[column].fetch_add(amount, Ordering::Relaxed);
        }
    }

    fn take(&self) -> Option<[u64; COLUMNS]> {
        let counted = self.0.iter().any(|count| count.load(Ordering::Relaxed) > 0);
        counted.then(|| {
            self.0
                .each_ref()
                .map(|count| count.swap(0, Ordering::Relaxed))
        })
    }
}

/// What a tally is published as.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Names {
    domain: String,
    rule: String,
    /// Empty unless upstream's names are on.
    upstream_levels: Vec<String>,
}

#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct RuleTotals {
    pub domain: String,
    pub rule: String,
    pub allowed: u64,
    pub denied: u64,
    pub shadow_denied: u64,
    pub near_limit: u64,
}

/// Outlives reloads, as the recorder's series do.
pub(super) struct Meters {
    settings: MeterSettings,
    pub calls: [Counter; CALL_RESULTS.len()],
    pub degraded: [Counter; FailureMode::ALL.len()],
    pub remembered_refusals: Counter,
    pub decision_seconds: Histogram,
    unknown_domain: Counter,
    ignored_overrides: Counter,
    /// Labels that hold values from requests, and the overflow labels.
    detailed: RwLock<HashMap<Names, Arc<Tally>>>,
    totals: Mutex<HashMap<(String, String), RuleTotals>>,
}

impl Meters {
    pub fn new(settings: MeterSettings) -> Self {
        Self {
            settings,
            calls: CALL_RESULTS.map(|result| counter!("penstock_calls_total", "result" => result)),
            degraded: FailureMode::ALL
                .map(|mode| counter!("penstock_degraded_answers_total", "mode" => mode.name())),
            remembered_refusals: counter!("penstock_remembered_refusals_total"),
            decision_seconds: histogram!("penstock_decision_duration_seconds"),
            unknown_domain: counter!("penstock_unmatched_descriptors_total", "domain" => "(unknown)"),
            ignored_overrides: counter!("penstock_ignored_overrides_total"),
            detailed: RwLock::default(),
            totals: Mutex::default(),
        }
    }

    pub fn totals(&self) -> Vec<RuleTotals> {
        self.totals.lock().values().cloned().collect()
    }

    /// `overflow` names the tally to use once there are too many.
    fn detailed_tally(&self, names: Names, overflow: impl FnOnce() -> Names) -> Arc<Tally> {
        let detailed = self.detailed.read();
        let has_room =
            detailed.len() < self.settings.max_detailed_labels || detailed.contains_key(&names);
        let names = if has_room { names } else { overflow() };
        let known = detailed.get(&names).cloned();
        drop(detailed);
        known.unwrap_or_else(|| self.detailed.write().entry(names).or_default().clone())
    }

    /// With `zeros`, the common series are created before they count, so that their first increase is seen.
    fn publish(&self, names: Names, counts: [u64; COLUMNS], zeros: bool) {
        let labels = [
            ("domain", names.domain.clone()),
            ("rule", names.rule.clone()),
        ];
        for (column, outcome) in Outcome::NAMES.into_iter().enumerate() {
            if counts[column] > 0 || (zeros && column <= Outcome::Denied as usize) {
                let [domain, rule] = labels.clone();
                counter!(
                    "penstock_decisions_total",
                    &[domain, rule, ("outcome", outcome.to_owned())]
                )
                .increment(counts[column]);
            }
        }
        if counts[NEAR_LIMIT] > 0 || zeros {
            counter!("penstock_near_limit_total", &labels).increment(counts[NEAR_LIMIT]);
        }
        if !names.upstream_levels.is_empty() {
            upstream::publish(&names.domain, &names.upstream_levels, &counts[UPSTREAM..]);
        }
        if counts != [0; COLUMNS] {
            let Names { domain, rule, .. } = names;
            let mut totals = self.totals.lock();
            let totals = totals
                .entry((domain.clone(), rule.clone()))
                .or_insert(RuleTotals {
                    domain,
                    rule,
                    ..Default::default()
                });
            totals.allowed += counts[Outcome::Allowed as usize];
            totals.denied += counts[Outcome::Denied as usize];
            totals.shadow_denied += counts[Outcome::ShadowDenied as usize];
            totals.near_limit += counts[NEAR_LIMIT];
        }
    }
}
