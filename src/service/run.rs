//! The life of the process, from its first policy to its exit.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;

use super::server::{Addresses, Parts, Server};
use super::settings::Settings;
use crate::feed::Feed;
use crate::fleet::Fleet;
use crate::limiter::{Engine, Meters};
use crate::model::clock::Clock;
use crate::net::Address;
use crate::policy::Policy;
use crate::store::Storage;
use crate::telemetry::{Metrics, Traces};

/// What the service is started with, beyond its settings.
pub(crate) struct Launch {
    /// The text of a policy that never changes, instead of the one that the settings name.
    pub fixed_policy: Option<&'static str>,
    pub metrics: Metrics,
    pub meters: Meters,
    /// Makes what `http.debug_address` serves.
    pub debug_routes: fn(Arc<Engine>) -> Router,
    /// It is called once the ports are open.
    pub announce: fn(&Addresses) -> Result<()>,
}

/// Returns after a signal has stopped the service.
pub(crate) async fn run(settings: Settings, launch: Launch) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hangup = signal(SignalKind::hangup())?;

    let traces = Traces::start_exporting(&settings.service.tracing)?;
    let (policy, feed) = match launch.fixed_policy {
        Some(text) => Feed::fixed(Policy::parse(text, &settings.defaults))?,
        None => Feed::open(&settings.service.policy, settings.defaults).await?,
    };
    let storage = Storage::open(&settings.store, Clock::default()).await?;
    let engine = Engine::new(
        policy,
        storage,
        settings.engine,
        launch.meters,
        Clock::default(),
    );
    let kept_up = engine.clone();
    tokio::spawn(async move { kept_up.storage.keep_up().await });
    tokio::spawn(
        engine
            .events
            .deliver(&settings.service.events, Clock::default())?,
    );
    let fleet = Fleet::join(engine.clone(), &settings.service.state).await?;
    let parts = Parts {
        fleet: fleet.clone(),
        metrics: Arc::new(launch.metrics),
        traces: traces.clone(),
        debug_routes: (launch.debug_routes)(engine.clone()),
    };
    let server = Server::start(&settings.service, parts).await?;
    log_listening(&server.addresses, &engine);
    (launch.announce)(&server.addresses)?;

    let name = replica_name(&server.addresses.grpc);
    let member = fleet.clone();
    tokio::spawn(async move { member.keep_up(&name).await });
    let reload_now = Arc::new(Notify::new());
    tokio::spawn(feed.run(engine.clone(), reload_now.clone()));
    tokio::spawn(async move {
        while hangup.recv().await.is_some() {
            reload_now.notify_one();
        }
    });

    let withdraw_on_sigterm = async {
        terminate.recv().await;
        tracing::info!("stopping");
        server.withdraw().await;
    };
    tokio::select! {
        () = withdraw_on_sigterm => {}
        // SIGINT comes from a person, who should not have to wait for proxies.
        _ = interrupt.recv() => {}
    }
    server.drain(&engine).await;
    let timeout = settings.service.shutdown.timeout;
    let last_words = async { tokio::join!(fleet.leave(), engine.events.flush()) };
    let (_, said) = tokio::join!(
        settle_before_exit(&engine.storage, timeout),
        tokio::time::timeout(timeout, last_words)
    );
    if said.is_err() {
        tracing::error!("stopping before all events are delivered and all state is saved");
    }
    if let Some(traces) = traces {
        tokio::task::spawn_blocking(move || traces.flush()).await?;
    }
    Ok(())
}

/// What was decided without Redis exists only in this process until Redis has recorded it.
async fn settle_before_exit(storage: &Storage, timeout: Duration) {
    if let counters @ 1.. = storage.unrecorded() {
        tracing::info!(counters, "recording in Redis what was decided without it");
    }
    let settled = tokio::time::timeout(timeout, storage.settle_all()).await;
    if settled.is_err() {
        let counters = storage.unrecorded();
        tracing::error!(
            counters,
            "stopping before Redis has confirmed all usage; the rest is lost"
        );
    }
}

/// The host's name, which in Kubernetes is the pod's, and the gRPC port.
fn replica_name(grpc: &Address) -> String {
    let system = rustix::system::uname();
    let host = system.nodename().to_string_lossy();
    match grpc {
        Address::Tcp { port, .. } => format!("{host}:{port}"),
        Address::Unix(_) | Address::Off => host.into_owned(),
    }
}

fn log_listening(addresses: &Addresses, engine: &Engine) {
    let unless_off = |address: &Address| (*address != Address::Off).then(|| address.to_string());
    tracing::info!(
        grpc = %addresses.grpc,
        http = %addresses.http,
        admin = %addresses.admin,
        metrics = unless_off(&addresses.metrics),
        debug = unless_off(&addresses.debug),
        store = engine.storage.describe(),
        "listening"
    );
}
