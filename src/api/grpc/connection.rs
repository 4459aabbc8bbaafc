//! One gRPC connection, from its handshake to its retirement.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use anyhow::{Result, bail};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use h2::RecvStream;
use h2::server::{Connection, SendResponse};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, interval_at, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic_health::server::HealthReporter;
use tower::ServiceExt;

use super::bridge::{self, IncomingBody};
use super::client::Client;
use super::service::CallContext;
use super::wire::SHOULD_RATE_LIMIT_PATH;
use super::{general, service, shortcut};
use crate::api::decider::Decider;

use super::frames::Inspected;
use crate::net::{BusyConnections, Connections, Handler, Intake, Loss, Rationed, Stream, Tls};
use tonic::{Code, Status};

const MAX_STREAMS: u32 = 10_000;
const STREAM_WINDOW: u32 = 1 << 20;
const CONNECTION_WINDOW: u32 = 16 << 20;
/// Envoy copies a caller's `tracestate` into the call, and may be set to accept 8 MiB of headers.
const MAX_HEADER_BYTES: u32 = 16 << 20;

const GRACE_EXTENSION: Duration = Duration::from_secs(1);

/// The gRPC port of one thread.
pub(crate) struct GrpcApi {
    decider: Arc<Decider>,
    routes: Routes,
    tls: Option<Arc<Tls>>,
    busy_connections: BusyConnections,
}

impl Handler for GrpcApi {
    fn serve<'a>(
        &'a self,
        stream: Stream,
        connections: &'a Connections,
    ) -> BoxFuture<'a, Result<()>> {
        let intake = Intake::new(self.busy_connections.clone());
        let stream = Rationed::new(stream, intake.clone());
        let client = Client::new(self.decider.clone(), intake.clone());
        let connection = async move {
            let Some(tls) = &self.tls else {
                return Box::pin(self.serve_calls(stream, &client, connections)).await;
            };
            let handshake = tls.accept(stream, connections.settings.read_timeout);
            let stream = Box::pin(handshake).await?;
            Box::pin(self.serve_calls(stream, &client, connections)).await
        };
        Box::pin(async move { intake.take_turns(connection).await })
    }
}

impl GrpcApi {
    pub(crate) fn new(
        decider: Arc<Decider>,
        health: HealthReporter,
        tls: Option<Arc<Tls>>,
    ) -> Result<Self> {
        Ok(Self {
            routes: service::routes(decider.clone(), health)?,
            decider,
            tls,
            busy_connections: BusyConnections::default(),
        })
    }

    /// A connection retires when it is old or idle, or when the server closes: it is told to send
    /// no more calls, and has a grace period to finish those that it has sent.
    async fn serve_calls(
        &self,
        io: impl AsyncRead + AsyncWrite + Unpin,
        client: &Arc<Client>,
        connections: &Connections,
    ) -> Result<()> {
        let settings = &connections.settings;
        let handshake = http2().handshake(Inspected::new(io, client.cancellations.clone()));
        let mut connection = timeout(settings.read_timeout, handshake).await??;

        // Jitter keeps connections that began together from ending together.
        let age = settings.max_age.mul_f64(0.9 + 0.2 * fastrand::f64());
        let mut old = pin!(sleep(age));
        let mut closing = pin!(connections.closing.cancelled());
        let mut idle_check = interval_at(
            Instant::now() + settings.idle_timeout,
            settings.idle_timeout,
        );
        let mut was_used = false;
        // This is ready only once the connection has ended. Calls stay inside it, since each move of
        // one is a large copy.
        let poll_calls =
            |connection: &mut Connection<_, Bytes>, was_used: &mut bool, context: &mut Context| {
                while let Some(accepted) = ready!(connection.poll_accept(context)) {
                    let (call, respond) = accepted?;
                    self.start_call(call, respond, client, settings.read_timeout);
                    *was_used = true;
                }
                Poll::Ready(Ok(()))
            };
        loop {
            tokio::select! {
                biased;
                ended = poll_fn(|context| poll_calls(&mut connection, &mut was_used, context)) => return ended,
                () = &mut old => break,
                () = &mut closing => break,
                _ = idle_check.tick() => {
                    if !was_used && !connection.has_streams() {
                        break;
                    }
                    was_used = false;
                }
            }
        }

        connection.graceful_shutdown();
        let last_calls = poll_fn(|context| poll_calls(&mut connection, &mut was_used, context));
        let grace = async {
            sleep(settings.grace).await;
            // To cut off a call that is on hold would let its request through before its turn.
            while client.shedder.intake.has_calls() {
                sleep(GRACE_EXTENSION).await;
            }
        };
        tokio::select! {
            biased;
            finished = last_calls => finished,
            () = grace => bail!("its calls did not finish in the grace period"),
        }
    }

    /// Each call is a task of its own, which runs to its end even if the client has gone.
    fn start_call(
        &self,
        mut call: http::Request<RecvStream>,
        respond: SendResponse<Bytes>,
        client: &Arc<Client>,
        read_timeout: Duration,
    ) {
        if call.uri().path() != SHOULD_RATE_LIMIT_PATH {
            let call = call.map(|body| IncomingBody::new(body, None));
            tokio::spawn(answer_other_method(self.routes.clone(), call, respond));
            return;
        }
        let client = client.clone();
        let arrived = client.shedder.intake.arrived();
        let first_piece = bridge::take_piece_at_hand(call.body_mut());
        if let Some(Ok(body)) = &first_piece
            && call.body().is_end_stream()
            && let Some(request) = shortcut::read(call.headers(), body)
        {
            let call = client
                .shedder
                .begin(&client.decider, call.headers(), &request, arrived);
            // Spawning copies a future several times, so this large one is boxed first.
            tokio::spawn(Box::pin(shortcut::answer(client, request, call, respond)));
        } else {
            let call = call.map(|body| IncomingBody::new(body, first_piece));
            let routes = self.routes.clone();
            let context = CallContext {
                arrived,
                client,
                stream: respond.stream_id().as_u32(),
                client_left: CancellationToken::new(),
            };
            let answer = general::answer(routes, call, respond, context, read_timeout);
            tokio::spawn(Box::pin(answer));
        }
    }
}

/// Answers for health and reflection.
async fn answer_other_method(
    routes: Routes,
    call: http::Request<IncomingBody>,
    respond: SendResponse<Bytes>,
) {
    let method = call.uri().clone();
    let Ok(response) = routes.oneshot(call).await;
    let status = Status::from_header_map(response.headers());
    let is_unknown = status.is_some_and(|status| status.code() == Code::Unimplemented);
    if is_unknown {
        Loss::UnknownMethod.note(method.path());
    }
    bridge::send_response(respond, response).await;
}

fn http2() -> h2::server::Builder {
    let mut builder = h2::server::Builder::new();
    builder
        .max_concurrent_streams(MAX_STREAMS)
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_header_list_size(MAX_HEADER_BYTES)
        // Envoy cancels every call that reaches its deadline, so a stall brings thousands of resets
        // at once.
        .max_pending_accept_reset_streams(2 * MAX_STREAMS as usize)
        .max_local_error_reset_streams(None);
    builder
}
