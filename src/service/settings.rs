//! All settings. Each group is defined once, beside the code that it steers.

use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::fmt::serde::unsigned_duration::friendly::compact::required as duration;
use serde::{Deserialize, Serialize};

use crate::admin::AdminSettings;
use crate::api::ResponseSettings;
use crate::feed::PolicySettings;
use crate::fleet::StateSettings;
use crate::limiter::EngineSettings;
use crate::net::{Address, ConnectionSettings, ServerTls};
use crate::policy::Defaults;
use crate::store::StoreSettings;
use crate::telemetry::{EventSettings, LogSettings, MetricsSettings, TraceSettings};

/// In a settings file, the keys of all four parts stand side by side at the top.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    #[serde(flatten)]
    pub defaults: Defaults,
    #[serde(flatten)]
    pub engine: EngineSettings,
    #[serde(flatten)]
    pub store: StoreSettings,
    #[serde(flatten)]
    pub service: ServiceSettings,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ServiceSettings {
    /// 0 is one for each core that the process may use, up to 8.
    pub threads: usize,
    pub policy: PolicySettings,
    pub grpc: GrpcSettings,
    pub http: HttpSettings,
    pub admin: AdminSettings,
    pub connections: ConnectionSettings,
    pub health: HealthSettings,
    pub response: ResponseSettings,
    pub shutdown: ShutdownSettings,
    pub state: StateSettings,
    pub events: EventSettings,
    pub log: LogSettings,
    pub metrics: MetricsSettings,
    pub tracing: TraceSettings,
}

impl ServiceSettings {
    pub(super) fn check(&self) -> Result<()> {
        self.response.check()?;
        self.connections.check()?;
        ensure!(
            self.http.metrics_path.starts_with('/'),
            "http.metrics_path must start with /"
        );
        ensure!(self.threads <= 1024, "threads must be at most 1024");
        Ok(())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GrpcSettings {
    pub address: Address,
    #[serde(default)]
    pub tls: ServerTls,
}

impl Default for GrpcSettings {
    fn default() -> Self {
        Self {
            address: Address::loopback(8081),
            tls: ServerTls::default(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HttpSettings {
    pub address: Address,
    /// How many proxies stand before the one that asks, each adding to `X-Forwarded-For`.
    pub trusted_hops: usize,
    /// A further listener that serves only metrics, at `metrics_path`.
    pub metrics_address: Address,
    pub metrics_path: String,
    /// A further listener that serves only the read-only `/rlconfig` of envoyproxy/ratelimit.
    pub debug_address: Address,
}

impl Default for HttpSettings {
    fn default() -> Self {
        Self {
            address: Address::loopback(8080),
            trusted_hops: 0,
            metrics_address: Address::Off,
            metrics_path: "/metrics".to_owned(),
            debug_address: Address::Off,
        }
    }
}

/// What else, beyond the process being alive, `/healthcheck` needs. `/ready` and gRPC health need
/// the same.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HealthSettings {
    pub needs_policy: bool,
    pub needs_domain: bool,
    pub needs_redis: bool,
    pub fails_when_stopping: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShutdownSettings {
    /// How long to keep serving after `/ready` starts to fail, while proxies learn of it.
    #[serde(with = "duration")]
    pub delay: Duration,
    /// How long calls in flight may then take, and after them the recording of what Redis lacks.
    #[serde(with = "duration")]
    pub timeout: Duration,
}

impl Default for ShutdownSettings {
    fn default() -> Self {
        Self {
            delay: Duration::from_secs(3),
            timeout: Duration::from_secs(5),
        }
    }
}
