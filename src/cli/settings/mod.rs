//! All settings, and each part's share of them.

mod sources;

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use jiff::fmt::serde::unsigned_duration::friendly::compact::required as duration;
use serde::{Deserialize, Serialize};
pub(super) use sources::{environment, is_from_kubernetes};

use crate::algorithm::Algorithm;
use crate::limiter::EngineSettings;
use crate::policy::spec::{ChargeMode, FailureMode};
use crate::policy::{Defaults, Loaded, Policy, Source};
use crate::server::telemetry::{LogSettings, MetricsSettings, TraceSettings};
use crate::server::{
    AdminSettings, ConnectionSettings, GrpcSettings, HealthSettings, HttpSettings, PolicySettings,
    ResponseSettings, ServerSettings, ShutdownSettings,
};
use crate::store::MemorySettings;
use crate::store::redis::RedisSettings;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub algorithm: Option<Algorithm>,
    pub charge: ChargeMode,
    pub calendar: bool,
    pub on_store_failure: FailureMode,
    #[serde(with = "duration")]
    pub store_timeout: Duration,
    pub shadow_mode: bool,
    pub quota_mode: bool,
    pub max_held: usize,
    pub threads: usize,
    pub policy: PolicySettings,
    pub redis: RedisSettings,
    pub per_second_redis: RedisSettings,
    pub memory: MemorySettings,
    pub grpc: GrpcSettings,
    pub http: HttpSettings,
    pub admin: AdminSettings,
    pub connections: ConnectionSettings,
    pub health: HealthSettings,
    pub response: ResponseSettings,
    pub shutdown: ShutdownSettings,
    pub log: LogSettings,
    pub metrics: MetricsSettings,
    pub tracing: TraceSettings,
}

impl Default for Settings {
    fn default() -> Self {
        let Defaults {
            algorithm,
            charge,
            calendar,
            on_store_failure,
        } = Defaults::default();
        let EngineSettings {
            shadow_mode,
            quota_mode,
            store_timeout,
            max_held,
            memory,
            redis,
            per_second_redis,
            ..
        } = EngineSettings::default();
        let ServerSettings {
            threads,
            grpc,
            http,
            admin,
            connections,
            health,
            response,
            shutdown,
        } = ServerSettings::default();
        Self {
            algorithm,
            charge,
            calendar,
            on_store_failure,
            store_timeout,
            shadow_mode,
            quota_mode,
            max_held,
            threads,
            policy: PolicySettings::default(),
            redis,
            per_second_redis,
            memory,
            grpc,
            http,
            admin,
            connections,
            health,
            response,
            shutdown,
            log: LogSettings::default(),
            metrics: MetricsSettings::default(),
            tracing: TraceSettings::default(),
        }
    }
}

impl Settings {
    pub fn policy_defaults(&self) -> Defaults {
        let Self {
            algorithm,
            charge,
            calendar,
            on_store_failure,
            ..
        } = *self;
        Defaults {
            algorithm,
            charge,
            calendar,
            on_store_failure,
        }
    }

    /// Loads a policy as a service with this settings file and this environment would.
    pub(super) fn load_policy(file: Option<&Path>, policy: &Path) -> Result<Loaded> {
        let (settings, _) = Self::default().load(file, &environment())?;
        Ok(Policy::load(
            &Source {
                path: policy.to_owned(),
                selection: settings.policy.read,
            },
            &settings.policy_defaults(),
        ))
    }

    pub fn engine(&self) -> EngineSettings {
        let Self {
            shadow_mode,
            quota_mode,
            store_timeout,
            max_held,
            memory,
            redis,
            per_second_redis,
            metrics,
            ..
        } = self.clone();
        EngineSettings {
            shadow_mode,
            quota_mode,
            store_timeout,
            max_held,
            memory,
            redis,
            per_second_redis,
            meters: metrics.meters(),
        }
    }

    pub fn server(&self) -> ServerSettings {
        let Self {
            threads,
            grpc,
            http,
            admin,
            connections,
            health,
            response,
            shutdown,
            ..
        } = self.clone();
        ServerSettings {
            threads,
            grpc,
            http,
            admin,
            connections,
            health,
            response,
            shutdown,
        }
    }
}
