//! `/check/DOMAIN` and `/auth/DOMAIN`, for proxies that describe a request in the headers of another.

mod described;
mod endpoint;

pub(super) use described::Described;
pub(super) use endpoint::answer;
