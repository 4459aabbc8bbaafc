//! The binary, as its users meet it.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

#[path = "../support/mod.rs"]
mod support;

mod admin;
mod authority;
mod bench;
mod certificates;
mod check;
mod cluster;
mod commands;
mod connect;
mod connections;
mod control_plane;
mod docs;
mod drop_in;
mod envoy;
mod fallback;
mod grants;
mod layers;
mod lifecycle;
mod load;
mod metrics;
mod overload;
mod protocol;
mod proxies;
mod receipts;
mod recipes;
mod redis_access;
mod redis_outages;
mod redis_proxies;
mod redis_setups;
mod reloads;
mod settings;
mod shortcut;
mod state_file;
mod tls;
mod traces;
mod transport;
mod upgrade;
mod xds;

/// The domain `test`, with so many requests a year for each `user` and each `tenant`, so that
/// nothing refills.
fn yearly(count: u64) -> String {
    let limit = format!("rate_limit: {{unit: year, requests_per_unit: 1, burst: {count}}}");
    format!(
        "domain: test\ndescriptors:\n  - {{key: user, {limit}}}\n  - {{key: tenant, {limit}}}\n"
    )
}
