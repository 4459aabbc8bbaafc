//! A reading, or what stands in for one that Redis did not give.

use smallvec::SmallVec;

use crate::algorithm::Terms;
use crate::model::clock::{Micros, SECOND};
use crate::store::Reading;

/// What is known of one charge.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Answer {
    Read(Reading),
    /// Its counter was not consulted.
    Waived,
    /// By the failure mode `deny`.
    Denied,
}

pub(super) type Answers = SmallVec<[Answer; 2]>;

impl From<Option<Reading>> for Answer {
    fn from(reading: Option<Reading>) -> Self {
        reading.map_or(Self::Waived, Self::Read)
    }
}

impl Answer {
    pub(crate) fn fits(&self) -> bool {
        match self {
            Self::Read(reading) => reading.fits,
            Self::Waived => true,
            Self::Denied => false,
        }
    }

    pub(crate) fn reading(&self) -> Option<&Reading> {
        if let Self::Read(reading) = self {
            Some(reading)
        } else {
            None
        }
    }

    /// The wait until the same charge would fit.
    pub(crate) fn retry_after(&self, terms: &Terms) -> Micros {
        match self {
            Self::Read(reading) if terms.needs_room() => {
                terms.retry_after(reading.snapshot, reading.now)
            }
            Self::Denied => SECOND,
            _ => 0,
        }
    }
}
