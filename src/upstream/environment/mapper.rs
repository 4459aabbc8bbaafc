//! `PROMETHEUS_MAPPER_YAML`, which renames upstream's metrics. Only one that keeps upstream's own names is honoured.

use std::path::Path;

use anyhow::{Result, bail};
use config::{Config, File, FileFormat};
use serde::Deserialize;

use crate::model::text::quoted;

const RESPONSE_TIME: &str = "response_time_seconds";
const NAMES: [&str; 10] = [
    "rate_limit_total_hits",
    "rate_limit_within_limit",
    "rate_limit_near_limit",
    "rate_limit_over_limit",
    "rate_limit_shadow_mode",
    "should_rate_limit_error",
    "total_requests",
    RESPONSE_TIME,
    "config_load_success",
    "config_load_error",
];

#[derive(Deserialize)]
struct Mapping {
    #[serde(default)]
    name: String,
    action: Option<String>,
    scale: Option<f64>,
}

/// Whether it leaves response times in milliseconds, as some versions of Envoy Gateway's do.
pub(super) fn keeps_milliseconds(file: &Path) -> Result<bool> {
    let mappings: Vec<Mapping> = Config::builder()
        .add_source(File::from(file).format(FileFormat::Yaml))
        .build()?
        .get("mappings")?;
    let mut in_milliseconds = false;
    for Mapping { name, scale, .. } in mappings
        .iter()
        .filter(|mapping| mapping.action.as_deref() != Some("drop"))
    {
        match name
            .strip_prefix("ratelimit_service_")
            .filter(|name| NAMES.contains(name))
        {
            Some(known) => in_milliseconds |= known == RESPONSE_TIME && scale.is_none(),
            None => bail!(
                "{} is not one of upstream's metric names, and no other is exported; rename in Prometheus instead",
                quoted(name)
            ),
        }
    }
    Ok(in_milliseconds)
}
