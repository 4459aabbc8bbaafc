//! Suggests limits from a log: how hard its callers go, and whom each of a few limits would refuse.

mod candidates;
mod draft;
mod peaks;
mod plot;
mod run;
mod suggestion;
mod trace;

pub(crate) use run::suggest;
