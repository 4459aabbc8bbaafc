//! Policies from a control plane.

mod client;
pub mod proto;
mod resources;
mod settings;

pub(crate) use client::Client;
pub(crate) use settings::XdsSettings;
