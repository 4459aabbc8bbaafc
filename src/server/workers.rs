//! The threads that serve connections. Each has a runtime and a limiter of its own, and a connection stays on one.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::address::{Listener, Socket};
use super::decider::Decider;
use super::health::Health;
use super::telemetry::Metrics;
use super::tls::Tls;
use super::{ConnectionSettings, grpc, http};
use crate::throttle::warn_throttled;

/// What all threads share.
pub(super) struct Shared {
    pub connections: ConnectionSettings,
    pub health: Health,
    pub metrics: Arc<Metrics>,
    pub grpc_routes: tonic::service::Routes,
    pub tls: Option<Tls>,
    /// Stops the listeners, and asks open connections to finish.
    pub closing: CancellationToken,
    pub open_connections: TaskTracker,
}

pub(super) struct Worker {
    pub decider: Decider,
    pub shared: Arc<Shared>,
    runtime: Handle,
}

impl Worker {
    /// Starts a thread that runs until `ended`. The decider is made there, so that its tasks run there.
    pub fn spawn(
        shared: Arc<Shared>,
        ended: CancellationToken,
        decider: impl FnOnce() -> Decider,
    ) -> Result<Arc<Self>> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let handle = runtime.handle().clone();
        std::thread::Builder::new()
            .name("decider".to_owned())
            .spawn(move || runtime.block_on(ended.cancelled()))?;
        let _entered = handle.enter();
        Ok(Arc::new(Self {
            decider: decider(),
            shared,
            runtime: handle.clone(),
        }))
    }

    /// A worker on the calling thread's runtime.
    pub fn here(shared: Arc<Shared>, decider: Decider) -> Arc<Self> {
        Arc::new(Self {
            decider,
            shared,
            runtime: Handle::current(),
        })
    }
}

#[derive(Clone)]
pub(super) enum Protocol<S = ()> {
    Grpc,
    Http(Router<S>),
    /// And `/json`.
    DecidingHttp(Router<S>),
}

impl Protocol<Arc<Worker>> {
    pub fn served_by(self, worker: &Arc<Worker>) -> Protocol {
        match self {
            Self::Grpc => Protocol::Grpc,
            Self::Http(routes) => Protocol::Http(routes.with_state(worker.clone())),
            Self::DecidingHttp(routes) => Protocol::DecidingHttp(routes.with_state(worker.clone())),
        }
    }
}

/// Hands each connection to the worker that has the fewest from this listener, until the server closes.
pub(super) async fn accept(
    listener: Listener,
    workers: Vec<(Arc<Worker>, Protocol)>,
    shared: Arc<Shared>,
) {
    let places = Arc::new(Semaphore::new(
        shared.connections.max.min(Semaphore::MAX_PERMITS),
    ));
    let loads: Arc<[AtomicUsize]> = workers.iter().map(|_| AtomicUsize::new(0)).collect();
    while let Some(accepted) = shared.closing.run_until_cancelled(listener.accept()).await {
        let socket = match accepted {
            Ok(socket) => socket,
            Err(error) => {
                warn_throttled!(%error, "cannot accept a connection");
                // Out of file descriptors, most likely; trying again at once would spin.
                tokio::time::sleep(Duration::from_millis(10)).await;
                continue;
            }
        };
        let Ok(place) = places.clone().try_acquire_owned() else {
            warn_throttled!(
                max = shared.connections.max,
                "refusing a connection, as too many are open"
            );
            continue;
        };
        let chosen = (0..workers.len())
            .min_by_key(|index| loads[*index].load(Ordering::Relaxed))
            .unwrap_or_default();
        loads[chosen].fetch_add(1, Ordering::Relaxed);
        let ((worker, protocol), loads) = (workers[chosen].clone(), loads.clone());
        let connection = async move {
            if let Err(error) = serve_socket(socket, protocol, &worker).await {
                tracing::debug!(%error, "a connection ended badly");
            }
            loads[chosen].fetch_sub(1, Ordering::Relaxed);
            drop(place);
        };
        shared
            .open_connections
            .spawn_on(connection, &workers[chosen].0.runtime);
    }
}

async fn serve_socket(socket: Socket, protocol: Protocol, worker: &Arc<Worker>) -> Result<()> {
    match socket {
        Socket::Tcp(stream) => {
            serve(tokio::net::TcpStream::from_std(stream)?, protocol, worker).await
        }
        Socket::Unix(stream) => {
            serve(tokio::net::UnixStream::from_std(stream)?, protocol, worker).await
        }
    }
}

async fn serve(
    io: impl AsyncRead + AsyncWrite + Unpin,
    protocol: Protocol,
    worker: &Arc<Worker>,
) -> Result<()> {
    match (protocol, &worker.shared.tls) {
        (Protocol::Http(router), _) => Box::pin(http::serve(io, router, false, worker)).await,
        (Protocol::DecidingHttp(router), _) => {
            Box::pin(http::serve(io, router, true, worker)).await
        }
        (Protocol::Grpc, None) => Box::pin(grpc::serve(io, worker)).await,
        (Protocol::Grpc, Some(tls)) => {
            let handshake = Box::pin(tokio::time::timeout(
                worker.shared.connections.read_timeout,
                tls.accept(io),
            ))
            .await?;
            let stream =
                handshake.inspect_err(|error| warn_throttled!(%error, "a TLS handshake failed"))?;
            Box::pin(grpc::serve(stream, worker)).await
        }
    }
}
