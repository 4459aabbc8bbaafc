//! Penstock decides Envoy's `ShouldRateLimit` calls. `docs/architecture.md` follows one of them
//! through the code.
//!
//! The modules stand in layers, listed here from the top. Each uses only those below it.

#![warn(unreachable_pub)]

pub mod cli;

mod upstream;

pub mod service;

mod admin;

pub mod fleet;

pub mod api;

pub mod feed;

pub mod net;

pub mod simulator;

mod connect;

pub mod limiter;

pub mod grants;

mod telemetry;

pub mod policy;

pub mod store;

pub mod algorithm;

pub mod model;
