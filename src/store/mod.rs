//! Where counters live. A store decides all the charges of a request together.

mod charge;
mod either;
mod key;
mod memory;
mod reading;
pub mod redis;
mod table;

pub use charge::{Charge, Charges};
pub use either::Store;
pub(crate) use key::DescriptorId;
pub use key::{CounterKey, DescriptorHasher, LimitId};
pub use memory::{MemorySettings, MemoryStore};
pub(crate) use reading::Reading;
pub use reading::Readings;
pub(crate) use table::{Kept, Table};
