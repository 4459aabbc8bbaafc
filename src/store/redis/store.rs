//! One thread's way to Redis: it chooses the lane for a request, and follows redirects.

use std::sync::Arc;

use futures_util::future::join_all;
use tokio::time::Instant;

use super::backend::{Backend, Sharding};
use super::delete::delete;
use super::errors::MOST_REDIRECTS;
use super::keyspace::MAX_TAGS;
use super::lanes::{Lanes, Route};
use super::ticket::{Delivery, Reply};
use crate::algorithm::Limit;
use crate::model::clock::SECOND;
use crate::store::{
    Charge, Charges, CounterKey, DecidedBy, Reading, Readings, Shard, Store, Unavailable,
};

pub struct RedisStore {
    /// The main deployment, and perhaps a second for the limits whose period is one second.
    deployments: Vec<Arc<Lanes>>,
}

/// A request's counters are not all on one server: their slot is being moved, or a proxy ignores
/// their hash tag.
struct MustGoAlone;

impl RedisStore {
    /// Starts connecting on the current runtime.
    pub fn new(main: Arc<Backend>, per_second: Option<Arc<Backend>>) -> Self {
        Self {
            deployments: [main]
                .into_iter()
                .chain(per_second)
                .map(Lanes::new)
                .collect(),
        }
    }

    fn deployment_of(&self, limit: &Limit) -> usize {
        let is_per_second = limit.period.micros() == SECOND;
        if is_per_second {
            self.deployments.len() - 1
        } else {
            0
        }
    }

    /// Sends the charges of each counter in a script call of their own.
    ///
    /// These parts cannot be withdrawn, so one that comes too late runs, and is given back.
    async fn decide_by_counter(&self, charges: &Charges) -> Readings {
        let parts = charges.split(Charge::home);
        let sent: Vec<_> = parts
            .iter()
            .map(|part| self.send(&part.charges, Delivery::Alone))
            .collect();
        let mut readings = Reading::blanks(charges.len(), DecidedBy::Nobody);
        for (part, of_part) in parts.iter().zip(join_all(sent).await) {
            for (index, reading) in part.indices.iter().zip(of_part.into_iter().flatten()) {
                readings[*index] = reading;
            }
        }
        readings
    }

    /// Only a request that is sent in a batch can turn out to have to go alone.
    async fn send(&self, charges: &Charges, usual: Delivery) -> Result<Readings, MustGoAlone> {
        let first = &charges[0];
        let lanes = &self.deployments[self.deployment_of(&first.terms.limit)];
        let tag = lanes.backend.keyspace.tag(first.key);
        let mut route = Route::Tag(tag);
        let mut delivery = usual;
        for _ in 0..MOST_REDIRECTS {
            let Some(reply) = lanes.submit(&route, charges, delivery) else {
                break;
            };
            let Ok(reply) = reply.await else {
                return Ok(Reading::blanks(charges.len(), DecidedBy::Unknown));
            };
            delivery = usual;
            match reply {
                Reply::Decided(readings) => return Ok(readings),
                Reply::NotRun => break,
                Reply::Moved(node) => route = Route::Node(node),
                Reply::Ask(_) | Reply::Scattered if usual == Delivery::Batched => {
                    return Err(MustGoAlone);
                }
                Reply::Ask(node) => {
                    route = Route::Node(node);
                    delivery = Delivery::Asking;
                }
                Reply::Scattered => route = Route::Tag(tag),
            }
        }
        Ok(Reading::blanks(charges.len(), DecidedBy::Nobody))
    }
}

impl Store for RedisStore {
    /// It waits for Redis past any deadline, since a late reply still says what was charged.
    async fn decide(&self, charges: &Charges, _: Instant) -> Readings {
        if charges.is_empty() {
            return Readings::new();
        }
        match self.send(charges, Delivery::Batched).await {
            Ok(readings) => readings,
            Err(MustGoAlone) => Box::pin(self.decide_by_counter(charges)).await,
        }
    }

    async fn reset(&self, keys: &[CounterKey]) -> Result<(), Unavailable> {
        for lanes in &self.deployments {
            let deleted = delete(&lanes.backend, keys).await;
            deleted.map_err(|error| Unavailable(error.to_string()))?;
        }
        Ok(())
    }

    /// A shard is a deployment and a hash tag. On one server, all counters count as the first
    /// tag's.
    fn shard(&self, key: CounterKey, limit: &Limit) -> Shard {
        let deployment = self.deployment_of(limit);
        let backend = &self.deployments[deployment].backend;
        let tag = match backend.sharding() {
            Sharding::None => 0,
            Sharding::ByTag | Sharding::ByKey => backend.keyspace.tag(key),
        };
        Shard(deployment * MAX_TAGS + tag)
    }

    fn is_up(&self, Shard(shard): Shard) -> bool {
        self.deployments[shard / MAX_TAGS].is_up(shard % MAX_TAGS)
    }
}
