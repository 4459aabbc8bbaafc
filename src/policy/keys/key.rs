//! One key of `keys`.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;

use super::spelling::{self, Unclear};
use crate::policy::Position;
use crate::policy::sources::{Estimate, KeySource, TrueCost};

pub(crate) struct Key {
    pub name: Bytes,
    pub is_secret: bool,
    pub source: Option<KeySource>,
    pub estimate: Option<Estimate>,
    pub true_cost: Option<TrueCost>,
    pub(in crate::policy) file: Arc<str>,
    pub(in crate::policy) at: Position,
}

/// Where it is written makes no difference.
impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
            && self.is_secret == other.is_secret
            && self.source == other.source
            && self.estimate == other.estimate
            && self.true_cost == other.true_cost
    }
}

impl Key {
    pub(crate) fn name(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.name)
    }

    pub(in crate::policy) fn has_a_cost(&self) -> bool {
        self.estimate.is_some() || self.true_cost.is_some()
    }

    /// The form in which its values are matched and counted.
    pub(in crate::policy) fn spell<'v>(&self, value: &'v [u8]) -> Result<Cow<'v, [u8]>, Unclear> {
        match self.source {
            Some(KeySource::Path) => spelling::path(value),
            Some(KeySource::Host) => Ok(spelling::host(value)),
            Some(KeySource::Method) => Ok(spelling::method(value)),
            _ => Ok(Cow::Borrowed(value)),
        }
    }
}
