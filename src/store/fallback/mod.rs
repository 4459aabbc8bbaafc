//! The layer round Redis that keeps limits exact when Redis is late or away.
//!
//! It alone holds what this replica knows, in [`Knowledge`]:
//!
//! - a *sighting* of each counter, which is how it stood when Redis last showed it;
//! - a *tab* for each counter that was used without Redis, which is what Redis has yet to be told;
//! - the number of replicas, by which this one knows its share.
//!
//! While Redis answers in time it has the last word, and this layer only keeps its sightings. When
//! Redis does not, `judge` decides from the sighting and puts the usage on the tab, and `settle`
//! pays the tab as soon as Redis will listen.

mod fleet;
mod flood;
mod judge;
mod knowledge;
mod lateness;
mod layer;
mod settle;
mod sighting;
mod tab;
mod warmer;

pub use knowledge::Knowledge;
pub use layer::Fallback;
pub use settle::Settler;
