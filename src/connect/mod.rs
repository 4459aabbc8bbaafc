//! Writes a proxy's side from the policy, so that the two cannot disagree.
//!
//! Each file is a template in `templates/`. `facts.rs` gathers what they print.

mod configuration;
mod envoy;
mod facts;
mod notes;
mod proxy;
mod render;
mod setup;

pub(crate) use configuration::{Configuration, File};
pub(crate) use proxy::Proxy;
pub(crate) use render::render;
pub(crate) use setup::{Addresses, Endpoint, Setup, WhenDown};
