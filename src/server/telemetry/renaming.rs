//! Our metrics under the names that envoyproxy/ratelimit and StatsD give them.

use std::sync::Arc;

use metrics::{
    Counter, Gauge, Histogram, HistogramFn, Key, KeyName, Label, Metadata, Recorder, SharedString,
    Unit,
};
use metrics_util::layers::FanoutBuilder;

use super::{MetricsSettings, StatsdProtocol};
use crate::limiter::UPSTREAM_PATH_LABEL;

/// One of our series, and upstream's that it adds to.
struct Alias {
    ours: &'static str,
    /// Our `result` label; `None` is any.
    result: Option<&'static str>,
    prometheus: &'static str,
    label: Option<(&'static str, &'static str)>,
    statsd: &'static str,
}

const METHOD: Option<(&str, &str)> = Some(("grpc_method", "ShouldRateLimit"));
const ERROR: &str = "ratelimit_service_should_rate_limit_error";
const CALLS: &str = "penstock_calls_total";
const LOADS: &str = "penstock_policy_loads_total";

#[rustfmt::skip]
static ALIASES: [Alias; 8] = [
    Alias { ours: CALLS, result: None, prometheus: "ratelimit_service_total_requests", label: METHOD,
            statsd: "ratelimit_server.ShouldRateLimit.total_requests" },
    Alias { ours: "penstock_decision_duration_seconds", result: None, prometheus: "ratelimit_service_response_time_seconds",
            label: METHOD, statsd: "ratelimit_server.ShouldRateLimit.response_time" },
    Alias { ours: CALLS, result: Some("error"), prometheus: ERROR, label: Some(("err_type", "redis_error")),
            statsd: "ratelimit.service.call.should_rate_limit.redis_error" },
    Alias { ours: CALLS, result: Some("invalid"), prometheus: ERROR, label: Some(("err_type", "service_error")),
            statsd: "ratelimit.service.call.should_rate_limit.service_error" },
    Alias { ours: CALLS, result: Some("no_policy"), prometheus: ERROR, label: Some(("err_type", "service_error")),
            statsd: "ratelimit.service.call.should_rate_limit.service_error" },
    Alias { ours: CALLS, result: Some("shadow_denied"), prometheus: "ratelimit_service_global_shadow_mode", label: None,
            statsd: "ratelimit.service.global_shadow_mode" },
    Alias { ours: LOADS, result: Some("success"), prometheus: "ratelimit_service_config_load_success", label: None,
            statsd: "ratelimit.service.config_load_success" },
    Alias { ours: LOADS, result: Some("failure"), prometheus: "ratelimit_service_config_load_error", label: None,
            statsd: "ratelimit.service.config_load_error" },
];

fn label<'k>(key: &'k Key, name: &str) -> Option<&'k str> {
    key.labels()
        .find(|label| label.key() == name)
        .map(Label::value)
}

/// A series may add to two of upstream's: the total of its kind, and one for its result. Each needs a recorder.
fn alias(key: &Key, by_result: bool) -> Option<&'static Alias> {
    let result = label(key, "result").filter(|_| by_result);
    ALIASES.iter().find(|alias| {
        alias.ours == key.name() && alias.result == result && result.is_some() == by_result
    })
}

pub(super) fn prometheus(
    mut exporters: FanoutBuilder,
    recorder: impl Recorder + Send + Sync + 'static,
    settings: &MetricsSettings,
    upstream_scale: f64,
) -> FanoutBuilder {
    let recorder = Arc::new(recorder);
    for by_result in [false, true]
        .into_iter()
        .filter(|_| settings.upstream_names)
    {
        let rename = move |key: &Key| {
            let alias = alias(key, by_result)?;
            Some(Key::from_parts(
                alias.prometheus,
                alias.label.iter().map(Label::from).collect::<Vec<_>>(),
            ))
        };
        exporters = exporters.add_recorder(Renaming {
            inner: recorder.clone(),
            rename,
            scale: upstream_scale,
        });
    }
    let rename = |key: &Key| {
        let labels = key
            .labels()
            .filter(|label| label.key() != UPSTREAM_PATH_LABEL);
        Some(Key::from_parts(
            key.name_shared(),
            labels.cloned().collect::<Vec<_>>(),
        ))
    };
    exporters.add_recorder(Renaming {
        inner: recorder,
        rename,
        scale: 1.0,
    })
}

pub(super) fn statsd(
    mut exporters: FanoutBuilder,
    recorder: impl Recorder + Send + Sync + 'static,
    settings: &MetricsSettings,
) -> FanoutBuilder {
    let (recorder, dogstatsd) = (
        Arc::new(recorder),
        settings.statsd.protocol == StatsdProtocol::Dogstatsd,
    );
    // Plain StatsD has no tags, so upstream spells them out at the end of each name.
    let tags = settings.statsd.tags.iter().filter(|_| !dogstatsd);
    let suffix: String = tags
        .map(|(key, value)| format!(".__{key}={value}"))
        .collect();
    if !settings.upstream_names {
        let rename = move |key: &Key| {
            let values = key.labels().map(|label| {
                label
                    .value()
                    .replace([':', '|', ',', '.', ' ', '#', '@'], "_")
            });
            Some(if dogstatsd {
                let labels = key
                    .labels()
                    .zip(values)
                    .map(|(label, value)| Label::new(label.key().to_owned(), value));
                Key::from_parts(key.name_shared(), labels.collect::<Vec<_>>())
            } else {
                Key::from_name(
                    values.fold(key.name().to_owned(), |name, value| {
                        format!("{name}.{value}")
                    }) + &suffix,
                )
            })
        };
        return exporters.add_recorder(Renaming {
            inner: recorder,
            rename,
            scale: 1.0,
        });
    }
    for by_result in [false, true] {
        let suffix = suffix.clone();
        let rename = move |key: &Key| {
            let name = match label(key, UPSTREAM_PATH_LABEL).filter(|_| by_result) {
                Some(path) => format!(
                    "ratelimit.service.rate_limit.{path}.{}",
                    key.name().strip_prefix("ratelimit_service_rate_limit_")?
                ),
                None => alias(key, by_result)?.statsd.to_owned(),
            };
            Some(Key::from_name(name + &suffix))
        };
        // StatsD's times are in milliseconds.
        exporters = exporters.add_recorder(Renaming {
            inner: recorder.clone(),
            rename,
            scale: 1e3,
        });
    }
    exporters
}

/// Passes on the series that `rename` has a name for, with histogram samples multiplied by `scale`.
struct Renaming<R, F> {
    inner: Arc<R>,
    rename: F,
    scale: f64,
}

impl<R: Recorder, F: Fn(&Key) -> Option<Key>> Recorder for Renaming<R, F> {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, metadata: &Metadata<'_>) -> Counter {
        (self.rename)(key).map_or_else(Counter::noop, |key| {
            self.inner.register_counter(&key, metadata)
        })
    }

    fn register_gauge(&self, key: &Key, metadata: &Metadata<'_>) -> Gauge {
        (self.rename)(key).map_or_else(Gauge::noop, |key| self.inner.register_gauge(&key, metadata))
    }

    fn register_histogram(&self, key: &Key, metadata: &Metadata<'_>) -> Histogram {
        let scaled = |key| {
            Histogram::from_arc(Arc::new(Scaled(
                self.inner.register_histogram(&key, metadata),
                self.scale,
            )))
        };
        (self.rename)(key).map_or_else(Histogram::noop, scaled)
    }
}

struct Scaled(Histogram, f64);

impl HistogramFn for Scaled {
    fn record(&self, value: f64) {
        self.0.record(value * self.1);
    }
}
