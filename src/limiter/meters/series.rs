//! The series that decisions add to. They outlive reloads, as the recorder's own do.

use std::collections::HashMap;
use std::sync::Arc;

use metrics::{Counter, Histogram, counter, histogram};
use parking_lot::{Mutex, RwLock};

use super::extra::ExtraCounts;
use super::refused::RecentlyRefused;
use super::tally::{Counts, Names, Tally};
use crate::limiter::decision::Outcome;
use crate::model::FailureMode;
use crate::store::DecidedBy;
use crate::telemetry::MetricsSettings;

/// What became of one call, as the `result` label of the metrics tells it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum CallResult {
    Allowed,
    Denied,
    /// It would have been denied, were the service not in shadow mode.
    ShadowDenied,
    /// It was past the size limits, and so denied.
    TooLarge,
    Invalid,
    /// It failed by the failure mode `error`.
    Error,
    /// It came before the first policy, and failed.
    NoPolicy,
    /// It had waited too long to be worth deciding, and failed.
    Shed,
}

impl CallResult {
    const NAMES: [&str; 8] = [
        "allowed",
        "denied",
        "shadow_denied",
        "too_large",
        "invalid",
        "error",
        "no_policy",
        "shed",
    ];

    pub(crate) fn of(admitted: bool, shadow_mode: bool) -> Self {
        match (admitted, shadow_mode) {
            (true, _) => Self::Allowed,
            (false, true) => Self::ShadowDenied,
            (false, false) => Self::Denied,
        }
    }
}

#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct RuleTotals {
    pub domain: String,
    pub rule: String,
    pub allowed: u64,
    pub denied: u64,
    pub shadow_denied: u64,
    pub near_limit: u64,
}

pub struct Meters {
    pub(super) near_limit_ratio: f64,
    max_detailed_labels: usize,
    pub(super) extra: Option<Box<dyn ExtraCounts>>,
    pub(in crate::limiter) calls: [Counter; CallResult::NAMES.len()],
    degraded: [Counter; FailureMode::ALL.len()],
    remembered_refusals: Counter,
    pub(in crate::limiter) decision_seconds: Histogram,
    pub(in crate::limiter) refused: RecentlyRefused,
    pub(super) unknown_domain: Counter,
    pub(super) ignored_overrides: Counter,
    /// The tallies of labels that hold values from requests, and of the overflow labels.
    detailed: RwLock<HashMap<Names, Arc<Tally>>>,
    /// These are kept by domain and rule.
    totals: Mutex<HashMap<(String, String), RuleTotals>>,
}

impl Default for Meters {
    fn default() -> Self {
        Self::new(&MetricsSettings::default(), None)
    }
}

impl Meters {
    /// The metrics recorder must be installed first, or these count into nothing.
    pub(crate) fn new(settings: &MetricsSettings, extra: Option<Box<dyn ExtraCounts>>) -> Self {
        let calls = |result| counter!("penstock_calls_total", "result" => result);
        let degraded =
            |mode: FailureMode| counter!("penstock_degraded_answers_total", "mode" => mode.name());
        Self {
            near_limit_ratio: settings.near_limit_ratio,
            max_detailed_labels: settings.max_detailed_labels,
            extra,
            calls: CallResult::NAMES.map(calls),
            degraded: FailureMode::ALL.map(degraded),
            remembered_refusals: counter!("penstock_remembered_refusals_total"),
            decision_seconds: histogram!("penstock_decision_duration_seconds"),
            refused: RecentlyRefused::new(),
            unknown_domain: counter!("penstock_unmatched_descriptors_total", "domain" => "(unknown)"),
            ignored_overrides: counter!("penstock_ignored_overrides_total"),
            detailed: RwLock::default(),
            totals: Mutex::default(),
        }
    }

    /// Counts a call once for each way in which this replica stood in for Redis.
    pub(in crate::limiter) fn count_deciders(&self, deciders: impl Iterator<Item = DecidedBy>) {
        let mut was_remembered = false;
        let mut modes_used = [false; FailureMode::ALL.len()];
        for decider in deciders {
            match decider {
                DecidedBy::RecentRefusals => was_remembered = true,
                DecidedBy::FailureMode(mode) => modes_used[mode as usize] = true,
                DecidedBy::Store | DecidedBy::Nobody | DecidedBy::Unknown => {}
            }
        }
        if was_remembered {
            self.remembered_refusals.increment(1);
        }
        for (counter, was_used) in self.degraded.iter().zip(modes_used) {
            if was_used {
                counter.increment(1);
            }
        }
    }

    pub(in crate::limiter) fn totals(&self) -> Vec<RuleTotals> {
        self.totals.lock().values().cloned().collect()
    }

    /// The tally for a label with values in it. Once there are too many, `overflow` names it.
    pub(super) fn detailed_tally(
        &self,
        names: Names,
        overflow: impl FnOnce() -> Names,
    ) -> Arc<Tally> {
        let detailed = self.detailed.read();
        let has_room = detailed.len() < self.max_detailed_labels || detailed.contains_key(&names);
        let names = if has_room { names } else { overflow() };
        if let Some(known) = detailed.get(&names) {
            return known.clone();
        }
        drop(detailed);
        self.detailed.write().entry(names).or_default().clone()
    }

    pub(super) fn publish_detailed(&self) {
        // The recorder is slow, so it is not called while deciding threads wait for the lock.
        let taken = |(names, tally): (&Names, &Arc<Tally>)| Some((tally.take()?, names.clone()));
        let counted: Vec<_> = self.detailed.read().iter().filter_map(taken).collect();
        for (counts, names) in counted {
            self.publish(names, &counts);
        }
    }

    /// Creates a rule's common series before they count, so that their first increase is seen.
    pub(super) fn publish_zeros(&self, names: &Names) {
        for outcome in [Outcome::Allowed, Outcome::Denied] {
            decisions(names, Outcome::NAMES[outcome as usize]).increment(0);
        }
        near_limit(names).increment(0);
        self.publish_extra(names, &Counts::default());
    }

    pub(super) fn publish(&self, names: Names, counts: &Counts) {
        for (outcome, count) in Outcome::NAMES.into_iter().zip(counts.outcomes) {
            if count > 0 {
                decisions(&names, outcome).increment(count);
            }
        }
        if counts.near_limit > 0 {
            near_limit(&names).increment(counts.near_limit);
        }
        self.publish_extra(&names, counts);
        self.add_to_totals(names, counts);
    }

    fn publish_extra(&self, names: &Names, counts: &Counts) {
        if let Some(extra) = &self.extra
            && !names.levels.is_empty()
        {
            extra.publish(&names.domain, &names.levels, counts.extra);
        }
    }

    fn add_to_totals(&self, Names { domain, rule, .. }: Names, counts: &Counts) {
        let mut totals = self.totals.lock();
        let key = (domain.clone(), rule.clone());
        let totals = totals.entry(key).or_insert(RuleTotals {
            domain,
            rule,
            ..Default::default()
        });
        totals.allowed += counts.outcomes[Outcome::Allowed as usize];
        totals.denied += counts.outcomes[Outcome::Denied as usize];
        totals.shadow_denied += counts.outcomes[Outcome::ShadowDenied as usize];
        totals.near_limit += counts.near_limit;
    }
}

fn decisions(names: &Names, outcome: &'static str) -> Counter {
    counter!(
        "penstock_decisions_total",
        "domain" => names.domain.clone(),
        "rule" => names.rule.clone(),
        "outcome" => outcome,
    )
}

fn near_limit(names: &Names) -> Counter {
    counter!(
        "penstock_near_limit_total",
        "domain" => names.domain.clone(),
        "rule" => names.rule.clone(),
    )
}
