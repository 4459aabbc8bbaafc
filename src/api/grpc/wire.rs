//! The little of gRPC's wire format that the shortcut needs.

use std::time::Duration;

use bytes::{BufMut, Bytes};
use h2::server::SendResponse;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};
use prost::Message;
use tonic::Status;

use super::proto::RateLimitResponse;
use crate::api::decider::CallError;
use crate::api::response::Response;
use crate::net::Loss;

pub const SHOULD_RATE_LIMIT_PATH: &str =
    "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";

/// Before each message stand a flag for compression, and the message's length.
pub(super) const PREFIX_BYTES: usize = 5;

static GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");
static GRPC_TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");
static GRPC_ENCODING: HeaderName = HeaderName::from_static("grpc-encoding");

/// Encodes a message with its prefix.
pub fn frame(message: &impl Message) -> Bytes {
    let length = message.encoded_len();
    let mut framed = Vec::with_capacity(PREFIX_BYTES + length);
    framed.put_u8(0);
    framed.put_u32(u32::try_from(length).unwrap_or(u32::MAX));
    message.encode_raw(&mut framed);
    framed.into()
}

/// Returns the message, if the body is exactly one that is not compressed.
pub(super) fn unframe(body: &Bytes) -> Option<Bytes> {
    let ([compressed, length @ ..], message) = body.split_first_chunk::<PREFIX_BYTES>()?;
    let is_whole = u32::from_be_bytes(*length) as usize == message.len();
    (*compressed == 0 && is_whole).then(|| body.slice(PREFIX_BYTES..))
}

/// A call has so few headers that comparing their names is quicker than hashing one.
fn find<'a>(headers: &'a HeaderMap, wanted: &HeaderName) -> Option<&'a HeaderValue> {
    let found = headers.iter().find(|(name, _)| *name == wanted);
    found.map(|(_, value)| value)
}

pub(super) fn names_an_encoding(headers: &HeaderMap) -> bool {
    find(headers, &GRPC_ENCODING).is_some()
}

/// How long the client will wait. A header that cannot be read counts as none.
pub(super) fn timeout_of(headers: &HeaderMap) -> Option<Duration> {
    let (unit, digits) = find(headers, &GRPC_TIMEOUT)?.as_bytes().split_last()?;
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

/// False if the client has gone.
pub(super) fn send(respond: SendResponse<Bytes>, result: Result<Response, CallError>) -> bool {
    // A call that has no verdict is counted already.
    let has_verdict = result.is_ok();
    let was_sent = write(respond, result).is_ok();
    if !was_sent && has_verdict {
        note_that_client_left();
    }
    was_sent
}

pub(super) fn note_that_client_left() {
    Loss::ClientLeft.note("it cancelled the call, or reached its timeout");
}

/// An error means that the client has gone.
fn write(
    mut respond: SendResponse<Bytes>,
    result: Result<Response, CallError>,
) -> Result<(), h2::Error> {
    let response = match result {
        Ok(response) => RateLimitResponse::from(response),
        Err(error) => {
            respond.send_response(Status::from(error).into_http(), true)?;
            return Ok(());
        }
    };
    let mut head = http::Response::new(());
    head.headers_mut().insert(
        CONTENT_TYPE,
        const { HeaderValue::from_static("application/grpc") },
    );
    let mut trailers = HeaderMap::with_capacity(1);
    trailers.insert(&GRPC_STATUS, const { HeaderValue::from_static("0") });
    let mut stream = respond.send_response(head, false)?;
    stream.send_data(frame(&response), false)?;
    stream.send_trailers(trailers)
}
