//! Counters in Redis: one server, a primary found through Sentinel, or a cluster.
//!
//! Each thread has its own `RedisStore`, so a request stays on one thread from its socket to Redis
//! and back.

mod address;
mod backend;
mod batch;
mod connection;
mod discovery;
mod errands;
mod keyspace;
mod lane;
mod round;
mod routes;
mod script;
mod server_clock;
mod settings;
mod store;

pub use backend::Backend;
pub(crate) use discovery::discover;
pub use settings::RedisSettings;
pub(crate) use settings::{Login, RedisTls, SettingsError};
pub use store::RedisStore;
pub(crate) use store::Unavailable;
