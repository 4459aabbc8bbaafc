//! Cases that a policy's author writes: requests, waits, and the answers that they should get.

mod case;
mod read;
mod run;

pub(crate) use read::read;
pub(crate) use run::run;
