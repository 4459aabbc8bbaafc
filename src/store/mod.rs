//! Where counters live. Both stores decide all the charges of a request together, by the rules of [`Ruling`].

mod charge;
mod dense_map;
mod key;
mod memory;
pub mod redis;
mod table;

use std::sync::Arc;

pub use charge::{Charge, Charges, Reading, Readings, Role, Ruling};
pub use key::{CounterKey, DescriptorHasher, DescriptorId, LimitId};
pub use memory::{MemorySettings, MemoryStore};
pub use table::{Kept, Table};
use tokio::time::Instant;

use self::redis::RedisStore;
use crate::clock::Clock;

/// The store that one thread decides with.
pub enum Store {
    Memory(Arc<MemoryStore>, Clock),
    Redis(RedisStore),
}

impl Store {
    /// Decides a request. A reading is missing where the store had not answered by the deadline.
    ///
    /// A request that had to be split may come back with charges spent that its [`Ruling`] does not admit;
    /// [`Self::give_back`] returns them.
    pub async fn decide(&self, charges: &[Charge], deadline: Instant) -> Readings {
        match self {
            Self::Memory(memory, clock) => memory.decide(charges, clock.now()),
            Self::Redis(redis) => redis.decide(charges, deadline).await,
        }
    }

    /// Carries out give-backs. It waits until the deadline, and any that are slower go on without it.
    pub async fn give_back(&self, charges: Charges, deadline: Instant) {
        match self {
            Self::Memory(memory, clock) => drop(memory.decide(&charges, clock.now())),
            Self::Redis(redis) => redis.give_back(charges, deadline).await,
        }
    }

    /// Forgets the counters of one descriptor, all at once.
    pub async fn reset(&self, keys: &[CounterKey]) -> Result<(), redis::Unavailable> {
        match self {
            Self::Memory(memory, _) => {
                memory.reset(keys);
                Ok(())
            }
            Self::Redis(redis) => redis.reset(keys).await,
        }
    }
}
