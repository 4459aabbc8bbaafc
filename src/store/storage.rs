//! The store that the settings choose: what all threads share of it, and each thread's own part.

use std::sync::Arc;

use futures_util::future::join_all;
use tokio::time::Instant;

use super::charge::Charges;
use super::contract::{Store, Unavailable};
use super::fallback::{Fallback, Knowledge, Settler};
use super::key::CounterKey;
use super::memory::MemoryStore;
use super::reading::Readings;
use super::redis::{self, Backend, RedisStore, SettingsError, SharedKeys};
use super::settings::StoreSettings;
use crate::model::clock::Clock;

pub enum Storage {
    Memory(Arc<MemoryStore>),
    Redis(SharedRedis),
}

pub struct SharedRedis {
    main: Arc<Backend>,
    per_second: Option<Arc<Backend>>,
    knowledge: Arc<Knowledge>,
    settler: Settler<RedisStore>,
}

impl Storage {
    /// Redis need not be up. The connections that settle tabs run on the current runtime.
    pub async fn open(settings: &StoreSettings, clock: Clock) -> Result<Self, SettingsError> {
        let per_second = Backend::new(&settings.per_second_redis, clock.clone())?;
        let Some(main) = Backend::new(&settings.redis, clock.clone())? else {
            if per_second.is_some() {
                return Err(SettingsError::OnlyPerSecond);
            }
            return Ok(Self::Memory(Arc::new(MemoryStore::new(
                &settings.memory,
                clock,
            ))));
        };
        let discoveries: Vec<_> = [&main]
            .into_iter()
            .chain(&per_second)
            .map(redis::discover)
            .collect();
        join_all(discoveries).await;
        for backend in [&main].into_iter().chain(&per_second) {
            backend.check_certificates().await?;
        }
        let knowledge = Arc::new(Knowledge::new(settings, clock));
        let store = RedisStore::new(main.clone(), per_second.clone());
        let settler = Settler::new(store, knowledge.clone());
        Ok(Self::Redis(SharedRedis {
            main,
            per_second,
            knowledge,
            settler,
        }))
    }

    /// Its connections to Redis run on the current runtime.
    pub fn for_this_thread(&self) -> ThreadStore {
        match self {
            Self::Memory(memory) => ThreadStore::Memory(memory.clone()),
            Self::Redis(redis) => {
                let store = RedisStore::new(redis.main.clone(), redis.per_second.clone());
                ThreadStore::Redis(Fallback::new(store, redis.knowledge.clone()))
            }
        }
    }

    /// `None` without Redis.
    pub(crate) fn shared_keys(&self) -> Option<SharedKeys> {
        let Self::Redis(redis) = self else {
            return None;
        };
        Some(SharedKeys::new(redis.main.clone()))
    }

    /// How many replicas share this store, as far as this one knows.
    pub(crate) fn replicas(&self) -> u16 {
        match self {
            Self::Memory(_) => 1,
            Self::Redis(redis) => redis.knowledge.replicas(),
        }
    }

    /// Keeps counting the replicas, settling tabs and looking for faults in the set-up, until it is dropped.
    pub async fn keep_up(&self) {
        let Self::Redis(redis) = self else { return };
        let counting = redis::keep_roster(&redis.main, |counted| {
            redis.knowledge.count_replicas(counted)
        });
        let watching_per_second = async {
            if let Some(backend) = &redis.per_second {
                tokio::join!(redis::keep_roster(backend, drop), watch(backend));
            }
        };
        tokio::join!(
            counting,
            redis.settler.keep_settling(),
            watch(&redis.main),
            watching_per_second
        );
    }

    /// Returns once Redis has all that was decided without it.
    pub async fn settle_all(&self) {
        if let Self::Redis(redis) = self {
            redis.settler.settle_all().await;
        }
    }

    /// How many counters have something that Redis has not confirmed.
    pub fn unrecorded(&self) -> usize {
        match self {
            Self::Memory(_) => 0,
            Self::Redis(redis) => redis.knowledge.unrecorded(),
        }
    }

    /// Drops some of what has expired from memory.
    pub fn sweep(&self) {
        match self {
            Self::Memory(memory) => memory.sweep(),
            Self::Redis(redis) => redis.knowledge.sweep(),
        }
    }

    pub fn publish_metrics(&self) {
        match self {
            Self::Memory(memory) => memory.publish_metrics(),
            Self::Redis(redis) => redis.knowledge.publish_metrics(),
        }
    }

    /// Says where counters live, without credentials.
    pub fn describe(&self) -> String {
        match self {
            Self::Memory(_) => "memory".to_owned(),
            Self::Redis(redis) => redis.main.describe(),
        }
    }

    pub fn has_local_redis(&self) -> bool {
        self.any_backend(Backend::is_local)
    }

    pub fn is_failing(&self) -> bool {
        self.any_backend(|backend| !backend.is_usable())
    }

    fn any_backend(&self, test: fn(&Backend) -> bool) -> bool {
        let Self::Redis(redis) = self else {
            return false;
        };
        test(&redis.main) || redis.per_second.as_deref().is_some_and(test)
    }
}

/// Looks for the faults of a deployment that no call would show.
async fn watch(backend: &Backend) {
    tokio::join!(redis::watch_eviction(backend), redis::watch_proxy(backend));
}

/// The store that one thread decides with.
pub enum ThreadStore {
    Memory(Arc<MemoryStore>),
    Redis(Fallback<RedisStore>),
}

impl Store for ThreadStore {
    async fn decide(&self, charges: &Charges, deadline: Instant) -> Readings {
        match self {
            Self::Memory(memory) => memory.decide(charges, deadline).await,
            Self::Redis(redis) => redis.decide(charges, deadline).await,
        }
    }

    async fn reset(&self, keys: &[CounterKey]) -> Result<(), Unavailable> {
        match self {
            Self::Memory(memory) => memory.reset(keys).await,
            Self::Redis(redis) => redis.reset(keys).await,
        }
    }
}
