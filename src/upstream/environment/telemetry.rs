//! Upstream's variables for logs, metrics and traces.

use anyhow::{Context, Result, bail, ensure};

use super::mapper;
use super::variables::{Variables, every_interface};
use crate::net::Address;
use crate::service::Settings;
use crate::telemetry::{LogFormat, OtlpProtocol, StatsdProtocol};

pub(super) fn logs(variables: &mut Variables, settings: &mut Settings) -> Result<()> {
    let log = &mut settings.service.log;
    log.level = match variables.choice(
        "LOG_LEVEL",
        &[
            "warn", "warning", "trace", "debug", "info", "error", "fatal", "panic",
        ],
    )? {
        "warning" => "warn",
        "fatal" | "panic" => "error",
        level => level,
    }
    .to_owned();
    log.format = if variables
        .text_or("LOG_FORMAT", "")
        .eq_ignore_ascii_case("json")
    {
        LogFormat::Json
    } else {
        LogFormat::Text
    };
    (log.time_field, log.message_field) = ("@timestamp".to_owned(), "@message".to_owned());
    Ok(())
}

pub(super) fn metrics(variables: &mut Variables, settings: &mut Settings) -> Result<()> {
    let metrics = &mut settings.service.metrics;
    metrics.upstream_names = true;
    metrics.upstream_replaces_dots = variables.flag("SANITIZE_DESCRIPTOR_METRIC_DOTS")?;
    metrics.near_limit_ratio = variables.number("NEAR_LIMIT_RATIO", metrics.near_limit_ratio)?;
    ensure!(
        (0.0..=1.0).contains(&metrics.near_limit_ratio),
        "NEAR_LIMIT_RATIO must be from 0 to 1"
    );
    if variables.flag("DISABLE_STATS")? {
        return Ok(());
    }
    let (dogstatsd, prometheus) = (
        variables.flag("USE_DOG_STATSD")?,
        variables.flag("USE_PROMETHEUS")?,
    );
    if variables.flag_or("USE_STATSD", true)? || dogstatsd {
        if dogstatsd && variables.text("USE_DOG_STATSD_MOGRIFIERS").is_some() {
            bail!(
                "USE_DOG_STATSD_MOGRIFIERS is not supported, and without it metrics would change their names; remove it"
            );
        }
        let statsd = &mut metrics.statsd;
        let (host, port) = (
            variables.text_or("STATSD_HOST", "localhost"),
            variables.number("STATSD_PORT", 8125)?,
        );
        statsd.address = Some(if host.contains("://") {
            host
        } else {
            Address::Tcp { host, port }.to_string()
        });
        statsd.tags = variables.pairs("EXTRA_TAGS", ':')?;
        statsd.protocol = match dogstatsd {
            true => StatsdProtocol::Dogstatsd,
            false if variables.choice("STATSD_PROTOCOL", &["tcp", "udp"])? == "tcp" => {
                StatsdProtocol::Tcp
            }
            false => StatsdProtocol::Udp,
        };
        statsd.interval = variables
            .duration("STATS_FLUSH_INTERVAL")?
            .unwrap_or(statsd.interval);
    }
    if prometheus {
        settings.service.http.metrics_address = match variables
            .text_or("PROMETHEUS_ADDR", ":9090")
            .parse()
            .context("PROMETHEUS_ADDR")?
        {
            Address::Tcp { host, port } => every_interface(host, port),
            other => other,
        };
        settings.service.http.metrics_path = variables.text_or("PROMETHEUS_PATH", "/metrics");
        metrics.upstream_milliseconds = match variables.existing_file("PROMETHEUS_MAPPER_YAML") {
            Some(file) => mapper::keeps_milliseconds(&file).context("PROMETHEUS_MAPPER_YAML")?,
            None => variables.flag("PROMETHEUS_RESPONSE_TIME_AS_MILLISECONDS")?,
        };
    }
    Ok(())
}

pub(super) fn tracing(variables: &mut Variables, settings: &mut Settings) -> Result<()> {
    let tracing = &mut settings.service.tracing;
    tracing.enabled = variables.flag("TRACING_ENABLED")?;
    if tracing.enabled {
        let grpc = variables.choice("TRACING_EXPORTER_PROTOCOL", &["http", "grpc"])? == "grpc";
        tracing.protocol = if grpc {
            OtlpProtocol::Grpc
        } else {
            OtlpProtocol::Http
        };
        tracing.sample_ratio = variables
            .number("TRACING_SAMPLING_RATE", 1.0f64)?
            .clamp(0.0, 1.0);
        tracing.service_name = variables.text_or("TRACING_SERVICE_NAME", "RateLimit");
        tracing.service_namespace = variables.text("TRACING_SERVICE_NAMESPACE");
        tracing.service_instance_id = variables.text("TRACING_SERVICE_INSTANCE_ID");
    }
    Ok(())
}
