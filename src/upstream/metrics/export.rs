//! Adds the exporters that the settings ask for.

use std::sync::Arc;

use anyhow::Result;
use metrics::Key;
use metrics_exporter_prometheus::PrometheusBuilder;

use super::aliases::{Alias, BY_RESULT, TOTALS};
use super::renaming::{Renaming, SharedRecorder};
use super::rules::RuleStats;
use super::statsd::Statsd;
use crate::limiter::ExtraCounts;
use crate::telemetry::{Exporters, MetricsSettings, Push, SECONDS};

const MILLISECONDS_IN_A_SECOND: f64 = 1e3;

/// Where the counts of each rule go, beside our own series on the Prometheus page.
pub(crate) struct RuleExports {
    /// It keeps upstream's counts, if its names are wanted.
    pub extra: Option<Box<dyn ExtraCounts>>,
    /// It sends our own series to StatsD.
    pub push: Option<Push>,
}

pub(crate) fn add_metrics(
    exporters: &mut Exporters,
    settings: &MetricsSettings,
) -> Result<RuleExports> {
    let statsd = Statsd::start(&settings.statsd)?;
    if !settings.upstream_names {
        return Ok(RuleExports {
            extra: None,
            push: statsd.map(|statsd| add_our_names(exporters, statsd)),
        });
    }

    let scale = if settings.upstream_milliseconds {
        MILLISECONDS_IN_A_SECOND
    } else {
        1.0
    };
    let buckets = SECONDS.map(|bound| bound * scale);
    let prometheus = PrometheusBuilder::new()
        .set_buckets(&buckets)?
        .build_recorder();
    exporters.add_section(prometheus.handle());
    let prometheus: SharedRecorder = Arc::new(prometheus);
    // One of our series may add to one alias of each list, so each list has its own recorders.
    for aliases in [&TOTALS[..], &BY_RESULT[..]] {
        exporters.add_recorder(Renaming {
            inner: prometheus.clone(),
            rename: move |key: &Key| Some(Alias::of(key, aliases)?.prometheus_key()),
            scale,
        });
        if let Some(statsd) = statsd.clone() {
            exporters.add_recorder(Renaming {
                inner: statsd.recorder.clone(),
                rename: move |key: &Key| Some(statsd.key(Alias::of(key, aliases)?.statsd)),
                scale: MILLISECONDS_IN_A_SECOND,
            });
        }
    }
    let rule_stats = RuleStats::new(statsd, settings.upstream_replaces_dots);
    Ok(RuleExports {
        extra: Some(Box::new(rule_stats)),
        push: None,
    })
}

fn add_our_names(exporters: &mut Exporters, statsd: Statsd) -> Push {
    let names = statsd.clone();
    exporters.add_recorder(Renaming {
        inner: statsd.recorder.clone(),
        rename: move |key: &Key| Some(names.our_key(key)),
        scale: 1.0,
    });
    Arc::new(move |key, count| (statsd.push)(statsd.our_key(&key), count))
}
