//! Looks at HTTP/2's frames on their way to and from h2, for what h2 does not offer.
//!
//! On the way in, `authority` makes every `:authority` one that h2 accepts, and `cancellations`
//! hears of every reset. On the way out, each call that h2 refuses is counted, since the server
//! would otherwise never hear of it.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, BytesMut};
use h2::Reason;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::io::poll_read_buf;

use super::authority;
use super::cancellations::Cancellations;
use crate::net::Loss;

/// A client sends these before its first frame.
const PREFACE_BYTES: usize = 24;
const HEAD_BYTES: usize = 9;
/// h2 ends a connection at a larger frame.
const MAX_PAYLOAD_BYTES: usize = 16 << 10;
const READ_BYTES: usize = 8 << 10;

const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;

const PADDED: u8 = 0x08;
const PRIORITY: u8 = 0x20;

/// The start of a frame.
struct Head {
    length: usize,
    kind: u8,
    flags: u8,
    stream: u32,
}

impl Head {
    fn read(bytes: &[u8]) -> Option<Self> {
        let [high, middle, low, kind, flags, stream @ ..] = *bytes.first_chunk::<HEAD_BYTES>()?;
        Some(Self {
            length: u32::from_be_bytes([0, high, middle, low]) as usize,
            kind,
            flags,
            stream: u32::from_be_bytes(stream),
        })
    }

    /// Where the header fields of a HEADERS frame begin.
    fn fields_start(&self) -> usize {
        let pad_length = if self.flags & PADDED == 0 { 0 } else { 1 };
        let priority = if self.flags & PRIORITY == 0 { 0 } else { 5 };
        HEAD_BYTES + pad_length + priority
    }
}

/// A client's connection, as h2 gets to see it.
pub(super) struct Inspected<S> {
    stream: S,
    incoming: Incoming,
    outgoing: Outgoing,
}

impl<S> Inspected<S> {
    pub(super) fn new(stream: S, cancellations: Arc<Cancellations>) -> Self {
        Self {
            stream,
            incoming: Incoming {
                bytes: BytesMut::new(),
                cleared: PREFACE_BYTES,
                cancellations,
            },
            outgoing: Outgoing::default(),
        }
    }
}

/// What has been read from the client, and not yet by h2.
struct Incoming {
    bytes: BytesMut,
    /// So many bytes need no further look. That may be more than have arrived.
    cleared: usize,
    cancellations: Arc<Cancellations>,
}

impl Incoming {
    /// Clears every frame but a HEADERS that is not yet whole.
    fn clear_frames(&mut self) {
        while let Some(head) = self.bytes.get(self.cleared..).and_then(Head::read) {
            let start = self.cleared;
            let end = start + HEAD_BYTES + head.length;
            if head.kind == RST_STREAM {
                self.cancellations.note_reset(head.stream);
            }
            if head.kind != HEADERS || head.length > MAX_PAYLOAD_BYTES {
                self.cleared = end;
            } else if end <= self.bytes.len() {
                self.cleared = self.mend_headers(&head, start, end);
            } else {
                return;
            }
        }
    }

    /// Returns where the frame ends afterwards.
    fn mend_headers(&mut self, head: &Head, start: usize, end: usize) -> usize {
        let fields_start = (start + head.fields_start()).min(end);
        let Some(edit) = authority::edit(&self.bytes[fields_start..end]) else {
            return end;
        };
        let rest = self.bytes.split_off(fields_start + edit.replaced.end);
        self.bytes.truncate(fields_start + edit.replaced.start);
        self.bytes.extend_from_slice(&edit.replacement);
        self.bytes.extend_from_slice(&rest);

        let length = head.length - edit.replaced.len() + edit.replacement.len();
        (&mut self.bytes[start..]).put_uint(length as u64, 3);
        start + HEAD_BYTES + length
    }

    fn ready_for_h2(&self) -> usize {
        self.cleared.min(self.bytes.len())
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Inspected<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self {
            stream, incoming, ..
        } = self.get_mut();
        while incoming.ready_for_h2() == 0 {
            incoming.bytes.reserve(READ_BYTES);
            if ready!(poll_read_buf(
                Pin::new(&mut *stream),
                context,
                &mut incoming.bytes
            ))? == 0
            {
                return Poll::Ready(Ok(()));
            }
            incoming.clear_frames();
        }
        let length = incoming.ready_for_h2().min(buffer.remaining());
        buffer.put_slice(&incoming.bytes[..length]);
        incoming.bytes.advance(length);
        incoming.cleared -= length;
        Poll::Ready(Ok(()))
    }
}

/// Follows the frames that h2 writes, in whatever pieces they come.
#[derive(Default)]
struct Outgoing {
    /// How much is left of a frame that needs no further look.
    to_skip: usize,
    /// The start of a frame, if too little of it has been written to tell.
    unfinished: Vec<u8>,
}

impl Outgoing {
    fn follow(&mut self, written: &[u8]) {
        if !self.unfinished.is_empty() {
            let mut joined = std::mem::take(&mut self.unfinished);
            joined.extend_from_slice(written);
            return self.follow(&joined);
        }
        let mut next_frame = std::mem::take(&mut self.to_skip);
        while let Some(frame) = written.get(next_frame..) {
            let Some(length) = look_at(frame) else {
                self.unfinished = frame.to_vec();
                return;
            };
            next_frame += length;
        }
        self.to_skip = next_frame - written.len();
    }
}

/// Notes the frame if it is a reset, and returns its whole length. `None` if too little is there.
fn look_at(frame: &[u8]) -> Option<usize> {
    let head = Head::read(frame)?;
    if head.kind == RST_STREAM {
        let reason = (&frame[HEAD_BYTES..]).try_get_u32().ok()?;
        note_reset(reason.into());
    }
    Some(HEAD_BYTES + head.length)
}

fn note_reset(reason: Reason) {
    // These end a stream that has had its answer, or that its client has left.
    let is_harmless = [Reason::NO_ERROR, Reason::CANCEL, Reason::STREAM_CLOSED].contains(&reason);
    if !is_harmless {
        Loss::RefusedCall.note(format_args!("{reason:?}"));
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Inspected<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.stream).poll_write_vectored(context, slices))?;
        let mut left = written;
        for slice in slices {
            let length = left.min(slice.len());
            self.outgoing.follow(&slice[..length]);
            left -= length;
        }
        Poll::Ready(Ok(written))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
