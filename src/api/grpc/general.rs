//! Any `ShouldRateLimit` call, through tonic.
//!
//! Two things are added to what tonic does. The body is bounded in time and in memory. And a call
//! that is too large is answered OVER_LIMIT, since Envoy would let an error through.

use std::future::poll_fn;
use std::pin::pin;

use std::time::Duration;

use bytes::Bytes;
use h2::server::SendResponse;
use http_body_util::{BodyExt, Full};
use tonic::service::Routes;
use tonic::{Code, Status};
use tower::ServiceExt;

use super::bridge::{self, IncomingBody};
use super::service::{BODIES, CallContext};
use super::shortcut;
use super::wire::{self, PREFIX_BYTES};
use crate::api::decider::MAX_REQUEST_BYTES;

use crate::net::Unread;

pub(super) async fn answer(
    routes: Routes,
    mut call: http::Request<IncomingBody>,
    mut respond: SendResponse<Bytes>,
    context: CallContext,
    read_timeout: Duration,
) {
    let client = context.client.clone();
    let decider = &client.decider;
    let most_bytes = PREFIX_BYTES + MAX_REQUEST_BYTES;
    let body = match BODIES.read(call.body_mut(), most_bytes, read_timeout).await {
        Ok(body) => body,
        // The client has reset the stream, or lost its connection.
        Err(Unread::Broken(_)) => return wire::note_that_client_left(),
        Err(slow @ Unread::TooSlow) => {
            wire::send(respond, Err(decider.invalid(slow.to_string())));
            return;
        }
        Err(Unread::Oversized) => {
            wire::send(respond, Ok(decider.refuse_oversized()));
            // Resetting the stream while the client is still sending could cost it the answer.
            let _ = tokio::time::timeout(read_timeout, discard(call.into_body())).await;
            return;
        }
    };

    // A client may send the headers of many calls first, and then their bodies.
    if let Some(request) = shortcut::read(call.headers(), &body) {
        let call = client
            .shedder
            .begin(decider, call.headers(), &request, context.arrived);
        return Box::pin(shortcut::answer(client, request, call, respond)).await;
    }

    let response = route(routes, call.map(|_| Full::new(body)), context, &mut respond).await;
    let status = Status::from_header_map(response.headers());
    match status.as_ref().map(Status::code) {
        // These are tonic's codes for a message that is too large, as sent and as unpacked.
        Some(Code::OutOfRange | Code::ResourceExhausted) => {
            wire::send(respond, Ok(decider.refuse_oversized()));
            return;
        }
        // With these, tonic turns away a call that the decider never sees, and so cannot count.
        Some(Code::Internal | Code::Unimplemented) => {
            decider.count_invalid(status.as_ref().map_or("", Status::message))
        }
        _ => {}
    }
    if bridge::send_response(respond, response).await.is_none() && status.is_none() {
        wire::note_that_client_left();
    }
}

/// Lets the decision run to its end even if the client leaves, and only tells it so.
async fn route(
    routes: Routes,
    mut call: http::Request<Full<Bytes>>,
    context: CallContext,
    respond: &mut SendResponse<Bytes>,
) -> http::Response<tonic::body::Body> {
    let client_left = context.client_left.clone();
    call.extensions_mut().insert(context);
    let mut response = pin!(routes.oneshot(call));
    tokio::select! {
        biased;
        Ok(response) = &mut response => return response,
        _ = poll_fn(|task| respond.poll_reset(task)) => client_left.cancel(),
    }
    let Ok(response) = response.await;
    response
}

async fn discard(mut body: IncomingBody) {
    while let Some(Ok(_)) = body.frame().await {}
}
