//! One gRPC connection.
//!
//! `ShouldRateLimit` is served straight from h2's streams, which is faster than through a general stack and lets an
//! oversized call be answered OVER_LIMIT. Health and reflection are tonic's.

mod message;
mod other_services;
mod should_rate_limit;

use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
pub use message::frame;
pub(super) use other_services::routes;
pub use should_rate_limit::PATH;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, interval_at, sleep, timeout};

use super::workers::Worker;

const MAX_STREAMS: u32 = 10_000;
const STREAM_WINDOW: u32 = 1 << 20;
/// Envoy copies a client's `tracestate` into the call, and may be set to accept 8 MiB of headers.
const MAX_HEADER_BYTES: u32 = 16 << 20;
const CONNECTION_WINDOW: u32 = 16 << 20;

pub(super) async fn serve(
    io: impl AsyncRead + AsyncWrite + Unpin,
    worker: &Arc<Worker>,
) -> anyhow::Result<()> {
    let settings = &worker.shared.connections;
    let handshake = h2::server::Builder::new()
        .max_concurrent_streams(MAX_STREAMS)
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_header_list_size(MAX_HEADER_BYTES)
        // Envoy cancels every call that reaches its deadline, so a stall brings thousands of resets at once.
        .max_pending_accept_reset_streams(2 * MAX_STREAMS as usize)
        .max_local_error_reset_streams(None)
        .handshake::<_, Bytes>(io);
    let mut connection = timeout(settings.read_timeout, handshake).await??;

    // Jitter keeps connections that began together from ending together.
    let mut old = pin!(sleep(settings.max_age.mul_f64(0.9 + 0.2 * fastrand::f64())));
    let mut closing = pin!(worker.shared.closing.cancelled());
    let mut idle_check = interval_at(
        Instant::now() + settings.idle_timeout,
        settings.idle_timeout,
    );
    let (mut used, mut retiring) = (false, false);
    loop {
        tokio::select! {
            biased;
            accepted = connection.accept() => {
                let Some((request, respond)) = accepted.transpose()? else { return Ok(()) };
                used = true;
                if request.uri().path() == PATH {
                    should_rate_limit::start(request, respond, worker);
                } else {
                    tokio::spawn(other_services::serve(request, respond, worker.shared.grpc_routes.clone()));
                }
                continue;
            }
            () = &mut old => if retiring { return Ok(()) },
            () = &mut closing, if !retiring => {}
            _ = idle_check.tick(), if !retiring => if std::mem::take(&mut used) || connection.has_streams() { continue },
        }
        connection.graceful_shutdown();
        old.set(sleep(settings.grace));
        retiring = true;
    }
}
