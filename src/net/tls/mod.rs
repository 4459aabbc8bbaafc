//! TLS on the gRPC listener, and toward gRPC servers. Redis's client brings its own.

mod client;
mod crypto;
mod server;

pub(crate) use client::ClientTls;
pub use crypto::install_crypto_provider;
pub(crate) use server::{ServerTls, Tls};
