//! One request of a log, in the few bytes that sorting it takes.

use bytes::{Bytes, BytesMut};
use prost::encoding::{decode_varint, encode_varint};

use crate::model::clock::Micros;

const BLOCK_BYTES: usize = 8 << 10;

/// A line of one of the logs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place(pub(super) u64);

impl Place {
    const LINE_BITS: u32 = 44;
    const LINES: u64 = (1 << Self::LINE_BITS) - 1;

    pub(super) fn new(file: usize, line: u64) -> Self {
        Self((file as u64) << Self::LINE_BITS | line)
    }

    pub(crate) fn file(self) -> usize {
        (self.0 >> Self::LINE_BITS) as usize
    }

    pub(crate) fn line(self) -> u64 {
        self.0 & Self::LINES
    }

    /// The place that it would have if its file were upside down.
    pub(super) fn mirrored(self) -> Self {
        Self(self.0 ^ Self::LINES)
    }
}

pub(crate) struct Record {
    pub at: Micros,
    /// Decides among records of the same time.
    pub(super) turn: Place,
    pub place: Place,
    /// Each field's value after its length. Copy one to keep it, since it shares a block.
    pub(super) packed: Bytes,
}

impl Record {
    pub(super) fn order(&self) -> (Micros, Place) {
        (self.at, self.turn)
    }

    /// There is one for each field, which is empty if the line has none.
    pub(super) fn values(&self) -> impl Iterator<Item = Bytes> {
        let mut rest = &self.packed[..];
        std::iter::from_fn(move || {
            let length = decode_varint(&mut rest).ok()?.try_into().ok()?;
            Some(self.packed.slice_ref(rest.split_off(..length)?))
        })
    }
}

/// Cuts records from blocks, because freeing each on another thread would be slow.
pub(super) struct Packer(BytesMut);

impl Packer {
    pub(super) fn new() -> Self {
        Self(BytesMut::with_capacity(BLOCK_BYTES))
    }

    /// Drops the values of a line that made no record.
    pub(super) fn begin(&mut self) {
        self.0.clear();
    }

    pub(super) fn push(&mut self, value: &[u8]) {
        encode_varint(value.len() as u64, &mut self.0);
        self.0.extend_from_slice(value);
    }

    pub(super) fn finish(&mut self, at: Micros, place: Place) -> Record {
        Record {
            at,
            turn: place,
            place,
            packed: self.0.split().freeze(),
        }
    }
}
