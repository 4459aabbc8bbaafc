//! The grants in Redis: a list that replicas append to, and that each reads as it grows.
//!
//! The list holds pieces of records, each followed by a mark that no other piece has. A replica
//! remembers the last mark that it read, and where. If that is no longer there, Redis has come back
//! empty or behind, or the list has been compacted. The replica then reads it all again, and appends
//! what it holds and did not find.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use prost::Message;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use crate::grants::{GrantTable, Record, Records};
use crate::limiter::Engine;
use crate::store::Unavailable;
use crate::store::redis::SharedKeys;

/// The digit is the format of grants.
const LOG: &str = "grants1";
/// The last replica that read another's change says here how far it has come.
const WITNESS: &str = "grants1:read";
const COMPACTING: &str = "grants1:compacting";

const PIECES_PER_READ: usize = 8;
const LARGE_READ_BYTES: usize = 10 << 20;
const WAIT_FOR_A_WITNESS: Duration = Duration::from_secs(1);
/// A batch that is still unfinished after so long has lost its writer.
const LONGEST_BATCH: Duration = Duration::from_secs(600);
/// The list is compacted when it is this much longer than twice what it says.
const SLACK_BYTES: usize = 1 << 20;

/// Follows each piece. The pieces of one batch take effect together, with the last.
#[derive(Message)]
struct Mark {
    #[prost(fixed64, tag = 1)]
    batch: u64,
    /// The piece's number from 1, and how many the batch has.
    #[prost(uint64, tag = 2)]
    number: u64,
    #[prost(uint64, tag = 3)]
    of: u64,
}

pub(super) struct GrantLog {
    keys: SharedKeys,
    engine: Arc<Engine>,
    /// The index of the last mark that was read, and that mark.
    position: Option<(usize, Vec<u8>)>,
    bytes_read: usize,
    unfinished: HashMap<u64, (Instant, Vec<Vec<u8>>)>,
    /// The batch that this replica is waiting to read back.
    awaited: Option<u64>,
    must_restore: bool,
    /// Something in the list could not be read, so this replica must not compact it.
    pub has_skipped: bool,
    name: [u8; 8],
}

impl GrantLog {
    pub(super) fn new(keys: SharedKeys, engine: Arc<Engine>) -> Self {
        Self {
            keys,
            engine,
            position: None,
            bytes_read: 0,
            unfinished: HashMap::default(),
            awaited: None,
            must_restore: false,
            has_skipped: false,
            name: fastrand::u64(..).to_le_bytes(),
        }
    }

    /// Makes this replica and Redis hold all that either held.
    pub(super) async fn follow(&mut self) -> Result<(), Unavailable> {
        if self.read_to_the_end().await? {
            let index = self.position.as_ref().map_or(0, |(index, _)| *index);
            let witness = [self.name, (index as u64).to_le_bytes()].concat();
            // Without it, a writer only waits longer.
            let _ = self.keys.put(WITNESS, &witness, WAIT_FOR_A_WITNESS).await;
        }
        while std::mem::take(&mut self.must_restore) {
            let restored = self.append_sections(GrantTable::records_in_doubt).await;
            self.must_restore |= restored.is_err();
            if let callers @ 1.. = restored? {
                tracing::warn!(
                    callers,
                    "Redis had lost grants, and has got them back from this replica"
                );
            }
        }
        Ok(())
    }

    /// Stores a batch, and puts it in force here. Then it gives another replica a moment to read it,
    /// so that it outlives this one and Redis together.
    pub(super) async fn store(&mut self, pieces: Vec<Vec<u8>>) -> Result<(), Unavailable> {
        self.append(pieces).await?;
        let written = self.position.as_ref().map_or(0, |(index, _)| *index as u64);
        let gives_up = Instant::now() + WAIT_FOR_A_WITNESS;
        while self.engine.storage.replicas() > 1 && Instant::now() < gives_up {
            let witness = self
                .keys
                .get(WITNESS)
                .await
                .ok()
                .flatten()
                .unwrap_or_default();
            if let ([name, index], []) = witness.as_chunks()
                && *name != self.name
                && u64::from_le_bytes(*index) >= written
            {
                break;
            }
            sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }

    async fn append(&mut self, pieces: Vec<Vec<u8>>) -> Result<(), Unavailable> {
        let batch = fastrand::u64(..);
        let of = pieces.len() as u64;
        self.awaited = (of > 0).then_some(batch);
        for (piece, number) in pieces.into_iter().zip(1..) {
            let mark = Mark { batch, number, of }.encode_to_vec();
            if let Err(error) = self.keys.append(LOG, &[&piece, &mark]).await {
                // If the earlier pieces have filled Redis, they would leave no room for counters.
                let of_this_batch = Mark {
                    batch,
                    ..Mark::default()
                }
                .encode_to_vec();
                let _ = self.keys.retract(LOG, &of_this_batch).await;
                return Err(error);
            }
        }
        self.read_to_the_end().await?;
        match self.awaited.take() {
            Some(_) => Err(Unavailable(
                "it lost the change while it was being stored".to_owned(),
            )),
            None => Ok(()),
        }
    }

    /// Returns whether there was anything new.
    async fn read_to_the_end(&mut self) -> Result<bool, Unavailable> {
        let mut has_read = false;
        let bytes_before = self.bytes_read;
        loop {
            let known = usize::from(self.position.is_some());
            let start = self.position.as_ref().map_or(0, |(index, _)| *index);
            let mut elements = self
                .keys
                .range(LOG, start, known + 2 * PIECES_PER_READ)
                .await?
                .into_iter();
            if self
                .position
                .as_ref()
                .is_some_and(|(_, mark)| elements.next().as_ref() != Some(mark))
            {
                self.start_over();
                continue;
            }
            if elements.len() < 2 {
                self.unfinished
                    .retain(|_, (began, _)| began.elapsed() < LONGEST_BATCH);
                if self.bytes_read > bytes_before + LARGE_READ_BYTES {
                    // Otherwise the allocator keeps what the growing table has left behind.
                    mimalloc::collect(true);
                }
                return Ok(has_read);
            }
            let mut index = start + known + 1;
            while let Some((piece, mark)) = elements.next().zip(elements.next()) {
                self.bytes_read += piece.len() + mark.len();
                self.take_in(piece, &mark).await;
                self.position = Some((index, mark));
                index += 2;
            }
            has_read = true;
        }
    }

    fn start_over(&mut self) {
        self.engine.grants.doubt_all();
        self.position = None;
        self.bytes_read = 0;
        self.unfinished.clear();
        self.must_restore = true;
        self.has_skipped = false;
    }

    async fn take_in(&mut self, piece: Vec<u8>, mark: &[u8]) {
        let Some(mark) = Mark::decode(mark).ok().filter(|mark| mark.of > 0) else {
            self.has_skipped = true;
            return;
        };
        let (_, pieces) = self
            .unfinished
            .entry(mark.batch)
            .or_insert_with(|| (Instant::now(), Vec::new()));
        pieces.push(piece);
        if mark.number < mark.of {
            return;
        }
        let (_, pieces) = self
            .unfinished
            .remove(&mark.batch)
            .unwrap_or((Instant::now(), Vec::new()));
        if pieces.len() as u64 != mark.of {
            return;
        }
        self.awaited.take_if(|awaited| *awaited == mark.batch);
        let is_large = pieces.iter().map(Vec::len).sum::<usize>() > 4096;
        let engine = self.engine.clone();
        let merge = move || {
            pieces
                .into_iter()
                .all(|piece| engine.grants.merge_piece(&piece))
        };
        // This thread also accepts connections.
        let is_read = if is_large {
            spawn_blocking(merge).await.unwrap_or(false)
        } else {
            merge()
        };
        self.has_skipped |= !is_read;
    }

    /// Appends the chosen records of each section, and returns how many those were.
    ///
    /// Other replicas may be at the same work. Each starts at another section and reads on between
    /// them, so little is written twice.
    async fn append_sections(
        &mut self,
        choose: fn(&GrantTable, usize) -> Vec<Record>,
    ) -> Result<usize, Unavailable> {
        let first = fastrand::usize(..GrantTable::SECTIONS);
        let mut appended = 0;
        for section in (first..GrantTable::SECTIONS).chain(0..first) {
            let records = choose(&self.engine.grants, section);
            if !records.is_empty() {
                appended += records.len();
                self.append(Records::pieces(records.into_iter()).collect())
                    .await?;
            }
        }
        Ok(appended)
    }

    /// If most of the list is outdated, appends all that holds, and drops what came before that.
    pub(super) async fn compact(&mut self) -> Result<(), Unavailable> {
        let is_long = self.bytes_read > 2 * self.engine.grants.stored_bytes() + SLACK_BYTES;
        let Some((index, mark)) = self
            .position
            .clone()
            .filter(|_| is_long && !self.has_skipped && self.unfinished.is_empty())
        else {
            return Ok(());
        };
        if self
            .keys
            .swap(COMPACTING, b"", &self.name, Duration::from_secs(60))
            .await?
        {
            self.append_sections(GrantTable::records).await?;
            self.keys.trim(LOG, index, &mark).await?;
        }
        Ok(())
    }
}
