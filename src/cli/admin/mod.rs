//! The commands that use a running service's admin API.

mod client;
mod counters;
mod grants;
mod top;
mod usage;

pub(super) use counters::{Inspect, Reset, explain_by_service};
pub(super) use grants::{Grant, Grants, Revoke};
pub(super) use top::Top;
pub(super) use usage::Usage;
