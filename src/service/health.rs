//! Whether this replica is alive, and whether it should get traffic.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use super::settings::HealthSettings;
use crate::limiter::Engine;

/// The whole server, the name that envoyproxy/ratelimit answers to, and the service's own.
const GRPC_NAMES: [&str; 3] = [
    "",
    "ratelimit",
    "envoy.service.ratelimit.v3.RateLimitService",
];

pub(super) struct Health {
    engine: Arc<Engine>,
    settings: HealthSettings,
    stopping: AtomicBool,
    pub reporter: HealthReporter,
    reported: tokio::sync::Mutex<Option<bool>>,
}

impl Health {
    pub(super) fn new(engine: Arc<Engine>, settings: HealthSettings) -> Self {
        Self {
            engine,
            settings,
            stopping: false.into(),
            reporter: HealthReporter::new(),
            reported: None.into(),
        }
    }

    /// The error is the reason.
    pub(crate) fn alive(&self) -> Result<(), &'static str> {
        self.check(
            self.settings.fails_when_stopping,
            self.settings.needs_policy,
        )
    }

    pub(super) fn ready(&self) -> Result<(), &'static str> {
        self.check(true, true)
    }

    fn check(&self, fails_when_stopping: bool, needs_policy: bool) -> Result<(), &'static str> {
        let policy = self.engine.policy();
        let faults = [
            (
                fails_when_stopping && self.stopping.load(Ordering::Relaxed),
                "stopping",
            ),
            (
                needs_policy && policy.is_pending(),
                "no policy has arrived yet",
            ),
            (
                self.settings.needs_domain && policy.domains().is_empty(),
                "the policy has no domain",
            ),
            (
                self.settings.needs_redis && self.engine.storage.is_failing(),
                "Redis is unavailable",
            ),
        ];
        faults
            .into_iter()
            .find(|(present, _)| *present)
            .map_or(Ok(()), |(_, reason)| Err(reason))
    }

    pub(crate) async fn start_stopping(&self) {
        self.stopping.store(true, Ordering::Relaxed);
        self.report().await;
    }

    /// Brings gRPC health in line with [`Self::ready`].
    pub(super) async fn report(&self) {
        let mut reported = self.reported.lock().await;
        let ready = self.ready().is_ok();
        if reported.replace(ready) != Some(ready) {
            let status = if ready {
                ServingStatus::Serving
            } else {
                ServingStatus::NotServing
            };
            for name in GRPC_NAMES {
                self.reporter.set_service_status(name, status).await;
            }
        }
    }
}
