//! The gRPC port: a tonic server with `ShouldRateLimit`, health and reflection.
//!
//! Connections are h2's own, so that the common call can take a shortcut round tonic, which saves
//! a fifth of its time. Every other call is carried to tonic's routes.

mod authority;
mod bridge;
mod cancellations;
mod client;
mod connection;
mod convert;
mod frames;
mod general;
mod header;
pub mod proto;
mod service;
mod shedding;
mod shortcut;
mod wire;

pub(crate) use connection::GrpcApi;
pub use wire::{SHOULD_RATE_LIMIT_PATH, frame};
