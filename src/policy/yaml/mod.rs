//! Reads YAML text.
//!
//! Where YAML readers differ, this does what envoyproxy/ratelimit's does: only the first document
//! is read, and of repeated or merged keys the last wins, except that two `rate_limit`s are
//! combined field by field.

mod mapping;
mod parse;
mod value;

pub(super) use parse::{Document, parse};
pub(super) use value::{Kind, Yaml};
