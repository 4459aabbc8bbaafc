//! The ways to ask: gRPC and `/json`. Each reads a `Request`, gives it to the thread's `Decider`,
//! and writes the `Response` in its own format.

mod decider;
mod echo;
pub mod grpc;
mod headers;
pub mod json;
mod response;
mod settings;

pub(crate) use decider::Decider;
pub use decider::MAX_REQUEST_BYTES;
pub use headers::Header;
pub use response::Response;
pub(crate) use response::{Code, DescriptorStatus};
pub(crate) use settings::HeaderStyle;
pub use settings::{MetadataStyle, ResponseSettings};
