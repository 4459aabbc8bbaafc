//! One call of `ShouldRateLimit`. It runs to its end even if the caller has gone, so no cost is half recorded.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use h2::RecvStream;
use h2::server::SendResponse;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use prost::Message;
use tokio::time::timeout;
use tonic::Status;

use super::message::{Reader, Unread, frame};
use crate::server::telemetry::Span;
use crate::server::wire::proto::{RateLimitRequest, RateLimitResponse};
use crate::server::workers::Worker;

pub const PATH: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";

static GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");
static GRPC_TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");

/// What a call's task needs of its headers.
struct Call {
    respond: SendResponse<Bytes>,
    timeout: Option<Duration>,
    span: Option<Box<Span>>,
    worker: Arc<Worker>,
}

pub(super) fn start(
    request: Request<RecvStream>,
    respond: SendResponse<Bytes>,
    worker: &Arc<Worker>,
) {
    let headers = request.headers();
    let call = Call {
        respond,
        timeout: caller_timeout(headers),
        span: worker.decider.start_span(headers),
        worker: worker.clone(),
    };
    let mut reader = Reader::new(request.into_body());
    // Nearly always the message has come with its headers, and needs no timer. Spawning copies a future several
    // times, so this large one is boxed first.
    match reader.read().now_or_never() {
        Some(Ok(message)) => tokio::spawn(Box::pin(call.answer(message))),
        unfinished => tokio::spawn(Box::pin(call.wait_for_message(reader, unfinished))),
    };
}

impl Call {
    async fn answer(mut self, message: Bytes) {
        let decider = &self.worker.decider;
        let caller_left = poll_fn(|context| self.respond.poll_reset(context).map(drop));
        let answer = match RateLimitRequest::decode(message) {
            Ok(request) => {
                decider
                    .decide(request, self.timeout, self.span, caller_left)
                    .await
            }
            Err(error) => Err(decider.invalid(error.to_string())),
        };
        // An error means that the caller has gone.
        let _ = send(self.respond, answer);
    }

    async fn wait_for_message(self, mut reader: Reader, so_far: Option<Result<Bytes, Unread>>) {
        let (decider, read_timeout) = (
            &self.worker.decider,
            self.worker.shared.connections.read_timeout,
        );
        let message = match so_far {
            Some(message) => Ok(message),
            None => timeout(read_timeout, reader.read()).await,
        };
        match message.unwrap_or(Err(Unread::Invalid("the message is too slow"))) {
            Ok(message) => self.answer(message).await,
            Err(Unread::Cancelled) => {}
            Err(Unread::Invalid(reason)) => {
                drop(send(self.respond, Err(decider.invalid(reason.to_owned()))))
            }
            Err(Unread::Oversized) => {
                let _ = send(self.respond, Ok(decider.refuse_oversized()));
                // Resetting the stream while the caller is still sending could cost it the answer.
                let _ = timeout(read_timeout, reader.discard()).await;
            }
        }
    }
}

fn caller_timeout(headers: &HeaderMap) -> Option<Duration> {
    let (unit, digits) = headers.get(&GRPC_TIMEOUT)?.as_bytes().split_last()?;
    let amount = u64::from(str::from_utf8(digits).ok()?.parse::<u32>().ok()?);
    Some(match unit {
        b'H' => Duration::from_secs(3_600 * amount),
        b'M' => Duration::from_secs(60 * amount),
        b'S' => Duration::from_secs(amount),
        b'm' => Duration::from_millis(amount),
        b'u' => Duration::from_micros(amount),
        b'n' => Duration::from_nanos(amount),
        _ => return None,
    })
}

fn send(
    mut respond: SendResponse<Bytes>,
    answer: Result<RateLimitResponse, Status>,
) -> Result<(), h2::Error> {
    let response = match answer {
        Ok(response) => response,
        Err(status) => return respond.send_response(status.into_http(), true).map(drop),
    };
    let (mut head, mut trailers) = (Response::new(()), HeaderMap::with_capacity(1));
    head.headers_mut().insert(
        CONTENT_TYPE,
        const { HeaderValue::from_static("application/grpc") },
    );
    trailers.insert(&GRPC_STATUS, const { HeaderValue::from_static("0") });
    let mut stream = respond.send_response(head, false)?;
    stream.send_data(frame(&response), false)?;
    stream.send_trailers(trailers)
}
