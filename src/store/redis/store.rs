//! One thread's way to Redis.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use smallvec::smallvec;
use tokio::time::{Instant, timeout_at};

use super::backend::Backend;
use super::errands;
use super::round::{Delivery, Fault};
use super::routes::Routes;
use crate::model::clock::SECOND;
use crate::store::{Charge, Charges, CounterKey, Readings};

const MOST_REDIRECTS: usize = 8;
const GIVE_BACK_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
#[error("Redis is unavailable: {0}")]
pub struct Unavailable(redis::RedisError);

#[derive(Clone)]
pub struct RedisStore {
    main: Arc<Routes>,
    /// A second deployment for limits whose period is one second.
    per_second: Option<Arc<Routes>>,
}

impl RedisStore {
    /// Starts connecting on the current runtime.
    pub fn new(main: Arc<Backend>, per_second: Option<Arc<Backend>>) -> Self {
        Self {
            main: Routes::new(main),
            per_second: per_second.map(Routes::new),
        }
    }

    fn routes(&self, charge: &Charge) -> &Routes {
        self.per_second
            .as_ref()
            .filter(|_| charge.terms.limit.period.micros() == SECOND)
            .unwrap_or(&self.main)
    }

    /// Charges with the same shard can be decided in one script call.
    fn shard(&self, charge: &Charge) -> (bool, Option<usize>) {
        let backend = &self.routes(charge).backend;
        (
            Arc::ptr_eq(backend, &self.main.backend),
            backend.shard(charge.key),
        )
    }

    pub(crate) async fn decide(&self, charges: &[Charge], deadline: Instant) -> Readings {
        let Some((first, rest)) = charges.split_first() else {
            return Readings::new();
        };
        if rest
            .iter()
            .all(|charge| self.shard(charge) == self.shard(first))
        {
            return self.decide_in_slot(charges, deadline).await;
        }
        let decide = |part: Charges| async move { self.decide_in_slot(&part, deadline).await };
        Box::pin(in_parts(charges, |charge| self.shard(charge), decide)).await
    }

    async fn decide_in_slot(&self, charges: &[Charge], deadline: Instant) -> Readings {
        if let Some(readings) = self.send(charges, deadline, Delivery::Batched).await {
            return readings;
        }
        // While a slot is moving, Redis runs a call only if its keys are all on one side. One key always is.
        let decide = |part: Charges| async move {
            self.send(&part, deadline, Delivery::Alone)
                .await
                .unwrap_or_else(|| smallvec![None; part.len()])
        };
        Box::pin(in_parts(charges, |charge| charge.key, decide)).await
    }

    /// Follows redirects. `None` if Redis did not run the call, and its charges may fare better alone.
    async fn send(
        &self,
        charges: &[Charge],
        deadline: Instant,
        first: Delivery,
    ) -> Option<Readings> {
        let routes = self.routes(&charges[0]);
        let (mut lane, mut delivery) = (routes.to_counter(charges[0].key), first);
        for _ in 0..MOST_REDIRECTS {
            let Some(reply) = lane.map(|lane| lane.submit(charges.to_vec(), deadline, delivery))
            else {
                break;
            };
            (lane, delivery) = match timeout_at(deadline, reply).await {
                Ok(Ok(Ok(readings))) => return Some(readings),
                Ok(Ok(Err(Fault::Moved(node)))) => (Some(routes.to_node(&node)), first),
                Ok(Ok(Err(_))) if first == Delivery::Batched => return None,
                Ok(Ok(Err(Fault::Ask(node)))) => (Some(routes.to_node(&node)), Delivery::Asking),
                Ok(Ok(Err(Fault::TryAgain))) => (routes.to_counter(charges[0].key), first),
                Ok(Err(_)) | Err(_) => break,
            };
        }
        Some(smallvec![None; charges.len()])
    }

    pub(crate) async fn give_back(&self, charges: Charges, deadline: Instant) {
        let store = self.clone();
        let task = tokio::spawn(async move {
            let readings = store
                .decide(&charges, Instant::now() + GIVE_BACK_TIMEOUT)
                .await;
            for reading in readings {
                let result = if reading.is_some() { "done" } else { "lost" };
                metrics::counter!("penstock_give_backs_total", "result" => result).increment(1);
            }
        });
        let _ = timeout_at(deadline, task).await;
    }

    pub(crate) async fn reset(&self, keys: &[CounterKey]) -> Result<(), Unavailable> {
        for routes in std::iter::once(&self.main).chain(&self.per_second) {
            errands::delete(&routes.backend, keys)
                .await
                .map_err(Unavailable)?;
        }
        Ok(())
    }
}

/// Splits a request by `part_of`, decides the parts at the same time, and puts the readings back in order.
async fn in_parts<P: Ord, F: Future<Output = Readings>>(
    charges: &[Charge],
    part_of: impl Fn(&Charge) -> P,
    decide: impl Fn(Charges) -> F,
) -> Readings {
    let mut order: Vec<(P, usize)> = charges.iter().map(part_of).zip(0..).collect();
    order.sort_unstable();
    let parts = order.chunk_by(|left, right| left.0 == right.0);
    let parts = parts.map(|part| {
        decide(
            part.iter()
                .map(|(_, index)| charges[*index].in_part())
                .collect(),
        )
    });
    let decided = join_all(parts.collect::<Vec<_>>()).await;
    let mut readings: Readings = smallvec![None; charges.len()];
    for ((_, index), reading) in order.iter().zip(decided.into_iter().flatten()) {
        readings[*index] = reading;
    }
    readings
}
