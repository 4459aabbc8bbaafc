//! `/json`: `ShouldRateLimit` over plain HTTP, in the JSON mapping of proto3.

mod endpoint;
mod request;

pub(super) use endpoint::answer;
pub use request::request_from_json;
