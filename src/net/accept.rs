//! Accepts connections, and gives each to one worker for its whole life.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Result;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::listener::{Listener, Socket, Stream};
use super::loss::Loss;
use super::settings::ConnectionSettings;

/// What the connections of all listeners share.
pub(crate) struct Connections {
    pub settings: ConnectionSettings,
    /// Stops the listeners, and asks open connections to finish.
    pub closing: CancellationToken,
    pub open: TaskTracker,
}

/// Speaks one protocol.
pub(crate) trait Handler: Send + Sync {
    /// Serves one connection until it ends.
    fn serve<'a>(
        &'a self,
        stream: Stream,
        connections: &'a Connections,
    ) -> BoxFuture<'a, Result<()>>;
}

/// One thread's part in serving one listener.
pub(crate) struct Worker {
    runtime: Handle,
    handler: Box<dyn Handler>,
    open_connections: AtomicUsize,
}

impl Worker {
    pub(crate) fn new(runtime: Handle, handler: impl Handler + 'static) -> Arc<Self> {
        Arc::new(Self {
            runtime,
            handler: Box::new(handler),
            open_connections: AtomicUsize::new(0),
        })
    }

    async fn serve(&self, socket: Socket, connections: &Connections) -> Result<()> {
        self.handler.serve(socket.into_stream()?, connections).await
    }
}

impl Connections {
    /// Hands each new connection to the worker that has the fewest, until the server closes.
    pub(crate) async fn accept(self: Arc<Self>, listener: Listener, workers: Vec<Arc<Worker>>) {
        let permits = Arc::new(Semaphore::new(
            self.settings.max.min(Semaphore::MAX_PERMITS),
        ));
        while let Some(accepted) = self.closing.run_until_cancelled(listener.accept()).await {
            let socket = match accepted {
                Ok(socket) => socket,
                Err(error) => {
                    Loss::TooManyConnections.note(error);
                    // Most likely no file descriptor is left, and trying again at once would spin.
                    tokio::time::sleep(Duration::from_millis(10)).await;
                    continue;
                }
            };
            let Ok(permit) = permits.clone().try_acquire_owned() else {
                Loss::TooManyConnections
                    .note(format_args!("connections.max is {}", self.settings.max));
                continue;
            };
            let load = |worker: &&Arc<Worker>| worker.open_connections.load(Ordering::Relaxed);
            let Some(chosen) = workers.iter().min_by_key(load) else {
                return;
            };
            chosen.open_connections.fetch_add(1, Ordering::Relaxed);

            let worker = chosen.clone();
            let connections = self.clone();
            let connection = async move {
                if let Err(error) = worker.serve(socket, &connections).await {
                    note_bad_end(&error);
                }
                worker.open_connections.fetch_sub(1, Ordering::Relaxed);
                drop(permit);
            };
            self.open.spawn_on(connection, &chosen.runtime);
        }
    }
}

/// A client that merely hangs up, as a TCP health check does, has lost nothing.
fn note_bad_end(error: &anyhow::Error) {
    let broke_http2 = |error: &h2::Error| {
        error
            .reason()
            .is_some_and(|reason| reason != h2::Reason::NO_ERROR)
    };
    let broke_protocol = error.downcast_ref().is_some_and(broke_http2)
        || error.downcast_ref().is_some_and(hyper::Error::is_parse);
    if broke_protocol {
        Loss::Protocol.note(error);
    } else {
        tracing::debug!(%error, "a connection ended badly");
    }
}
