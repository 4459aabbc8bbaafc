//! A bounded map from counter keys, which many threads use at once.

mod dense_map;
mod saved;
mod section;
mod whole;

pub(super) use saved::Saved;
pub(super) use section::{Keep, Kept, Section};
pub(super) use whole::Table;
