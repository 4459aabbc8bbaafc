//! Sockets, TLS and the threads that serve them. Nothing here knows what is being served.

mod accept;
mod address;
mod body;
mod dial;
pub(crate) mod http;
mod intake;
mod listener;
mod loss;
pub(crate) mod protobuf;
mod settings;
mod threads;
mod tls;

pub(crate) use accept::{Connections, Handler, Worker};
pub(crate) use address::Address;
pub(crate) use body::{BodyBudget, Unread};
pub(crate) use dial::Target;
pub(crate) use intake::{BusyConnections, Intake, Rationed, Work};
pub(crate) use listener::{Listener, Stream, raise_open_file_limit};
pub(crate) use loss::Loss;
pub(crate) use settings::ConnectionSettings;
pub(crate) use threads::{runtime, spawn_runtime};
pub use tls::install_crypto_provider;
pub(crate) use tls::{ClientTls, ServerTls, Tls};
