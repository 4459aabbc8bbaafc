//! Checks the keys of limits that give receipts: `concurrent`, `cost: reserved` and `hold_for`.

use crate::algorithm::{Algorithm, Limit, MAX_LOG_COUNT, Period, Unit};
use crate::policy::Diagnostics;
use crate::policy::spec::{ChargeMode, CostKind, LimitSpec};

const KEYS_OF_A_RATE: [&str; 11] = [
    "requests_per_unit",
    "unit",
    "unit_multiplier",
    "period",
    "burst",
    "algorithm",
    "calendar",
    "time_zone",
    "charge",
    "cost",
    "ban",
];

/// `None` after an error.
pub(super) fn concurrent(spec: &LimitSpec, diagnostics: &mut Diagnostics) -> Option<Limit> {
    for key in KEYS_OF_A_RATE
        .into_iter()
        .filter(|key| spec.places.has(key))
    {
        let message = format!("a `concurrent` limit has no `{key}`");
        let fix = "remove it, or give a rate its own item under `rate_limits`";
        diagnostics.error(spec.places.of(key), message, fix);
    }
    let count = spec.concurrent?;
    if count > MAX_LOG_COUNT {
        let message =
            format!("`concurrent` remembers every request, so it can be at most {MAX_LOG_COUNT}");
        diagnostics.error(spec.places.of("concurrent"), message, "lower it");
    }
    let hold_for = spec.hold_for.or(Period::of(10, Unit::Minute).ok())?;
    Some(Limit::new(Algorithm::Concurrent, count, hold_for))
}

/// How long a request's claim on this limit lasts. `None` if it makes none.
pub(super) fn hold_for(
    spec: &LimitSpec,
    limit: Option<&Limit>,
    diagnostics: &mut Diagnostics,
) -> Option<Period> {
    let limit = limit?;
    if limit.algorithm == Algorithm::Concurrent {
        return Some(limit.period);
    }
    if spec.cost != Some(CostKind::Reserved) {
        if spec.hold_for.is_some() {
            let message = "`hold_for` is for a limit that gives receipts";
            diagnostics.error(
                spec.places.of("hold_for"),
                message,
                "remove it, or add `cost: reserved`",
            );
        }
        return None;
    }
    if spec.charge == Some(ChargeMode::Always) {
        let message = "a refused request gets no receipt, so its estimate must not be charged";
        diagnostics.error(spec.places.of("charge"), message, "remove `charge`");
    }
    Some(spec.hold_for.unwrap_or(Unit::Hour.into()))
}
