//! The common call: one whole, uncompressed and valid message that came with its headers.
//!
//! It gets the same answer here as it would from tonic. Any other call is left to `general`.

use std::future::poll_fn;
use std::sync::Arc;

use bytes::Bytes;
use h2::server::SendResponse;
use http::HeaderMap;
use prost::Message;

use super::bridge::IncomingBody;
use super::proto::RateLimitRequest;
use super::wire::{self, GRPC_ENCODING};
use crate::api::decider::{Caller, Decider, MAX_REQUEST_BYTES};
use crate::limiter::Request;

/// Returns the request if the call is a common one. It never waits.
pub(super) fn read(headers: &HeaderMap, body: &mut IncomingBody) -> Option<Request> {
    if headers.contains_key(&GRPC_ENCODING) {
        return None;
    }
    let message = wire::unframe(body.peek_whole()?)?;
    if message.len() > MAX_REQUEST_BYTES {
        return None;
    }
    RateLimitRequest::decode(message).ok().map(Request::from)
}

pub(super) async fn answer(
    decider: Arc<Decider>,
    request: Request,
    caller: Caller,
    mut respond: SendResponse<Bytes>,
) {
    let caller_left = poll_fn(|context| respond.poll_reset(context).map(drop));
    let result = decider.decide(&request, caller, caller_left).await;
    let _ = wire::send(respond, result);
}
