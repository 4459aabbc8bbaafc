//! The arithmetic of the algorithms: exact, in integers, with no clock and no I/O.
//!
//! Each algorithm keeps track of how much is in use. Usage only falls while nobody calls, and a
//! clock that steps back freezes it. `store/redis/lua` repeats the part that changes a counter;
//! waits are worked out only here.

mod admission;
mod ban;
mod bucket;
mod calendar;
mod claim;
mod counter;
mod fixed_window;
mod limit;
mod packed;
mod period;
mod sliding_counter;
mod sliding_log;
mod snapshot;
mod terms;
mod wide;

pub(crate) use admission::{Admission, Vote};

pub use calendar::Calendar;
pub(crate) use claim::{Claim, Effect};
pub use counter::Counter;
pub(crate) use counter::Usage;
pub use limit::{Algorithm, BanTimes, Limit, MAX_COUNT, MAX_LOG_COUNT};
pub(crate) use packed::PackedLimit;
pub use period::{Period, Unit};
pub(crate) use snapshot::Snapshot;
pub use terms::{Action, Stamp, Terms};
