//! Which of our series add to which of upstream's.

use metrics::{Key, Label};

/// One of our series, and upstream's that it adds to.
pub(super) struct Alias {
    ours: &'static str,
    /// Our `result` label; `None` is any.
    result: Option<&'static str>,
    prometheus: &'static str,
    label: Option<(&'static str, &'static str)>,
    pub statsd: &'static str,
}

const METHOD: Option<(&str, &str)> = Some(("grpc_method", "ShouldRateLimit"));
const ERROR: &str = "ratelimit_service_should_rate_limit_error";
const CALLS: &str = "penstock_calls_total";
const LOADS: &str = "penstock_policy_loads_total";

/// These take in every series of their name.
pub(super) static TOTALS: [Alias; 2] = [
    Alias {
        ours: CALLS,
        result: None,
        prometheus: "ratelimit_service_total_requests",
        label: METHOD,
        statsd: "ratelimit_server.ShouldRateLimit.total_requests",
    },
    Alias {
        ours: "penstock_decision_duration_seconds",
        result: None,
        prometheus: "ratelimit_service_response_time_seconds",
        label: METHOD,
        statsd: "ratelimit_server.ShouldRateLimit.response_time",
    },
];

/// These take in only the series with one `result`.
pub(super) static BY_RESULT: [Alias; 6] = [
    Alias {
        ours: CALLS,
        result: Some("error"),
        prometheus: ERROR,
        label: Some(("err_type", "redis_error")),
        statsd: "ratelimit.service.call.should_rate_limit.redis_error",
    },
    Alias {
        ours: CALLS,
        result: Some("invalid"),
        prometheus: ERROR,
        label: Some(("err_type", "service_error")),
        statsd: "ratelimit.service.call.should_rate_limit.service_error",
    },
    Alias {
        ours: CALLS,
        result: Some("no_policy"),
        prometheus: ERROR,
        label: Some(("err_type", "service_error")),
        statsd: "ratelimit.service.call.should_rate_limit.service_error",
    },
    Alias {
        ours: CALLS,
        result: Some("shadow_denied"),
        prometheus: "ratelimit_service_global_shadow_mode",
        label: None,
        statsd: "ratelimit.service.global_shadow_mode",
    },
    Alias {
        ours: LOADS,
        result: Some("success"),
        prometheus: "ratelimit_service_config_load_success",
        label: None,
        statsd: "ratelimit.service.config_load_success",
    },
    Alias {
        ours: LOADS,
        result: Some("failure"),
        prometheus: "ratelimit_service_config_load_error",
        label: None,
        statsd: "ratelimit.service.config_load_error",
    },
];

impl Alias {
    /// The one of `aliases` that our series adds to.
    pub(super) fn of(key: &Key, aliases: &'static [Self]) -> Option<&'static Self> {
        let result = key
            .labels()
            .find(|label| label.key() == "result")
            .map(Label::value);
        aliases.iter().find(|alias| {
            alias.ours == key.name() && (alias.result.is_none() || alias.result == result)
        })
    }

    pub(crate) fn prometheus_key(&self) -> Key {
        let labels: Vec<_> = self.label.iter().map(Label::from).collect();
        Key::from_parts(self.prometheus, labels)
    }
}
