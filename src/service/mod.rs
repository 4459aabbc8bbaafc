//! The running service: it wires the layers below together, starts them, and drains them.

mod health;
mod routes;
mod run;
mod server;
mod settings;

pub(crate) use run::{Launch, run};
pub(crate) use server::Addresses;
pub use settings::Settings;
