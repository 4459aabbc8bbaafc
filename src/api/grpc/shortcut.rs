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
use crate::api::decider::{Call, Decider, MAX_REQUEST_BYTES};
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
    call: Call,
    mut respond: SendResponse<Bytes>,
) {
    let client_left = poll_fn(|context| respond.poll_reset(context).map(drop));
    let result = decider.decide(&request, call, client_left).await;
    let _ = wire::send(respond, result);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends a call over HTTP/2, and says whether the shortcut takes it.
    async fn takes(encoding: Option<&str>, pieces: &[Bytes]) -> bool {
        let (client, server) = tokio::io::duplex(1 << 16);
        let (mut sender, connection) = h2::client::handshake(client).await.unwrap();
        let mut head = http::Request::post("http://penstock/");
        if let Some(encoding) = encoding {
            head = head.header(&GRPC_ENCODING, encoding);
        }
        let (_response, mut stream) = sender.send_request(head.body(()).unwrap(), false).unwrap();
        for (index, piece) in pieces.iter().enumerate() {
            let is_last = index + 1 == pieces.len();
            stream.send_data(piece.clone(), is_last).unwrap();
        }
        tokio::spawn(connection);

        let mut server = h2::server::handshake(server).await.unwrap();
        let (call, _respond) = server.accept().await.unwrap().unwrap();
        let (head, body) = call.into_parts();
        read(&head.headers, &mut IncomingBody::new(body)).is_some()
    }

    #[tokio::test]
    async fn takes_only_a_whole_valid_message_that_names_no_encoding() {
        let message = wire::frame(&RateLimitRequest::from(Request::new("shop", [])));
        let whole = [message.clone()];
        assert!(takes(None, &whole).await);
        assert!(!takes(Some("identity"), &whole).await);
        assert!(!takes(None, &[message.slice(..6), message.slice(6..)]).await);
        assert!(!takes(None, &[Bytes::from_static(b"\0\0\0\0\x01\xff")]).await);
    }
}
