//! Runs the algorithms on made-up or recorded traffic, on state of its own.
//!
//! Every verdict comes from the code that the service decides with. Time is always passed in.

mod allowance;
mod comparison;
pub mod document;
mod explanation;
pub mod generate;
mod playground;
pub mod replay;
mod run;
mod timeline;
mod words;
mod workload;

pub use allowance::Allowance;
pub use comparison::{Comparison, Summary};
pub use playground::{Playgrounds, Step, Stepped};
pub use run::{Reply, Run};
pub use timeline::Timeline;
pub use workload::{Preset, Traffic, Workload};
