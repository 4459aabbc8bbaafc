//! The library, with an injected clock. Whatever a store takes part in runs on both.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

#[path = "../support/mod.rs"]
mod support;

#[macro_use]
mod rig;

mod arbitrary_input;
mod bans;
mod concurrency;
mod costs;
mod deciding;
mod failure_modes;
mod grant_files;
mod grants;
mod keys;
mod loading;
mod lua_equals_rust;
mod matching;
mod memory;
mod outages;
mod receipt_model;
mod receipts;
mod receipts_in_outages;
mod rule_kinds;
mod simulation;
mod stored_format;
mod stored_grants;
mod vectors;
mod watching;
