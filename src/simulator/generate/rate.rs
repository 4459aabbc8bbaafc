//! Rates for gateways that count in whole units of time.

use crate::algorithm::Limit;
use crate::model::clock::Micros;

/// The same rate over the shortest multiple of the period that is a whole number of `unit`: its
/// count, and its units.
pub(super) fn in_whole(unit: Micros, limit: &Limit) -> (u64, u64) {
    let (mut common, mut rest) = (limit.period.micros(), unit);
    while rest > 0 {
        (common, rest) = (rest, common % rest);
    }
    (
        limit.count.saturating_mul(unit / common),
        limit.period.micros() / common,
    )
}
