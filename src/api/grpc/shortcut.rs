//! The common call: one small, uncompressed and valid message.
//!
//! It gets the same answer here as it would from tonic. Any other call is left to `general`,
//! which also waits for a body that did not come with its headers.

use std::future::poll_fn;
use std::sync::Arc;

use bytes::Bytes;
use h2::server::SendResponse;
use http::HeaderMap;
use prost::Message;

use super::client::Client;
use super::proto::RateLimitRequest;
use super::wire;
use crate::api::decider::Call;
use crate::limiter::Request;

/// What is kept of a larger message must count against the budget for bodies, as it does in tonic.
const MOST_BYTES: usize = 16 << 10;

/// Returns the request if the call is a common one.
pub(super) fn read(headers: &HeaderMap, body: &Bytes) -> Option<Request> {
    if wire::names_an_encoding(headers) || body.len() > MOST_BYTES {
        return None;
    }
    let message = wire::unframe(body)?;
    RateLimitRequest::decode(message).ok().map(Request::from)
}

pub(super) async fn answer(
    client: Arc<Client>,
    request: Request,
    mut call: Call,
    mut respond: SendResponse<Bytes>,
) {
    let client_left = poll_fn(|context| respond.poll_reset(context).map(drop));
    let mut result = client
        .decider
        .decide(&request, &mut call, client_left)
        .await;
    let places = result
        .as_mut()
        .map(|response| std::mem::take(&mut response.places))
        .unwrap_or_default();
    let stream = if places.is_empty() {
        0
    } else {
        respond.stream_id().as_u32()
    };
    let was_sent = wire::send(respond, result);
    client.cancellations.note_answer(stream, places, !was_sent);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_only_a_small_valid_message_that_names_no_encoding() {
        let call = |domain: &str| wire::frame(&RateLimitRequest::from(Request::new(domain, [])));
        let plain = HeaderMap::new();
        let encoded = HeaderMap::from_iter([(
            "grpc-encoding".parse().unwrap(),
            "identity".parse().unwrap(),
        )]);
        assert!(read(&plain, &call("shop")).is_some());
        assert!(read(&encoded, &call("shop")).is_none());
        assert!(read(&plain, &call("shop").slice(..6)).is_none());
        assert!(read(&plain, &call(&"x".repeat(MOST_BYTES))).is_none());
        assert!(read(&plain, &Bytes::from_static(b"\0\0\0\0\x01\xff")).is_none());
    }
}
