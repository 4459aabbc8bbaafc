//! The metrics of decisions. No label comes from a request unless a rule asks for it, and then
//! only up to a cap.

mod extra;
mod pulse;
mod refused;
mod series;
mod tallies;
mod tally;

pub(crate) use extra::{EXTRA_COUNTS, ExtraCounts};
pub(super) use pulse::take_rate;
pub(crate) use pulse::{Calls, RuleRates};
pub(crate) use refused::RefusedCaller;
pub use series::Meters;
pub(super) use series::ReceiptResult;
pub(crate) use series::{CallResult, RuleTotals};
pub(super) use tallies::Tallies;
