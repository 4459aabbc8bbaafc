//! The few nouns that every other layer shares.

pub(crate) mod certificates;
pub mod clock;
mod entry;
mod failure_mode;
pub(crate) mod files;
pub(crate) mod kubernetes;
mod role;
mod secret;
pub(crate) mod text;
pub(crate) mod throttle;

pub use entry::Entry;
pub use failure_mode::FailureMode;
pub use role::Role;
pub use secret::Secret;
