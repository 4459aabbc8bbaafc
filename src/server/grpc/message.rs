//! gRPC's framing of a message.

use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use h2::RecvStream;
use prost::Message;

use crate::server::MAX_REQUEST_BYTES;

/// A flag for compression, then the message's length.
const PREFIX_BYTES: usize = 5;
/// For all messages that are arriving in pieces. Flow control cannot be the bound: halves of many large messages
/// would fill a connection's window, and none could finish.
const MOST_GATHERED_BYTES: usize = 256 << 20;
static GATHERED_BYTES: AtomicUsize = AtomicUsize::new(0);

/// A message with gRPC's prefix.
pub fn frame(message: &impl Message) -> Bytes {
    let length = message.encoded_len();
    let mut framed = Vec::with_capacity(PREFIX_BYTES + length);
    framed.put_u8(0);
    framed.put_u32(u32::try_from(length).unwrap_or(u32::MAX));
    message.encode_raw(&mut framed);
    framed.into()
}

pub(super) enum Unread {
    Oversized,
    Invalid(&'static str),
    Cancelled,
}

pub(super) struct Reader {
    body: RecvStream,
    gathered: Gathered,
}

impl Reader {
    pub fn new(body: RecvStream) -> Self {
        Self {
            body,
            gathered: Gathered(BytesMut::new()),
        }
    }

    /// It may be cancelled and called again.
    pub async fn read(&mut self) -> Result<Bytes, Unread> {
        loop {
            let chunk = self
                .body
                .data()
                .await
                .ok_or(Unread::Invalid("the message is cut short"))?;
            let chunk = chunk.map_err(|_| Unread::Cancelled)?;
            if self.gathered.0.is_empty()
                && let Some(end) = message_end(&chunk)?
            {
                return Ok(chunk.slice(PREFIX_BYTES..end));
            }
            self.body
                .flow_control()
                .release_capacity(chunk.len())
                .map_err(|_| Unread::Cancelled)?;
            self.gathered.add(&chunk)?;
            if let Some(end) = message_end(&self.gathered.0)? {
                return Ok(self.gathered.take().slice(PREFIX_BYTES..end));
            }
        }
    }

    /// Reads to the end, keeping nothing.
    pub async fn discard(mut self) -> Result<(), h2::Error> {
        self.gathered.take();
        loop {
            let used = self.body.flow_control().used_capacity();
            self.body.flow_control().release_capacity(used)?;
            if self.body.data().await.transpose()?.is_none() {
                return Ok(());
            }
        }
    }
}

/// Counts toward [`GATHERED_BYTES`] until it is taken or dropped.
struct Gathered(BytesMut);

impl Gathered {
    fn add(&mut self, chunk: &[u8]) -> Result<(), Unread> {
        self.0.put_slice(chunk);
        let in_all = GATHERED_BYTES.fetch_add(chunk.len(), Ordering::Relaxed);
        if in_all > MOST_GATHERED_BYTES {
            Err(Unread::Oversized)
        } else {
            Ok(())
        }
    }

    fn take(&mut self) -> Bytes {
        GATHERED_BYTES.fetch_sub(self.0.len(), Ordering::Relaxed);
        std::mem::take(&mut self.0).freeze()
    }
}

impl Drop for Gathered {
    fn drop(&mut self) {
        if !self.0.is_empty() {
            self.take();
        }
    }
}

/// `None` until the message is whole.
fn message_end(received: &[u8]) -> Result<Option<usize>, Unread> {
    let Some(mut prefix) = received.get(..PREFIX_BYTES) else {
        return Ok(None);
    };
    match (prefix.get_u8(), prefix.get_u32() as usize) {
        (1.., _) => Err(Unread::Invalid("compressed messages are not supported")),
        (_, length) if length > MAX_REQUEST_BYTES => Err(Unread::Oversized),
        (_, length) => {
            Ok((received.len() >= PREFIX_BYTES + length).then_some(PREFIX_BYTES + length))
        }
    }
}
