//! The series that decisions add to. Those of a rule last for as long as it is in the policy.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use metrics::{Counter, Histogram, counter, histogram};
use parking_lot::RwLock;

use super::extra::ExtraCounts;
use super::pulse::{Calls, add_one};
use super::refused::RecentlyRefused;
use super::tally::{Counts, Names, Tally};
use crate::limiter::decision::Outcome;
use crate::model::FailureMode;
use crate::policy::Domain;
use crate::store::DecidedBy;
use crate::telemetry::{Column, CounterTable, MetricsSettings, Push};

const UNKNOWN_DOMAIN: &str = "(unknown)";
/// A rule has a column for each outcome, and then these.
const NEAR_LIMIT: usize = Outcome::NAMES.len();
const BANS: usize = NEAR_LIMIT + 1;
const RULE_COLUMNS: usize = BANS + 1;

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

/// What became of one receipt, as the `result` label of the metrics tells it.
#[derive(Clone, Copy, Debug)]
pub(in crate::limiter) enum ReceiptResult {
    Issued,
    Settled,
    /// It came back while Redis was away, and is settled afterwards.
    Deferred,
    /// It came back without a true cost, so its estimate stays spent.
    WithoutCost,
    /// Its client had left, so its places were freed at once.
    Undelivered,
    /// It has expired, or was settled before.
    Unknown,
    Damaged,
}

impl ReceiptResult {
    const NAMES: [&str; 7] = [
        "issued",
        "settled",
        "deferred",
        "without_cost",
        "undelivered",
        "unknown",
        "damaged",
    ];
}

#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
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
    pub(in crate::limiter) pulse: Calls<AtomicU64>,
    calls: [Counter; CallResult::NAMES.len()],
    degraded: [Counter; FailureMode::ALL.len()],
    receipts: [Counter; ReceiptResult::NAMES.len()],
    remembered_refusals: Counter,
    pub(in crate::limiter) decision_seconds: Histogram,
    pub(in crate::limiter) refused: RecentlyRefused,
    pub(super) unknown_domain: AtomicU64,
    pub(super) ignored_overrides: Counter,
    /// The tallies of labels that hold values from requests, and of the overflow labels.
    detailed: RwLock<HashMap<Names, Detailed>>,
    rules: CounterTable<RULE_COLUMNS>,
    domains: CounterTable<3>,
}

struct Detailed {
    tally: Arc<Tally>,
    /// The label of its rule, without values.
    rule: String,
}

impl Default for Meters {
    fn default() -> Self {
        Self::new(&MetricsSettings::default(), None, None)
    }
}

impl Meters {
    /// The metrics recorder must be installed first, or these count into nothing.
    pub(crate) fn new(
        settings: &MetricsSettings,
        extra: Option<Box<dyn ExtraCounts>>,
        push: Option<Push>,
    ) -> Self {
        let calls = |result| counter!("penstock_calls_total", "result" => result);
        let degraded =
            |mode: FailureMode| counter!("penstock_degraded_answers_total", "mode" => mode.name());
        Self {
            near_limit_ratio: settings.near_limit_ratio,
            max_detailed_labels: settings.max_detailed_labels,
            extra,
            calls: CallResult::NAMES.map(calls),
            degraded: FailureMode::ALL.map(degraded),
            receipts: ReceiptResult::NAMES
                .map(|result| counter!("penstock_receipts_total", "result" => result)),
            remembered_refusals: counter!("penstock_remembered_refusals_total"),
            decision_seconds: histogram!("penstock_decision_duration_seconds"),
            refused: RecentlyRefused::default(),
            pulse: Calls::default(),
            unknown_domain: AtomicU64::new(0),
            ignored_overrides: counter!("penstock_ignored_overrides_total"),
            detailed: RwLock::default(),
            rules: rule_table(push.clone()),
            domains: domain_table(push),
        }
    }

    pub(in crate::limiter) fn count_call(&self, result: CallResult) {
        self.calls[result as usize].increment(1);
        match result {
            // The tallies know more of these.
            CallResult::Allowed | CallResult::Denied | CallResult::ShadowDenied => {}
            CallResult::TooLarge => add_one(&self.pulse.denied),
            CallResult::Invalid | CallResult::Error | CallResult::NoPolicy | CallResult::Shed => {
                add_one(&self.pulse.failed)
            }
        }
    }

    pub(in crate::limiter) fn count_receipts(&self, result: ReceiptResult, receipts: usize) {
        self.receipts[result as usize].increment(receipts as u64);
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
        if modes_used.contains(&true) {
            add_one(&self.pulse.degraded);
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
        let mut totals = self.rules.map_rows(|labels, counts| RuleTotals {
            domain: labels[0].clone(),
            rule: labels[1].clone(),
            allowed: counts[Outcome::Allowed as usize],
            denied: counts[Outcome::Denied as usize],
            shadow_denied: counts[Outcome::ShadowDenied as usize],
            near_limit: counts[NEAR_LIMIT],
        });
        totals.retain(|rule| rule.allowed + rule.denied + rule.shadow_denied > 0);
        totals
    }

    /// The tally for a label with values in it. Once there are too many, `overflow` names it.
    pub(super) fn detailed_tally(
        &self,
        rule: &str,
        names: Names,
        overflow: impl FnOnce() -> Names,
    ) -> Arc<Tally> {
        let detailed = self.detailed.read();
        let has_room = detailed.len() < self.max_detailed_labels || detailed.contains_key(&names);
        let names = if has_room { names } else { overflow() };
        if let Some(known) = detailed.get(&names) {
            return known.tally.clone();
        }
        drop(detailed);
        let new = || Detailed {
            tally: Arc::default(),
            rule: rule.to_owned(),
        };
        self.detailed
            .write()
            .entry(names)
            .or_insert_with(new)
            .tally
            .clone()
    }

    /// Publishes what is counted apart from any one policy.
    pub(super) fn publish_own(&self) {
        let unknown = self.unknown_domain.swap(0, Ordering::Relaxed);
        self.publish_domain(UNKNOWN_DOMAIN, [unknown, 0, 0]);
        // Publishing is slow, so it is not done while deciding threads wait for the lock.
        let taken =
            |(names, detailed): (&Names, &Detailed)| Some((detailed.tally.take()?, names.clone()));
        let counted: Vec<_> = self.detailed.read().iter().filter_map(taken).collect();
        for (counts, names) in counted {
            self.publish(names, &counts);
        }
    }

    /// The counts are the unmatched descriptors, the exempt calls, and the blocked ones.
    pub(super) fn publish_domain(&self, domain: &str, counts: [u64; 3]) {
        self.domains.add(vec![domain.to_owned()], counts);
    }

    pub(super) fn publish(&self, names: Names, counts: &Counts) {
        if let Some(extra) = &self.extra
            && !names.levels.is_empty()
        {
            extra.publish(&names.domain, &names.levels, counts.extra);
        }
        let count = |column| match column {
            NEAR_LIMIT => counts.near_limit,
            BANS => counts.bans,
            outcome => counts.outcomes[outcome],
        };
        self.rules
            .add(vec![names.domain, names.rule], std::array::from_fn(count));
    }

    /// Drops the series of all rules and domains but these.
    pub(super) fn keep_only<Rules: Iterator<Item = Names>>(
        &self,
        rules: impl Fn() -> Rules,
        detailed_rules: impl Iterator<Item = Names>,
        domains: &[Domain],
    ) {
        let detailed = self.keep_detailed_of(detailed_rules);
        let wanted = || rules().chain(detailed.iter().cloned());
        self.rules
            .keep_only(wanted().map(|names| vec![names.domain, names.rule]));
        if let Some(extra) = &self.extra {
            extra.keep_only(&mut wanted().map(|names| (names.domain, names.levels)));
        }
        let domains = domains
            .iter()
            .map(|domain| &*domain.name)
            .chain([UNKNOWN_DOMAIN]);
        self.domains
            .keep_only(domains.map(|name| vec![name.to_owned()]));
    }

    /// Returns the names of the detailed tallies that are left.
    fn keep_detailed_of(&self, rules: impl Iterator<Item = Names>) -> Vec<Names> {
        let rule_of =
            |(names, detailed): (&Names, &Detailed)| (names.domain.clone(), detailed.rule.clone());
        let mut gone: HashSet<_> = self.detailed.read().iter().map(rule_of).collect();
        for names in rules {
            gone.remove(&(names.domain, names.rule));
        }
        let mut detailed = self.detailed.write();
        detailed.retain(|names, detailed| !gone.contains(&rule_of((names, detailed))));
        detailed.keys().cloned().collect()
    }

    pub(in crate::limiter) fn render(&self, page: &mut String) {
        self.rules.render(page);
        self.domains.render(page);
        if let Some(extra) = &self.extra {
            extra.render(page);
        }
    }
}

fn rule_table(push: Option<Push>) -> CounterTable<RULE_COLUMNS> {
    let column = |index: usize| match Outcome::NAMES.get(index) {
        Some(outcome) => Column {
            metric: "penstock_decisions_total",
            help: "Limits that calls matched, by outcome.",
            label: Some(("outcome", outcome)),
            starts_at_zero: index <= Outcome::Denied as usize,
        },
        None if index == BANS => Column {
            metric: "penstock_bans_total",
            help: "Bans that began.",
            label: None,
            starts_at_zero: false,
        },
        None => Column {
            metric: "penstock_near_limit_total",
            help: "Admitted calls that left a limit nearly spent.",
            label: None,
            starts_at_zero: true,
        },
    };
    CounterTable::new(&["domain", "rule"], std::array::from_fn(column), push)
}

fn domain_table(push: Option<Push>) -> CounterTable<3> {
    let metrics = [
        (
            "penstock_unmatched_descriptors_total",
            "Descriptors that matched no limit.",
        ),
        (
            "penstock_exempt_calls_total",
            "Calls that an exempt rule or an allow let through.",
        ),
        (
            "penstock_blocked_calls_total",
            "Calls that a block refused.",
        ),
    ];
    let column = |(metric, help)| Column {
        metric,
        help,
        label: None,
        starts_at_zero: true,
    };
    CounterTable::new(&["domain"], metrics.map(column), push)
}
