//! Penstock decides Envoy's `ShouldRateLimit` calls. Each group of modules uses only those below it.

pub mod cli;

pub mod server;

pub mod simulator;

pub mod limiter;

pub mod policy;

pub mod store;

pub mod algorithm;

pub mod clock;
pub mod text;
mod throttle;
