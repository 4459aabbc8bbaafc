//! The files in `deploy/`, checked with the programs that read them. `scripts/test-deploy` installs
//! those.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

#[path = "../support/mod.rs"]
mod support;

/// `scripts/test` skips these tests by this name.
#[path = "."]
mod deploy {
    mod alerts;
    mod chart;
    mod cluster;
    mod compose;
    mod gateways;
    mod helm;
    mod image;
    mod install;
    mod monitoring;
    mod pod;
    mod tools;
}
