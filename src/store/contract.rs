//! What every store does.

use tokio::time::Instant;

use super::charge::Charges;
use super::key::CounterKey;
use super::reading::Readings;
use crate::algorithm::Limit;

/// Counters that live together, and so can be decided in one atomic step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Shard(pub usize);

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("Redis is unavailable: {0}")]
pub struct Unavailable(pub String);

pub trait Store: Send + Sync + 'static {
    /// Decides the charges of one request, all or nothing. They must lie in one shard.
    ///
    /// A shard that is being moved may decide each counter on its own, with its ban and its
    /// claims. The fallback then gives back what should not have been spent.
    ///
    /// Requests are taken in the order in which their futures are first polled. `deadline` is when
    /// the readings are needed: Redis may be later, and the fallback round it never is.
    fn decide(&self, charges: &Charges, deadline: Instant)
    -> impl Future<Output = Readings> + Send;

    /// Forgets the counters of one descriptor, all at once.
    fn reset(&self, keys: &[CounterKey]) -> impl Future<Output = Result<(), Unavailable>> + Send;

    fn shard(&self, _: CounterKey, _: &Limit) -> Shard {
        Shard::default()
    }

    /// False while it is known that the shard's charges would not run.
    fn is_up(&self, _: Shard) -> bool {
        true
    }
}
