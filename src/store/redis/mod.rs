//! Counters in Redis: one server, a primary found through Sentinel, or a cluster.
//!
//! Each thread has its own [`RedisStore`], so a request stays on one thread from its socket to
//! Redis and back. It becomes a `ticket`, waits in the `lane` to its node, travels with others in a
//! `round` of script `calls`, and is packed into a `batch` for the script in `lua/`.
//!
//! A call that may have run is never sent again. Only replies that prove it did not are retried.

mod address;
mod backend;
mod batch;
mod breaker;
mod calls;
mod connection;
mod delete;
mod discovery;
mod errors;
mod keyspace;
mod lane;
mod lanes;
mod misconfiguration;
mod probe;
mod proxy;
mod roster;
mod round;
mod script;
mod server_clock;
mod settings;
mod shared;
mod silence;
mod store;
mod ticket;

pub use backend::Backend;
pub(crate) use discovery::discover;
pub(crate) use misconfiguration::watch_eviction;
pub(crate) use proxy::watch_proxy;
pub(crate) use roster::{OWN_NAME, keep_roster, roster};
pub use settings::RedisSettings;
pub(crate) use settings::{Login, RedisTls, SettingsError};
pub(crate) use shared::SharedKeys;
pub use store::RedisStore;
