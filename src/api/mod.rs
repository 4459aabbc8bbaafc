//! The ways to ask: gRPC, `/json` and `/check`. Each reads a `Request`, gives it to the thread's `Decider`,
//! and writes the `Response` in its own format.

mod check;
mod decider;
mod echo;
pub mod grpc;
mod headers;
mod http_port;
pub mod json;
mod plain_http;
mod response;
mod settings;

pub(crate) use decider::Decider;
pub use decider::MAX_REQUEST_BYTES;
pub use headers::Header;
pub(crate) use headers::header_names;
pub(crate) use http_port::HttpApi;
pub use response::Response;
pub(crate) use response::{Code, DescriptorStatus};
pub(crate) use settings::HeaderStyle;
pub use settings::{MetadataStyle, ResponseSettings};
