//! Replays a log against a policy: lines are read, put in order of time, and decided as the service
//! would.
//!
//! Memory follows the callers whose counters hold something, not the length of the log.

mod callers;
mod descriptor_fields;
mod findings;
mod log;
mod mapping;
mod options;
mod reorder;
mod run;
mod tally;

pub(crate) use findings::{Findings, Problem};
pub(crate) use options::Options;
pub(crate) use run::{Event, replay};
