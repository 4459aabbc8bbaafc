//! Sets up the metric exporters, and renders the Prometheus page.

use std::fmt::Write;
use std::sync::Arc;

use anyhow::{Result, ensure};
use metrics::Recorder;
use metrics_exporter_prometheus::formatting::sanitize_label_value;
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};
use metrics_util::layers::FanoutBuilder;
use serde::{Deserialize, Serialize};

use super::{StatsdSettings, process, renaming};
use crate::clock::{Clock, Micros};
use crate::limiter::{Engine, MeterSettings};

/// Envoy's default timeout, 20 ms, is one of the bounds.
const SECONDS: [f64; 14] = [
    0.000_025, 0.000_1, 0.000_25, 0.000_5, 0.001, 0.002_5, 0.005, 0.01, 0.015, 0.02, 0.05, 0.1,
    0.5, 1.0,
];
const BATCH_SIZES: [f64; 9] = [1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0];

const HELP: [(&str, &str); 20] = [
    ("penstock_calls_total", "Calls, by result."),
    (
        "penstock_decisions_total",
        "Limits that calls matched, by outcome.",
    ),
    (
        "penstock_near_limit_total",
        "Admitted calls that left a limit nearly spent.",
    ),
    (
        "penstock_unmatched_descriptors_total",
        "Descriptors that matched no limit.",
    ),
    (
        "penstock_exempt_calls_total",
        "Calls that an exempt rule let through.",
    ),
    (
        "penstock_ignored_overrides_total",
        "Limit overrides that had no usable period.",
    ),
    (
        "penstock_decision_duration_seconds",
        "From a decoded call to its verdict, without a leaky bucket's delay.",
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
        "Charges undone because another part of their request was refused.",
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MetricsSettings {
    pub near_limit_ratio: f64,
    pub max_detailed_labels: usize,
    /// Also export under the names of envoyproxy/ratelimit. StatsD then gets only those.
    pub upstream_names: bool,
    /// Upstream's response time in milliseconds, whatever its name says.
    pub upstream_milliseconds: bool,
    pub statsd: StatsdSettings,
}

impl Default for MetricsSettings {
    fn default() -> Self {
        let MeterSettings {
            near_limit_ratio,
            max_detailed_labels,
            upstream_names,
        } = MeterSettings::default();
        let statsd = StatsdSettings::default();
        Self {
            near_limit_ratio,
            max_detailed_labels,
            upstream_names,
            upstream_milliseconds: false,
            statsd,
        }
    }
}

impl MetricsSettings {
    pub fn meters(&self) -> MeterSettings {
        let Self {
            near_limit_ratio,
            max_detailed_labels,
            upstream_names,
            ..
        } = *self;
        MeterSettings {
            near_limit_ratio,
            max_detailed_labels,
            upstream_names,
        }
    }
}

pub struct Metrics {
    prometheus: PrometheusHandle,
    pushes: bool,
    started: Micros,
}

impl Metrics {
    /// Becomes the process's recorder. Anything that keeps a metric's handle must be made after this.
    pub fn install(settings: &MetricsSettings) -> Result<Arc<Self>> {
        ensure!(
            (0.0..=1.0).contains(&settings.near_limit_ratio),
            "metrics.near_limit_ratio must be from 0 to 1"
        );
        let upstream_scale = if settings.upstream_milliseconds {
            1e3
        } else {
            1.0
        };
        let prometheus = PrometheusBuilder::new()
            .set_buckets(&SECONDS)?
            .set_buckets_for_metric(Matcher::Suffix("batch_size".to_owned()), &BATCH_SIZES)?
            .set_buckets_for_metric(
                Matcher::Prefix("ratelimit_".to_owned()),
                &SECONDS.map(|bound| bound * upstream_scale),
            )?
            .build_recorder();
        for (name, help) in HELP {
            prometheus.describe_counter(name.into(), None, help.into());
        }
        let (handle, statsd) = (prometheus.handle(), settings.statsd.recorder()?);
        let metrics = Self {
            prometheus: handle,
            pushes: statsd.is_some(),
            started: Clock::default().now(),
        };
        let installed = if settings.upstream_names || statsd.is_some() {
            let mut exporters = renaming::prometheus(
                FanoutBuilder::default(),
                prometheus,
                settings,
                upstream_scale,
            );
            if let Some(statsd) = statsd {
                exporters = renaming::statsd(exporters, statsd, settings);
            }
            metrics::set_global_recorder(exporters.build()).is_ok()
        } else {
            metrics::set_global_recorder(prometheus).is_ok()
        };
        ensure!(installed, "a metrics recorder is installed already");
        Ok(Arc::new(metrics))
    }

    /// Call it every second or so: histograms hold every sample until then.
    pub fn upkeep(&self, engine: &Engine) {
        self.prometheus.run_upkeep();
        if self.pushes {
            engine.publish_metrics();
        }
    }

    pub fn render(&self, engine: &Engine) -> String {
        engine.publish_metrics();
        let (mut page, policy) = (self.prometheus.render(), engine.policy());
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
            let _ = writeln!(
                page,
                "# HELP {name} {help}\n# TYPE {name} gauge\n{name}{{version=\"{version}\"}} {value}\n"
            );
        }
        process::render(&mut page, self.started);
        page
    }
}
