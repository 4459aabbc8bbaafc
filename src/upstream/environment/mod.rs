//! Turns upstream's environment variables into ordinary settings. No layer below knows of a drop-in
//! mode.

mod mapper;
mod storage;
mod telemetry;
mod translate;
mod variables;

pub(crate) use translate::{is_set_up_for_upstream, translate};
