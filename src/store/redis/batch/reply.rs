//! Unpacks what the script returns.

use bytes::Buf;
use redis::Value;

use crate::algorithm::Snapshot;
use crate::model::clock::Micros;
use crate::store::{DecidedBy, Reading, Readings};

pub(crate) struct BatchReply<'a> {
    pub now: Micros,
    snapshots: &'a [u8],
    exceptions: &'a [u8],
    next_charge: usize,
}

impl<'a> BatchReply<'a> {
    /// `None` unless the reply has a snapshot for each charge.
    pub(crate) fn new(reply: &'a Value, charges: usize) -> Option<Self> {
        let Value::BulkString(bytes) = reply else {
            return None;
        };
        let (mut time, rest) = bytes.split_at_checked(size_of::<f64>())?;
        let (snapshots, exceptions) = rest.split_at_checked(charges * size_of::<Snapshot>())?;
        Some(Self {
            now: get_number(&mut time),
            snapshots,
            exceptions,
            next_charge: 0,
        })
    }

    /// The readings of the next request, which has so many charges.
    pub(crate) fn take(&mut self, charges: usize) -> Readings {
        (0..charges).map(|_| self.next_reading()).collect()
    }

    fn next_reading(&mut self) -> Reading {
        let snapshot = Snapshot(std::array::from_fn(|_| get_number(&mut self.snapshots)));
        let mut reading = Reading {
            fits: true,
            spent: true,
            snapshot: Some(snapshot),
            now: self.now,
            decided_by: DecidedBy::Store,
        };
        if let [low, high, fits, rest @ ..] = self.exceptions
            && usize::from(u16::from_le_bytes([*low, *high])) == self.next_charge
        {
            reading.fits = *fits == 1;
            reading.spent = false;
            self.exceptions = rest;
        }
        self.next_charge += 1;
        reading
    }
}

#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "the script returns whole numbers"
)]
fn get_number(bytes: &mut &[u8]) -> u64 {
    bytes.get_f64_le() as u64
}
