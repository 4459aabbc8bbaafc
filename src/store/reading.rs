//! What a store answers: one reading for each charge.

use smallvec::SmallVec;

use crate::algorithm::Snapshot;
use crate::model::clock::Micros;

/// What became of one charge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    pub fits: bool,
    /// Its cost was recorded as that of an admitted request.
    pub spent: bool,
    /// The counter after the charge.
    pub snapshot: Snapshot,
    /// The time by the store's clock.
    pub now: Micros,
}

/// With room for more than two, each of the many moves in a decision would be a call of `memcpy`.
pub type Readings = SmallVec<[Option<Reading>; 2]>;
