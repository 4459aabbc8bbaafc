//! Where counters live: in memory, or in Redis with a fallback round it. Each is a [`Store`].

mod charge;
mod contract;
pub mod fallback;
mod key;
mod memory;
mod reading;
pub mod redis;
mod settings;
mod state_file;
mod storage;
mod table;

pub use charge::{Charge, Charges};
pub use contract::{Shard, Store, Unavailable};
pub use key::DescriptorId;
pub use key::{ClaimId, CounterKey, DescriptorHasher, LimitId, RuleId};
pub use memory::MemoryStore;
pub use reading::{DecidedBy, Reading, Readings};
pub use settings::{MemorySettings, StoreSettings};
pub(crate) use state_file::{Frame, StateFile};
pub use storage::Storage;
pub(crate) use storage::ThreadStore;
