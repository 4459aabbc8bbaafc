//! Reads the body of a call whole, under bounds on its size, its time and all bodies together.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http_body::Body;
use http_body_util::BodyExt;

/// HTTP/2's flow control cannot be the bound on all bodies: halves of many large messages would
/// fill a connection's window, and none could finish.
const BUDGET_BYTES: usize = 128 << 20;
/// So much of each body is outside the budget, so that large bodies cannot crowd out usual ones.
const FREE_BYTES: usize = 4 << 10;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Unread {
    /// It is past its own bound, or there is no room for it among the others.
    #[error("the body is too large")]
    Oversized,
    #[error("the body is too slow")]
    TooSlow,
    #[error("cannot read the body: {0}")]
    Broken(String),
}

/// The bytes in the bodies that one port has buffered. Each port has its own, so that the clients
/// of one cannot cause refusals on another.
pub(crate) struct BodyBudget(AtomicUsize);

/// The bytes of one body. They count against their budget until this is dropped.
pub(crate) struct Buffered<'a> {
    budget: &'a BodyBudget,
    bytes: usize,
}

impl BodyBudget {
    pub(crate) const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    pub(crate) fn take(&self, bytes: usize) -> Result<Buffered<'_>, Unread> {
        let mut buffered = Buffered {
            budget: self,
            bytes: 0,
        };
        buffered.add(bytes)?;
        Ok(buffered)
    }

    pub(crate) async fn read<B>(
        &self,
        body: &mut B,
        most_bytes: usize,
        timeout: Duration,
    ) -> Result<Bytes, Unread>
    where
        B: Body<Data = Bytes, Error: ToString> + Unpin,
    {
        let read = async {
            let mut whole = Vec::new();
            let mut buffered = self.take(0)?;
            while let Some(frame) = body.frame().await {
                let frame = frame.map_err(|error| Unread::Broken(error.to_string()))?;
                let Some(piece) = frame.data_ref() else {
                    continue;
                };
                if whole.len() + piece.len() > most_bytes {
                    return Err(Unread::Oversized);
                }
                buffered.add(piece.len())?;
                // A piece is copied, since it would keep its connection's whole buffer alive.
                whole.extend_from_slice(piece);
            }
            Ok(Bytes::from(whole))
        };
        tokio::time::timeout(timeout, read)
            .await
            .unwrap_or(Err(Unread::TooSlow))
    }
}

impl Buffered<'_> {
    fn add(&mut self, bytes: usize) -> Result<(), Unread> {
        let counted_before = self.counted();
        self.bytes += bytes;
        let more = self.counted() - counted_before;
        if more > 0 && self.budget.0.fetch_add(more, Ordering::Relaxed) + more > BUDGET_BYTES {
            return Err(Unread::Oversized);
        }
        Ok(())
    }

    fn counted(&self) -> usize {
        self.bytes.saturating_sub(FREE_BYTES)
    }
}

impl Drop for Buffered<'_> {
    fn drop(&mut self) {
        if self.counted() > 0 {
            self.budget.0.fetch_sub(self.counted(), Ordering::Relaxed);
        }
    }
}
