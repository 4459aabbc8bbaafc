//! Reads all of upstream's variables, and those for deciding, listening and policies in particular.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::variables::{Variables, every_interface};
use super::{storage, telemetry};
use crate::algorithm::Algorithm;
use crate::api::{HeaderStyle, MetadataStyle};
use crate::model::FailureMode;
use crate::model::Secret;
use crate::net::{Address, ClientTls, ServerTls};
use crate::policy::Selection;
use crate::policy::spec::ChargeMode;
use crate::service::Settings;

/// Also returns the names of upstream's variables that had no effect.
pub(crate) fn translate(environment: BTreeMap<String, String>) -> Result<(Settings, Vec<String>)> {
    let mut variables = Variables::new(environment);
    let mut settings = Settings::default();
    for group in [
        decisions,
        responses,
        listeners,
        telemetry::logs,
        policy,
        storage::storage,
        telemetry::metrics,
        telemetry::tracing,
    ] {
        group(&mut variables, &mut settings)?;
    }
    Ok((settings, variables.unread()))
}

/// Whether any of upstream's variables is set.
pub(crate) fn is_set_up_for_upstream(environment: BTreeMap<String, String>) -> bool {
    !Variables::new(environment).unread().is_empty()
}

fn decisions(variables: &mut Variables, settings: &mut Settings) -> Result<()> {
    settings.defaults.algorithm = Some(Algorithm::FixedWindow);
    settings.defaults.calendar = false;
    settings.defaults.calendar_months = variables.flag("USE_CALENDAR_MONTH_RATE_LIMIT")?;
    settings.defaults.on_store_failure = FailureMode::Error;
    settings.defaults.charge = if variables.flag("STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT")? {
        ChargeMode::Allowed
    } else {
        ChargeMode::Always
    };
    settings.engine.shadow_mode = variables.flag("SHADOW_MODE")?;
    settings.engine.quota_mode = variables.flag("QUOTA_MODE")?;
    Ok(())
}

fn responses(variables: &mut Variables, settings: &mut Settings) -> Result<()> {
    let response = &mut settings.service.response;
    response.metadata = if variables.flag("RESPONSE_DYNAMIC_METADATA")? {
        MetadataStyle::Request
    } else {
        MetadataStyle::None
    };
    (response.headers, response.retry_after) = (HeaderStyle::None, false);
    if variables.flag("LIMIT_RESPONSE_HEADERS_ENABLED")? {
        response.headers = HeaderStyle::Separate;
        response.limit_header = variables.text_or("LIMIT_LIMIT_HEADER", &response.limit_header);
        response.remaining_header =
            variables.text_or("LIMIT_REMAINING_HEADER", &response.remaining_header);
        response.reset_header = variables.text_or("LIMIT_RESET_HEADER", &response.reset_header);
    }
    response.per_unit_headers = variables.flag("LIMIT_PER_UNIT_HEADERS_ENABLED")?;
    let request = &mut response.request_headers;
    request.enabled = variables.flag("LIMIT_REQUEST_HEADERS_ENABLED")?;
    if request.enabled {
        request.limit = variables.text_or("LIMIT_REQUEST_LIMIT_HEADER", &request.limit);
        request.remaining = variables.text_or("LIMIT_REQUEST_REMAINING_HEADER", &request.remaining);
        request.reset = variables.text_or("LIMIT_REQUEST_RESET_HEADER", &request.reset);
    }
    Ok(())
}

fn address(variables: &mut Variables, prefix: &str, port: u16) -> Result<Address> {
    Ok(every_interface(
        variables.text_or(&format!("{prefix}HOST"), ""),
        variables.number(&format!("{prefix}PORT"), port)?,
    ))
}

fn listeners(variables: &mut Variables, settings: &mut Settings) -> Result<()> {
    settings.service.admin.address = Address::Off;
    settings.service.http.address = address(variables, "", 8080)?;
    settings.service.http.debug_address = address(variables, "DEBUG_", 6070)?;
    settings.service.grpc.address = match variables.path("GRPC_UDS") {
        Some(path) => Address::Unix(path),
        None => address(variables, "GRPC_", 8081)?,
    };
    // To gRPC in Go, 0 means no limit.
    let mut age = |name, hours| -> Result<Duration> {
        let age = variables
            .duration(name)?
            .unwrap_or(Duration::from_hours(hours));
        Ok(if age.is_zero() {
            Duration::from_hours(24 * 365)
        } else {
            age
        })
    };
    settings.service.connections.max_age = age("GRPC_MAX_CONNECTION_AGE", 24)?;
    settings.service.connections.grace = age("GRPC_MAX_CONNECTION_AGE_GRACE", 1)?;
    settings.service.connections.idle_timeout = settings
        .service
        .connections
        .max_age
        .max(settings.service.connections.idle_timeout);
    if variables.flag("GRPC_SERVER_USE_TLS")? {
        let missing = "GRPC_SERVER_USE_TLS needs GRPC_SERVER_TLS_CERT and GRPC_SERVER_TLS_KEY";
        settings.service.grpc.tls = ServerTls {
            cert_file: Some(variables.path("GRPC_SERVER_TLS_CERT").context(missing)?),
            key_file: Some(variables.path("GRPC_SERVER_TLS_KEY").context(missing)?),
            client_ca_file: variables.path("GRPC_CLIENT_TLS_CACERT"),
            client_name: variables.text("GRPC_CLIENT_TLS_SAN"),
        };
        let tls = &settings.service.grpc.tls;
        ensure!(
            tls.client_name.is_none() || tls.client_ca_file.is_some(),
            "GRPC_CLIENT_TLS_SAN needs GRPC_CLIENT_TLS_CACERT"
        );
    }
    settings.service.health.fails_when_stopping = true;
    settings.service.health.needs_domain =
        variables.flag("HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED")?;
    settings.service.health.needs_redis = variables.flag("REDIS_HEALTH_CHECK_ACTIVE_CONNECTION")?;
    Ok(())
}

fn policy(variables: &mut Variables, settings: &mut Settings) -> Result<()> {
    if variables.choice("CONFIG_TYPE", &["FILE", "GRPC_XDS_SOTW"])? == "FILE" {
        let parts = [
            ("RUNTIME_ROOT", "/srv/runtime_data/current"),
            ("RUNTIME_SUBDIRECTORY", ""),
            ("RUNTIME_APPDIRECTORY", "config"),
        ];
        let [root, subdirectory, folder] =
            parts.map(|(name, default)| variables.text_or(name, default));
        settings.service.policy.path = Some(
            [
                &root,
                subdirectory.trim_matches('/'),
                folder.trim_matches('/'),
            ]
            .iter()
            .collect::<PathBuf>(),
        );
        settings.service.policy.read = Selection {
            any_extension: true,
            hidden: !variables.flag("RUNTIME_IGNOREDOTFILES")?,
            siblings: variables.flag_or("RUNTIME_WATCH_ROOT", true)?,
        };
        // Domains always merge, and a set of files that upstream loads without this has none to
        // merge.
        variables.flag("MERGE_DOMAIN_CONFIG")?;
        return Ok(());
    }
    settings.service.health.needs_policy = !variables.flag("FORCE_START_WITHOUT_INITIAL_CONFIG")?;
    let xds = &mut settings.service.policy.xds;
    let server = variables.text_or("CONFIG_GRPC_XDS_SERVER_URL", "localhost:18000");
    xds.server = Some(
        server
            .trim_start_matches("dns:///")
            .trim_start_matches("dns:")
            .to_owned(),
    );
    xds.node_id = variables.text_or("CONFIG_GRPC_XDS_NODE_ID", "default");
    xds.node_metadata = variables.pairs("CONFIG_GRPC_XDS_NODE_METADATA", '=')?;
    let headers = variables.pairs("CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS", ':')?;
    xds.headers = headers
        .into_iter()
        .map(|(name, value)| (name, Secret(value)))
        .collect();
    xds.backoff = variables
        .duration("XDS_CLIENT_BACKOFF_INITIAL_INTERVAL")?
        .unwrap_or(xds.backoff);
    xds.max_backoff = variables
        .duration("XDS_CLIENT_BACKOFF_MAX_INTERVAL")?
        .unwrap_or(xds.max_backoff.max(xds.backoff));
    if let size @ 1.. = variables.number("XDS_CLIENT_MAX_MSG_SIZE_IN_BYTES", 0)? {
        xds.max_message_bytes = size;
    }
    if variables.flag("CONFIG_GRPC_XDS_SERVER_USE_TLS")? {
        xds.tls = ClientTls {
            enabled: true,
            ca_file: variables.path("CONFIG_GRPC_XDS_SERVER_TLS_CACERT"),
            cert_file: variables.path("CONFIG_GRPC_XDS_CLIENT_TLS_CERT"),
            key_file: variables.path("CONFIG_GRPC_XDS_CLIENT_TLS_KEY"),
            server_name: variables.text("CONFIG_GRPC_XDS_SERVER_TLS_SAN"),
        };
    }
    Ok(())
}
