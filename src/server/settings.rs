//! The server's settings, grouped as the settings file has them.

use std::path::PathBuf;
use std::time::Duration;

use jiff::fmt::serde::unsigned_duration::friendly::compact::required as duration;
use serde::{Deserialize, Serialize};

use super::{Address, ResponseSettings};
use crate::store::redis::Secret;

#[derive(Clone, Debug, Default)]
pub struct ServerSettings {
    /// 0 is one for each core that the process may use, less one if Redis runs on the same machine.
    pub threads: usize,
    pub grpc: GrpcSettings,
    pub http: HttpSettings,
    pub admin: AdminSettings,
    pub connections: ConnectionSettings,
    pub health: HealthSettings,
    pub response: ResponseSettings,
    pub shutdown: ShutdownSettings,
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

/// PEM files, read again when they change.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ServerTls {
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    /// Clients must show a certificate from this authority, and no other.
    pub client_ca_file: Option<PathBuf>,
    /// And it must be valid for this name.
    pub client_name: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HttpSettings {
    pub address: Address,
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
            metrics_address: Address::Off,
            metrics_path: "/metrics".to_owned(),
            debug_address: Address::Off,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AdminSettings {
    pub address: Address,
    pub token: Option<Secret>,
    pub token_file: Option<PathBuf>,
}

impl Default for AdminSettings {
    fn default() -> Self {
        Self {
            address: Address::loopback(6070),
            token: None,
            token_file: None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConnectionSettings {
    /// For each listener.
    pub max: usize,
    /// A gRPC client is asked to reconnect after about this long, so that new replicas get traffic.
    #[serde(with = "duration")]
    pub max_age: Duration,
    /// How long its calls may then take.
    #[serde(with = "duration")]
    pub grace: Duration,
    /// For a handshake, and for a request to arrive whole.
    #[serde(with = "duration")]
    pub read_timeout: Duration,
    #[serde(with = "duration")]
    pub idle_timeout: Duration,
}

impl Default for ConnectionSettings {
    fn default() -> Self {
        Self {
            max: 20_000,
            max_age: Duration::from_secs(300),
            grace: Duration::from_secs(60),
            read_timeout: Duration::from_secs(10),
            idle_timeout: Duration::from_secs(120),
        }
    }
}

/// What else, beyond the process being alive, `/healthcheck` needs. `/ready` and gRPC health need the same.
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
    /// How long calls in flight may then take.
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
