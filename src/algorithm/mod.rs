//! The arithmetic of the six algorithms: exact, in integers, with no clock and no I/O.
//!
//! Each algorithm is a ledger of how much is in use. Usage only falls while nobody calls, and a clock that steps
//! back freezes it. `store/redis/lua` repeats the part that changes a ledger; waits are worked out only here.

mod bucket;
mod counter;
mod fixed_window;
mod ledger;
mod limit;
mod period;
mod sliding_counter;
mod sliding_log;
mod terms;

pub use counter::Counter;
pub use ledger::Snapshot;
pub use limit::{Algorithm, Limit, MAX_COUNT, MAX_LOG_COUNT};
pub use period::{Calendar, Period, Unit};
pub use terms::{Action, Terms};

/// `left * right / divisor` and its remainder. The quotient saturates.
fn mul_div(left: u64, right: u64, divisor: u64) -> (u64, u64) {
    if let Some(product) = left.checked_mul(right) {
        return (product / divisor, product % divisor);
    }
    let (product, divisor) = (u128::from(left) * u128::from(right), u128::from(divisor));
    (saturate(product / divisor), saturate(product % divisor))
}

fn saturate(wide: u128) -> u64 {
    u64::try_from(wide).unwrap_or(u64::MAX)
}
