//! Keeps the engine supplied with the latest good policy, from files or from a control plane.

mod apply;
mod source;
pub mod xds;

pub(crate) use source::{Feed, PolicySettings};
