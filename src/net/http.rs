//! One HTTP/1.1 connection.

use std::convert::Infallible;
use std::pin::pin;

use anyhow::Result;
use axum::Router;
use axum::response::Response;
use futures_util::future::BoxFuture;
use http::{Request, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tower::ServiceExt;

use super::accept::{Connections, Handler};
use super::listener::Stream;

/// These hold all that a proxy passes on of a caller's request. A call that is cut off could be
/// taken for an outage, and its request let through.
const MAX_HEAD_BYTES: usize = 128 << 10;
const MAX_HEADERS: usize = 16_384;

/// Gives each request to `answer`, until the client leaves or the server closes.
pub(crate) async fn serve<F>(
    stream: Stream,
    connections: &Connections,
    answer: impl Fn(Request<Incoming>) -> F,
) -> Result<()>
where
    F: Future<Output = Result<Response, Infallible>>,
{
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        // hyper starts this timer when it is ready for a request, so it ends idle connections as
        // well as slow ones.
        .header_read_timeout(connections.settings.idle_timeout)
        .max_buf_size(MAX_HEAD_BYTES)
        .max_headers(MAX_HEADERS)
        .writev(false)
        .serve_connection(TokioIo::new(stream), service_fn(answer));
    let mut connection = pin!(connection);
    tokio::select! {
        biased;
        served = &mut connection => return Ok(served?),
        () = connections.closing.cancelled() => connection.as_mut().graceful_shutdown(),
    }
    Ok(connection.await?)
}

impl Handler for Router {
    fn serve<'a>(
        &'a self,
        stream: Stream,
        connections: &'a Connections,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(serve(stream, connections, |request| {
            self.clone().oneshot(request)
        }))
    }
}

/// Makes a long page on another thread, so that this one goes on deciding.
pub(crate) async fn in_background<T: Send + 'static>(
    render: impl FnOnce() -> T + Send + 'static,
) -> Result<T, StatusCode> {
    let page = tokio::task::spawn_blocking(render).await;
    page.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}
