//! One call of `ShouldRateLimit`. It runs to its end even if the caller has gone, so no cost is half recorded.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::FutureExt;
use h2::RecvStream;
use h2::server::SendResponse;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use prost::Message;
use tokio::time::timeout;
use tonic::Status;

use crate::server::MAX_REQUEST_BYTES;
use crate::server::telemetry::Span;
use crate::server::wire::proto::{RateLimitRequest, RateLimitResponse};
use crate::server::workers::Worker;

pub const PATH: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";

/// A flag for compression, then the message's length.
const PREFIX_BYTES: usize = 5;
static GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");
static GRPC_TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");

enum Unread {
    Oversized,
    Invalid(&'static str),
    Cancelled,
}

/// What a call's task needs of its headers.
struct Call {
    respond: SendResponse<Bytes>,
    timeout: Option<Duration>,
    span: Option<Box<Span>>,
    worker: Arc<Worker>,
}

pub(super) fn start(request: Request<RecvStream>, respond: SendResponse<Bytes>, worker: &Arc<Worker>) {
    let headers = request.headers();
    let call = Call {
        respond,
        timeout: caller_timeout(headers),
        span: worker.decider.start_span(headers),
        worker: worker.clone(),
    };
    let (mut body, mut gathered) = (request.into_body(), BytesMut::new());
    // Nearly always the message has come with its headers, and needs no timer. Spawning copies a future several
    // times, so this large one is boxed first.
    match read_message(&mut body, &mut gathered).now_or_never() {
        Some(Ok(message)) => tokio::spawn(Box::pin(call.answer(message))),
        unfinished => tokio::spawn(Box::pin(call.wait_for_message(body, gathered, unfinished))),
    };
}

impl Call {
    async fn answer(self, message: Bytes) {
        let decider = &self.worker.decider;
        let answer = match RateLimitRequest::decode(message) {
            Ok(request) => decider.decide(request, self.timeout, self.span).await,
            Err(error) => Err(decider.invalid(error.to_string())),
        };
        // An error means that the caller has gone.
        let _ = send(self.respond, answer);
    }

    async fn wait_for_message(
        self,
        mut body: RecvStream,
        mut gathered: BytesMut,
        so_far: Option<Result<Bytes, Unread>>,
    ) {
        let (decider, read_timeout) = (&self.worker.decider, self.worker.shared.connections.read_timeout);
        let message = match so_far {
            Some(message) => Ok(message),
            None => timeout(read_timeout, read_message(&mut body, &mut gathered)).await,
        };
        match message.unwrap_or(Err(Unread::Invalid("the message is too slow"))) {
            Ok(message) => self.answer(message).await,
            Err(Unread::Cancelled) => {}
            Err(Unread::Invalid(reason)) => drop(send(self.respond, Err(decider.invalid(reason.to_owned())))),
            Err(Unread::Oversized) => {
                let _ = send(self.respond, Ok(decider.refuse_oversized()));
                // Resetting the stream while the caller is still sending could cost it the answer.
                let _ = timeout(read_timeout, discard(body)).await;
            }
        }
    }
}

async fn read_message(body: &mut RecvStream, gathered: &mut BytesMut) -> Result<Bytes, Unread> {
    loop {
        let chunk =
            body.data().await.ok_or(Unread::Invalid("the message is cut short"))?.map_err(|_| Unread::Cancelled)?;
        if !gathered.is_empty() {
            gathered.put(chunk);
            if let Some(end) = message_end(gathered)? {
                return Ok(std::mem::take(gathered).freeze().slice(PREFIX_BYTES..end));
            }
        } else if let Some(end) = message_end(&chunk)? {
            return Ok(chunk.slice(PREFIX_BYTES..end));
        } else {
            gathered.put(chunk);
        }
    }
}

/// `None` until the message is whole.
fn message_end(received: &[u8]) -> Result<Option<usize>, Unread> {
    let Some(mut prefix) = received.get(..PREFIX_BYTES) else { return Ok(None) };
    match (prefix.get_u8(), prefix.get_u32() as usize) {
        (1.., _) => Err(Unread::Invalid("compressed messages are not supported")),
        (_, length) if length > MAX_REQUEST_BYTES => Err(Unread::Oversized),
        (_, length) => Ok((received.len() >= PREFIX_BYTES + length).then_some(PREFIX_BYTES + length)),
    }
}

async fn discard(mut body: RecvStream) -> Result<(), h2::Error> {
    loop {
        let used = body.flow_control().used_capacity();
        body.flow_control().release_capacity(used)?;
        if body.data().await.transpose()?.is_none() {
            return Ok(());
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

/// A message with gRPC's prefix.
pub fn frame(message: &impl Message) -> Bytes {
    let length = message.encoded_len();
    let mut framed = Vec::with_capacity(PREFIX_BYTES + length);
    framed.put_u8(0);
    framed.put_u32(u32::try_from(length).unwrap_or(u32::MAX));
    message.encode_raw(&mut framed);
    framed.into()
}

fn send(mut respond: SendResponse<Bytes>, answer: Result<RateLimitResponse, Status>) -> Result<(), h2::Error> {
    let response = match answer {
        Ok(response) => response,
        Err(status) => return respond.send_response(status.into_http(), true).map(drop),
    };
    let (mut head, mut trailers) = (Response::new(()), HeaderMap::with_capacity(1));
    head.headers_mut().insert(CONTENT_TYPE, const { HeaderValue::from_static("application/grpc") });
    trailers.insert(&GRPC_STATUS, const { HeaderValue::from_static("0") });
    let mut stream = respond.send_response(head, false)?;
    stream.send_data(frame(&response), false)?;
    stream.send_trailers(trailers)
}
