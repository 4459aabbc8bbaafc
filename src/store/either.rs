//! The choice between the two stores.

use std::sync::Arc;

use tokio::time::Instant;

use super::charge::{Charge, Charges};
use super::key::CounterKey;
use super::memory::MemoryStore;
use super::reading::Readings;
use super::redis::{self, RedisStore};
use crate::model::clock::Clock;

/// The store that one thread decides with.
pub enum Store {
    Memory(Arc<MemoryStore>, Clock),
    Redis(RedisStore),
}

impl Store {
    /// Decides a request. A reading is missing where the store had not answered by the deadline.
    ///
    /// A request that had to be split may come back with charges spent that the whole does not admit;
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
