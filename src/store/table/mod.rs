//! A bounded map from counter keys, which many threads use at once.

mod dense_map;
mod section;
mod whole;

pub(super) use section::{Keep, Kept, Section};
pub(super) use whole::Table;
