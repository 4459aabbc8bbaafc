//! The listeners, and the life of the process from start to drain. Protobuf types end here.

mod address;
pub mod admin;
mod client_tls;
mod decider;
mod feed;
mod grpc;
mod health;
mod http;
mod json;
mod settings;
pub mod telemetry;
mod tls;
pub mod wire;
mod workers;
mod xds;

use std::sync::Arc;
use std::time::Duration;

pub use address::Address;
use anyhow::{Context, Result, bail, ensure};
pub use client_tls::ClientTls;
pub use decider::MAX_REQUEST_BYTES;
pub use feed::{Feed, PolicySettings};
pub use grpc::{PATH as SHOULD_RATE_LIMIT_PATH, frame};
pub use settings::{
    AdminSettings, ConnectionSettings, GrpcSettings, HealthSettings, HttpSettings, ServerSettings,
    ServerTls, ShutdownSettings,
};
pub use tls::install_crypto_provider;
use tokio_util::sync::{CancellationToken, DropGuard};
pub use wire::{HeaderStyle, MetadataStyle, ResponseSettings};
pub use xds::XdsSettings;

use self::address::Listener;
use self::decider::Decider;
use self::health::Health;
use self::telemetry::{Metrics, Traces};
use self::tls::Tls;
use self::workers::{Protocol, Shared, Worker};
use crate::limiter::Engine;

/// Where the listeners are, with the ports that the system chose.
#[derive(Clone, Debug)]
pub struct Addresses {
    pub grpc: Address,
    pub http: Address,
    pub admin: Address,
    pub metrics: Address,
    pub debug: Address,
}

/// Dropping it ends its threads without a drain.
pub struct Server {
    pub addresses: Addresses,
    shared: Arc<Shared>,
    shutdown: ShutdownSettings,
    _ended: DropGuard,
}

impl Server {
    /// Accepting, upkeep and the admin port run on the current runtime; deciding runs on threads of its own.
    pub async fn start(
        engine: Arc<Engine>,
        settings: ServerSettings,
        metrics: Arc<Metrics>,
        traces: Option<Arc<Traces>>,
    ) -> Result<Self> {
        check(&settings)?;
        let (health, ended) = (
            Health::new(engine.clone(), settings.health),
            CancellationToken::new(),
        );
        let guard = ended.clone().drop_guard();
        health.report().await;
        let shared = Arc::new(Shared {
            connections: settings.connections,
            grpc_routes: grpc::routes(health.reporter.clone())?,
            health,
            metrics,
            tls: Tls::new(&settings.grpc.tls).context("grpc.tls")?,
            closing: ended.child_token(),
            open_connections: tokio_util::task::TaskTracker::new(),
        });
        let decider = || Decider {
            limiter: engine.limiter(),
            response: settings.response.clone(),
            traces: traces.clone(),
        };
        // A Redis on this machine needs a core too, and a thread that competes with it only makes batches smaller.
        let spare_cores =
            std::thread::available_parallelism()?.get() - usize::from(engine.has_local_redis());
        let threads = if settings.threads > 0 {
            settings.threads
        } else {
            spare_cores.max(1)
        };
        let workers: Vec<_> = (0..threads)
            .map(|_| Worker::spawn(shared.clone(), ended.clone(), decider))
            .collect::<Result<_>>()?;
        let aside = [Worker::here(shared.clone(), decider())];

        let bind = async |name, address: &Address| {
            Listener::bind(address)
                .await
                .with_context(|| format!("cannot listen for {name} on {address}"))
        };
        let listen = |listener: Option<Listener>,
                      workers: &[Arc<Worker>],
                      protocol: Protocol<Arc<Worker>>| {
            let Some(listener) = listener else {
                return Ok(Address::Off);
            };
            let workers = workers
                .iter()
                .map(|worker| (worker.clone(), protocol.clone().served_by(worker)));
            let address = listener.address();
            tokio::spawn(workers::accept(listener, workers.collect(), shared.clone()));
            address
        };
        let admin = bind("the admin port", &settings.admin.address).await?;
        let admin_routes = admin::routes(
            &settings.admin,
            admin.as_ref().is_none_or(Listener::is_local),
        )?;
        let metrics_routes = http::metrics_routes(&settings.http.metrics_path);
        let addresses = Addresses {
            admin: listen(admin, &aside, Protocol::Http(admin_routes))?,
            metrics: listen(
                bind("metrics", &settings.http.metrics_address).await?,
                &aside,
                Protocol::Http(metrics_routes),
            )?,
            debug: listen(
                bind("debugging", &settings.http.debug_address).await?,
                &aside,
                Protocol::Http(http::debug_routes()),
            )?,
            grpc: listen(
                bind("gRPC", &settings.grpc.address).await?,
                &workers,
                Protocol::Grpc,
            )?,
            http: listen(
                bind("HTTP", &settings.http.address).await?,
                &workers,
                Protocol::DecidingHttp(http::main_routes()),
            )?,
        };
        tokio::spawn(ended.run_until_cancelled_owned(upkeep(engine, shared.clone())));
        Ok(Self {
            addresses,
            shared,
            shutdown: settings.shutdown,
            _ended: guard,
        })
    }

    /// Fails `/ready`, and keeps serving while proxies learn of it.
    pub async fn withdraw(&self) {
        self.shared.health.start_stopping().await;
        tokio::time::sleep(self.shutdown.delay).await;
    }

    /// Closes the listeners, and lets calls in flight finish for a bounded time.
    pub async fn drain(self) {
        self.shared.health.start_stopping().await;
        self.shared.closing.cancel();
        self.shared.open_connections.close();
        if tokio::time::timeout(self.shutdown.timeout, self.shared.open_connections.wait())
            .await
            .is_err()
        {
            tracing::warn!(
                connections = self.shared.open_connections.len(),
                "closing connections that did not finish"
            );
        }
    }
}

fn check(settings: &ServerSettings) -> Result<()> {
    if let Some(name) = settings.response.invalid_header_name() {
        bail!(
            "response: {} is not a valid header name",
            crate::text::quoted(name)
        );
    }
    let ConnectionSettings {
        max_age,
        read_timeout,
        idle_timeout,
        ..
    } = settings.connections;
    let usable = Duration::from_millis(1)..=Duration::from_hours(24 * 3650);
    ensure!(
        [max_age, read_timeout, idle_timeout]
            .iter()
            .all(|time| usable.contains(time)),
        "connections: times must be from 1ms to 10 years"
    );
    ensure!(
        settings.http.metrics_path.starts_with('/'),
        "http.metrics_path must start with /"
    );
    ensure!(settings.threads <= 1024, "threads must be at most 1024");
    Ok(())
}

async fn upkeep(engine: Arc<Engine>, shared: Arc<Shared>) {
    for round in 1u64.. {
        tokio::time::sleep(Engine::SWEEP_INTERVAL).await;
        shared.health.report().await;
        let (engine, shared) = (engine.clone(), shared.clone());
        let chores = tokio::task::spawn_blocking(move || {
            engine.sweep();
            if round % 4 == 0 {
                shared.metrics.upkeep(&engine);
                shared.tls.iter().for_each(Tls::reload);
            }
        });
        let _ = chores.await;
    }
}
