//! Reads YAML text.
//!
//! Where YAML readers differ, this does what envoyproxy/ratelimit's does: only the first document
//! is read, and of repeated or merged keys the last wins, except that two `rate_limit`s are
//! combined field by field.

mod mapping;
mod no_break_spaces;
mod parse;
mod value;

pub(crate) use parse::parse_all;
pub(super) use parse::{Document, parse};
pub(crate) use value::{Kind, Yaml};
