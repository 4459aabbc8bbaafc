//! Replays logs against a policy: their requests are decided as the service would.
//!
//! Memory follows the callers whose counters hold something, not the length of the logs.

mod callers;
mod findings;
mod options;
mod run;
mod tally;

pub(crate) use options::Options;
pub(crate) use run::replay;
