//! Sorts any number of records: in runs that go to a file, which are then merged.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BinaryHeap, VecDeque};
use std::fs::File;
use std::io::{Result, Write};
use std::os::unix::fs::FileExt;

use bytes::{Buf, BufMut, Bytes};

use super::record::{Place, Record};
use super::reorder::Unsorted;

/// A run ends at so many bytes of memory. While they are merged, each run needs one block.
const RUN_BYTES: usize = 32 << 20;
const BLOCK_BYTES: usize = 32 << 10;
const BATCH_RECORDS: usize = 4_096;

pub(super) struct Spool {
    run_bytes: usize,
    held: Unsorted,
    held_bytes: usize,
    /// It has no name, so it is gone when the process ends. It is made when it is first needed.
    file: Option<File>,
    written: u64,
    runs: Vec<Run>,
}

#[derive(Default)]
struct Run {
    /// Where each of its blocks starts in the file, and its length.
    blocks: VecDeque<(u64, usize)>,
    records: VecDeque<Record>,
}

impl Spool {
    pub(super) fn new() -> Self {
        Self {
            run_bytes: RUN_BYTES,
            held: Unsorted::default(),
            held_bytes: 0,
            file: None,
            written: 0,
            runs: Vec::new(),
        }
    }

    pub(super) fn push(&mut self, record: Record) -> Result<()> {
        self.held_bytes += size_of::<Record>() + record.packed.len();
        self.held.push(record);
        if self.held_bytes < self.run_bytes {
            return Ok(());
        }
        self.held_bytes = 0;
        self.write_run()
    }

    fn write_run(&mut self) -> Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        self.held.sort();
        let mut run = Run::default();
        let mut block = Vec::new();
        let mut records = self.held.records.drain(..).peekable();
        while let Some(record) = records.next() {
            put(&record, &mut block);
            if block.len() >= BLOCK_BYTES || records.peek().is_none() {
                file.write_all(&block)?;
                run.blocks.push_back((self.written, block.len()));
                self.written += block.len() as u64;
                block.clear();
            }
        }
        self.runs.push(run);
        Ok(())
    }

    /// Gives all records to `take` in order, a batch at a time.
    pub(super) fn merge(mut self, mut take: impl FnMut(Vec<Record>)) -> Result<()> {
        self.held.sort();
        self.runs.push(Run {
            blocks: VecDeque::new(),
            records: self.held.records.into(),
        });
        let mut firsts = BinaryHeap::new();
        for (index, run) in self.runs.iter_mut().enumerate() {
            firsts.extend(
                run.first(self.file.as_ref())?
                    .map(|first| Reverse((first.order(), index))),
            );
        }
        let mut batch = Vec::new();
        while let Some(mut earliest) = firsts.peek_mut() {
            let Reverse((_, index)) = *earliest;
            let run = &mut self.runs[index];
            batch.extend(run.records.pop_front());
            match run.first(self.file.as_ref())? {
                Some(next) => *earliest = Reverse((next.order(), index)),
                None => drop(PeekMut::pop(earliest)),
            }
            if batch.len() == BATCH_RECORDS {
                take(std::mem::replace(
                    &mut batch,
                    Vec::with_capacity(BATCH_RECORDS),
                ));
            }
        }
        take(batch);
        Ok(())
    }
}

impl Run {
    fn first(&mut self, file: Option<&File>) -> Result<Option<&Record>> {
        if self.records.is_empty()
            && let Some((file, (start, length))) = file.zip(self.blocks.pop_front())
        {
            let mut block = vec![0; length];
            file.read_exact_at(&mut block, start)?;
            let mut block = Bytes::from(block);
            while block.has_remaining() {
                self.records.push_back(get(&mut block));
            }
        }
        Ok(self.records.front())
    }
}

fn put(record: &Record, block: &mut Vec<u8>) {
    block.put_u64_le(record.at);
    block.put_u64_le(record.turn.0);
    block.put_u64_le(record.place.0);
    block.put_u32_le(record.packed.len().try_into().unwrap_or(u32::MAX));
    block.put_slice(&record.packed);
}

fn get(block: &mut Bytes) -> Record {
    let [at, turn, place] = [(); 3].map(|()| block.get_u64_le());
    let length = block.get_u32_le();
    Record {
        at,
        turn: Place(turn),
        place: Place(place),
        packed: block.split_to(length as usize),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_on_disk_are_merged_into_the_order_of_one_sort() {
        let mut rng = fastrand::Rng::with_seed(1);
        // The times rise on the whole, so that lines of one time keep their order.
        let lines: Vec<_> = (0..20_000)
            .map(|line| (line % 1_000 / 3 + rng.u64(..2), line))
            .collect();
        let mut spool = Spool {
            run_bytes: 200_000,
            ..Spool::new()
        };
        for (at, line) in lines.iter().copied() {
            let (turn, place, packed) = (Place(line), Place(line), line.to_string().into());
            spool
                .push(Record {
                    at,
                    turn,
                    place,
                    packed,
                })
                .unwrap();
        }
        assert!(spool.runs.len() > 4);

        let mut merged = Vec::new();
        spool.merge(|batch| merged.extend(batch)).unwrap();
        let mut sorted = lines;
        sorted.sort();
        assert!(
            merged
                .iter()
                .map(|record| (record.at, record.place.0))
                .eq(sorted)
        );
        assert!(
            merged
                .iter()
                .all(|record| record.packed == record.place.0.to_string())
        );
    }
}
