//! Sets up the metric exporters, and renders the Prometheus page.

use std::fmt::Write;

use anyhow::{Result, ensure};
use metrics::Recorder;
use metrics_exporter_prometheus::formatting::sanitize_label_value;
use metrics_exporter_prometheus::{
    Matcher, PrometheusBuilder, PrometheusHandle, PrometheusRecorder,
};
use metrics_util::layers::FanoutBuilder;

use super::process;
use super::settings::MetricsSettings;
use crate::model::clock::{Clock, Micros};
use crate::policy::Policy;

/// Envoy's default timeout, 20 ms, is one of the bounds.
pub(crate) const SECONDS: [f64; 14] = [
    0.000_025, 0.000_1, 0.000_25, 0.000_5, 0.001, 0.002_5, 0.005, 0.01, 0.015, 0.02, 0.05, 0.1,
    0.5, 1.0,
];
const BATCH_SIZES: [f64; 9] = [1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0];

const HELP: &[(&str, &str)] = &[
    ("penstock_calls_total", "Calls, by result."),
    (
        "penstock_transport_failures_total",
        "Connections and calls that were lost outside a decision, by cause.",
    ),
    (
        "penstock_redis_misconfigured",
        "1 while Redis is set up in a way that makes limits inexact, by cause.",
    ),
    (
        "penstock_ignored_overrides_total",
        "Limit overrides that had no usable period.",
    ),
    (
        "penstock_decision_duration_seconds",
        "From a call's arrival to its verdict, without a leaky bucket's delay.",
    ),
    (
        "penstock_held_calls",
        "Calls to leaky buckets that are being decided or held.",
    ),
    (
        "penstock_degraded_answers_total",
        "Calls that Redis did not decide, by the failure mode that did.",
    ),
    (
        "penstock_remembered_refusals_total",
        "Refusals that were answered from memory instead of Redis.",
    ),
    (
        "penstock_give_backs_total",
        "Charges undone because their request was refused after all.",
    ),
    (
        "penstock_events_total",
        "Events for the webhook, by whether they were delivered or lost.",
    ),
    (
        "penstock_granted_callers",
        "Callers who have a grant, or had one in the last 30 days.",
    ),
    (
        "penstock_grants_stale",
        "1 while this replica cannot follow or keep the grants.",
    ),
    (
        "penstock_missing_plans_total",
        "Calls by a caller whose granted plan has left the policy.",
    ),
    (
        "penstock_receipts_total",
        "Receipts, by what became of them.",
    ),
    ("penstock_redis_duration_seconds", "Round trips to Redis."),
    ("penstock_redis_batch_size", "Requests in one script call."),
    (
        "penstock_redis_errors_total",
        "Failed calls and connections to Redis, by kind.",
    ),
    (
        "penstock_redis_open_breakers",
        "Pairs of a thread and a Redis node that are waiting for the node's return.",
    ),
    (
        "penstock_replicas",
        "The replicas that this one shares limits with, itself included.",
    ),
    (
        "penstock_unrecorded_counters",
        "Counters with usage that Redis has not confirmed yet.",
    ),
    (
        "penstock_lost_usage_total",
        "Units of cost that Redis may never be told of, by cause.",
    ),
    (
        "penstock_memory_counters",
        "Counters in this replica's memory.",
    ),
    (
        "penstock_memory_evictions_total",
        "Counters in use that were dropped for lack of room.",
    ),
    (
        "penstock_policy_loads_total",
        "Attempts to load a policy, by result.",
    ),
    (
        "penstock_policy_stale",
        "1 while the latest policy is refused and an older one is in force.",
    ),
    (
        "penstock_xds_connected",
        "1 while policies arrive from the xDS server.",
    ),
];

/// The recorders that every metric goes to, before they are installed.
pub(crate) struct Exporters {
    prometheus: PrometheusRecorder,
    others: Option<FanoutBuilder>,
    metrics: Metrics,
}

impl Exporters {
    pub(crate) fn new(settings: &MetricsSettings) -> Result<Self> {
        ensure!(
            (0.0..=1.0).contains(&settings.near_limit_ratio),
            "metrics.near_limit_ratio must be from 0 to 1"
        );
        let prometheus = PrometheusBuilder::new()
            .set_buckets(&SECONDS)?
            .set_buckets_for_metric(Matcher::Suffix("batch_size".to_owned()), &BATCH_SIZES)?
            .build_recorder();
        for &(name, help) in HELP {
            prometheus.describe_counter(name.into(), None, help.into());
        }
        let metrics = Metrics {
            sections: vec![prometheus.handle()],
            is_pushed: settings.statsd.address.is_some(),
            started: Clock::default().now(),
        };
        Ok(Self {
            prometheus,
            others: None,
            metrics,
        })
    }

    /// Gives every metric to this recorder too.
    pub(crate) fn add_recorder(&mut self, recorder: impl Recorder + Send + Sync + 'static) {
        let others = self.others.take().unwrap_or_default();
        self.others = Some(others.add_recorder(recorder));
    }

    /// Shows another Prometheus recorder's series on the same page.
    pub(crate) fn add_section(&mut self, section: PrometheusHandle) {
        self.metrics.sections.push(section);
    }

    /// Makes these the process's recorder. Whatever keeps a metric's handle must be made
    /// afterwards.
    pub(crate) fn install(self) -> Result<Metrics> {
        let installed = match self.others {
            None => metrics::set_global_recorder(self.prometheus).is_ok(),
            Some(others) => {
                metrics::set_global_recorder(others.add_recorder(self.prometheus).build()).is_ok()
            }
        };
        ensure!(installed, "a metrics recorder is installed already");
        Ok(self.metrics)
    }
}

/// The page that Prometheus scrapes.
pub(crate) struct Metrics {
    sections: Vec<PrometheusHandle>,
    /// They also go to StatsD, which never asks, so they must be kept up to date between scrapes.
    pub is_pushed: bool,
    started: Micros,
}

impl Metrics {
    /// Call it every second or so: histograms hold every sample until then.
    pub(crate) fn upkeep(&self) {
        self.sections.iter().for_each(PrometheusHandle::run_upkeep);
    }

    pub(crate) fn render(&self, policy: &Policy) -> String {
        let mut page: String = self.sections.iter().map(PrometheusHandle::render).collect();
        // The recorder cannot drop a series, and an old version must not linger.
        let versions = [
            (
                "penstock_build_info",
                "The version of Penstock.",
                env!("CARGO_PKG_VERSION"),
                1,
            ),
            (
                "penstock_policy_rules",
                "Limits in the policy in force, with its version.",
                policy.version(),
                policy.rule_count(),
            ),
        ];
        for (name, help, version, value) in versions {
            let version = sanitize_label_value(version);
            let _ = writeln!(page, "# HELP {name} {help}\n# TYPE {name} gauge");
            let _ = writeln!(page, "{name}{{version=\"{version}\"}} {value}\n");
        }
        process::render(&mut page, self.started);
        page
    }
}
