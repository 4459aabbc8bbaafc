//! All that exists only to stand in for envoyproxy/ratelimit, which is called upstream here.

mod environment;
mod metrics;
mod rlconfig;

pub(crate) use environment::{is_set_up_for_upstream, translate};
pub(crate) use rlconfig::debug_routes;

pub(crate) use self::metrics::add_metrics;
