//! Opens the ports, and starts the threads behind them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use tokio::runtime::Handle;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::health::Health;
use super::routes;
use super::settings::{ServiceSettings, ShutdownSettings};
use crate::admin;
use crate::api::grpc::GrpcApi;
use crate::api::{Decider, HttpApi};
use crate::fleet::Fleet;
use crate::limiter::{Engine, Limiter};
use crate::net::{Address, Connections, Listener, Tls, Worker, spawn_runtime};
use crate::telemetry::{Metrics, Traces};
use tokio::time::timeout;

/// A pod without a CPU limit sees all the cores of its node. Each thread has its own connections to
/// Redis, and this many can already keep several Redis servers busy.
const MOST_THREADS_BY_DEFAULT: usize = 8;
/// How long before the end of a drain the calls that are still on hold are refused.
const TIME_FOR_LAST_ANSWERS: Duration = Duration::from_millis(500);

/// Where the listeners are, with the ports that the system chose.
#[derive(Clone, Debug)]
pub(crate) struct Addresses {
    pub grpc: Address,
    pub http: Address,
    pub admin: Address,
    pub metrics: Address,
    pub debug: Address,
}

/// What the ports serve.
pub(super) struct Parts {
    pub fleet: Arc<Fleet>,
    pub metrics: Arc<Metrics>,
    pub traces: Option<Arc<Traces>>,
    pub debug_routes: Router,
}

/// Dropping it ends its threads without a drain.
pub(super) struct Server {
    pub addresses: Addresses,
    health: Arc<Health>,
    connections: Arc<Connections>,
    shutdown: ShutdownSettings,
    _ended: DropGuard,
}

impl Server {
    /// Accepting, upkeep and the admin port run on the current runtime. Deciding runs on threads of
    /// its own.
    pub(super) async fn start(settings: &ServiceSettings, parts: Parts) -> Result<Self> {
        settings.check()?;
        let Parts {
            fleet,
            metrics,
            traces,
            debug_routes,
        } = parts;
        let engine = fleet.engine().clone();
        let ended = CancellationToken::new();
        let end_on_drop = ended.clone().drop_guard();
        let tls = Tls::new(&settings.grpc.tls)
            .context("grpc.tls")?
            .map(Arc::new);
        let health = Arc::new(Health::new(engine.clone(), settings.health.clone()));
        health.report().await;
        let metrics_at = |path| routes::metrics(path, metrics.clone(), engine.clone());

        let mut grpc_workers = Vec::new();
        let mut http_workers = Vec::new();
        for _ in 0..thread_count(settings, &engine)? {
            let runtime = spawn_runtime("decider", ended.clone())?;
            // The limiter's connections to Redis run on the runtime that it is made in.
            let _entered = runtime.enter();
            let decider = Arc::new(Decider {
                limiter: Limiter::new(engine.clone()),
                response: settings.response.clone(),
                traces: traces.clone(),
            });
            let grpc = GrpcApi::new(decider.clone(), health.reporter.clone(), tls.clone())?;
            let other_routes = metrics_at("/metrics").merge(routes::health(&health));
            grpc_workers.push(Worker::new(runtime.clone(), grpc));
            http_workers.push(Worker::new(
                runtime.clone(),
                HttpApi {
                    decider,
                    trusted_hops: settings.http.trusted_hops,
                    other_routes,
                },
            ));
        }

        let connections = Arc::new(Connections {
            settings: settings.connections.clone(),
            closing: ended.child_token(),
            open: TaskTracker::new(),
        });
        let serve = |listener, workers| serve(&connections, listener, workers);
        let here = |routes: Router| vec![Worker::new(Handle::current(), routes)];
        let admin = bind("the admin port", &settings.admin.address).await?;
        let admin_is_local = admin.as_ref().is_none_or(Listener::is_local);

        let admin_routes = admin::routes(&settings.admin, admin_is_local, fleet)?;
        let only_metrics = bind("metrics", &settings.http.metrics_address).await?;
        let debug = bind("debugging", &settings.http.debug_address).await?;
        let grpc = bind("gRPC", &settings.grpc.address).await?;
        let http = bind("HTTP", &settings.http.address).await?;
        let addresses = Addresses {
            admin: serve(admin, here(admin_routes))?,
            metrics: serve(only_metrics, here(metrics_at(&settings.http.metrics_path)))?,
            debug: serve(debug, here(debug_routes))?,
            grpc: serve(grpc, grpc_workers)?,
            http: serve(http, http_workers)?,
        };

        let upkeep = upkeep(engine, health.clone(), metrics, tls);
        tokio::spawn(ended.run_until_cancelled_owned(upkeep));
        Ok(Self {
            addresses,
            health,
            connections,
            shutdown: settings.shutdown.clone(),
            _ended: end_on_drop,
        })
    }

    /// Fails `/ready`, and keeps serving while proxies learn of it.
    pub(crate) async fn withdraw(&self) {
        self.health.start_stopping().await;
        tokio::time::sleep(self.shutdown.delay).await;
    }

    /// Closes the listeners, and lets calls in flight finish for a bounded time.
    pub(super) async fn drain(&self, engine: &Engine) {
        self.health.start_stopping().await;
        self.connections.closing.cancel();
        let open = &self.connections.open;
        open.close();
        let for_last_answers = TIME_FOR_LAST_ANSWERS.min(self.shutdown.timeout / 2);
        let _ = timeout(self.shutdown.timeout - for_last_answers, open.wait()).await;
        engine.refuse_held_calls();
        if timeout(for_last_answers, open.wait()).await.is_err() {
            tracing::warn!(
                connections = open.len(),
                "closing connections that did not finish"
            );
        }
    }
}

fn thread_count(settings: &ServiceSettings, engine: &Engine) -> Result<usize> {
    if settings.threads > 0 {
        return Ok(settings.threads);
    }
    let cores = std::thread::available_parallelism()?.get();
    Ok(default_thread_count(
        cores,
        engine.storage.has_local_redis(),
    ))
}

/// A Redis on this machine needs a core too, and a thread that competes with it only makes batches
/// smaller.
fn default_thread_count(cores: usize, has_local_redis: bool) -> usize {
    let spare_cores = cores - usize::from(has_local_redis);
    spare_cores.clamp(1, MOST_THREADS_BY_DEFAULT)
}

/// `None` if the address is `off`.
async fn bind(purpose: &str, address: &Address) -> Result<Option<Listener>> {
    let listener = Listener::bind(address).await;
    listener.with_context(|| format!("cannot listen for {purpose} on {address}"))
}

/// Starts accepting, and returns where.
fn serve(
    connections: &Arc<Connections>,
    listener: Option<Listener>,
    workers: Vec<Arc<Worker>>,
) -> Result<Address> {
    let Some(listener) = listener else {
        return Ok(Address::Off);
    };
    let address = listener.address()?;
    tokio::spawn(connections.clone().accept(listener, workers));
    Ok(address)
}

/// The chores that no call should have to wait for.
async fn upkeep(
    engine: Arc<Engine>,
    health: Arc<Health>,
    metrics: Arc<Metrics>,
    tls: Option<Arc<Tls>>,
) {
    let chores = move |round: u64| {
        engine.sweep();
        let a_second_has_passed = round.is_multiple_of(4);
        if a_second_has_passed {
            metrics.upkeep();
            if metrics.is_pushed {
                engine.publish_metrics();
            }
            if let Some(tls) = &tls {
                tls.reload();
            }
        }
    };
    for round in 1.. {
        tokio::time::sleep(Engine::SWEEP_INTERVAL).await;
        health.report().await;
        let chores = chores.clone();
        let _ = tokio::task::spawn_blocking(move || chores(round)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_node_gets_no_more_than_eight_threads() {
        let machines = [(1, true), (2, true), (2, false), (96, false)];
        let threads = machines.map(|(cores, redis)| default_thread_count(cores, redis));
        assert_eq!(threads, [1, 1, 2, 8]);
    }
}
