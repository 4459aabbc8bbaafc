//! Runs the algorithms on made-up or recorded traffic, on state of its own.
//!
//! Every verdict comes from the code that the service decides with. Time is always passed in.

mod allowance;
pub(crate) mod cases;
mod comparison;
pub(crate) mod document;
mod explanation;
mod gate;
pub(crate) mod generate;
pub(crate) mod log;
mod playground;
pub(crate) mod replay;
mod run;
pub(crate) mod suggest;
mod timeline;
mod words;
mod workload;

pub use allowance::Allowance;
pub use comparison::Comparison;
pub(crate) use comparison::Summary;
pub(crate) use gate::Reply;
pub(crate) use playground::Playgrounds;
pub(crate) use run::Run;
pub use timeline::Timeline;
pub(crate) use workload::Workload;
pub use workload::{Preset, Traffic};
