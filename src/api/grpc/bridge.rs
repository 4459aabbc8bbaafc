//! Carries h2's streams to and from the bodies that tonic works with.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use http_body::{Body, Frame};
use http_body_util::BodyExt;

type Piece = Result<Bytes, h2::Error>;

/// The next piece of a body, if that has arrived already.
pub(super) fn take_piece_at_hand(stream: &mut RecvStream) -> Option<Piece> {
    let mut not_waiting = Context::from_waker(Waker::noop());
    match stream.poll_data(&mut not_waiting) {
        Poll::Ready(piece) => piece,
        Poll::Pending => None,
    }
}

/// The body of a call, whose first piece may have been taken from its stream already.
pub(super) struct IncomingBody {
    stream: RecvStream,
    first_piece: Option<Piece>,
}

impl IncomingBody {
    pub(super) fn new(stream: RecvStream, first_piece: Option<Piece>) -> Self {
        Self {
            stream,
            first_piece,
        }
    }
}

impl Body for IncomingBody {
    type Data = Bytes;
    type Error = h2::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
        let next = match self.first_piece.take() {
            Some(first) => Some(first),
            None => ready!(self.stream.poll_data(context)),
        };
        let Some(piece) = next.transpose()? else {
            return Poll::Ready(None);
        };
        // This lets the client send as much again.
        self.stream.flow_control().release_capacity(piece.len())?;
        Poll::Ready(Some(Ok(Frame::data(piece))))
    }
}

/// Sends a response to its end. `None` means that the client left first.
pub(super) async fn send_response(
    mut respond: SendResponse<Bytes>,
    response: http::Response<tonic::body::Body>,
) -> Option<()> {
    let (head, mut body) = response.into_parts();
    let has_no_body = body.is_end_stream();
    let head = http::Response::from_parts(head, ());
    let mut stream = respond.send_response(head, has_no_body).ok()?;
    if has_no_body {
        return Some(());
    }
    loop {
        let frame = tokio::select! {
            biased;
            frame = body.frame() => frame,
            _ = poll_fn(|context| stream.poll_reset(context)) => return None,
        };
        let Some(frame) = frame else {
            return stream.send_data(Bytes::new(), true).ok();
        };
        match frame.ok()?.into_data() {
            Ok(data) => send_when_wanted(&mut stream, data).await?,
            Err(trailers) => return stream.send_trailers(trailers.into_trailers().ok()?).ok(),
        }
    }
}

/// Waits for a client that does not read, instead of queueing for it without end.
async fn send_when_wanted(stream: &mut SendStream<Bytes>, data: Bytes) -> Option<()> {
    stream.reserve_capacity(1);
    while stream.capacity() == 0 {
        poll_fn(|context| stream.poll_capacity(context))
            .await?
            .ok()?;
    }
    stream.send_data(data, false).ok()
}
