//! Numbers as people read them.

use crate::algorithm::Unit;
use crate::model::clock::{Micros, SECOND};

pub(super) fn seconds(time: Micros) -> f64 {
    time as f64 / SECOND as f64
}

/// With at most so many decimals, and no zeros at their end.
pub(super) fn decimal(number: f64, decimals: usize) -> String {
    let text = format!("{:.decimals$}", number.max(0.0));
    if text.contains('.') {
        text.trim_end_matches('0').trim_end_matches('.').to_owned()
    } else {
        text
    }
}

/// The length and symbol of the unit that reads best.
pub(super) fn unit_for(time: Micros) -> (Micros, &'static str) {
    match seconds(time) {
        172_800.0.. => (Unit::Day.micros(), "d"),
        7_200.0.. => (Unit::Hour.micros(), "h"),
        600.0.. => (Unit::Minute.micros(), "m"),
        0.0 | 1.0.. => (SECOND, "s"),
        0.001.. => (1_000, "ms"),
        _ => (1, "us"),
    }
}

/// Such as `200ms`, `15.8s` or `3.5h`.
pub(super) fn duration(time: Micros) -> String {
    let (unit, symbol) = unit_for(time);
    decimal(time as f64 / unit as f64, 2) + symbol
}

/// A rate in the shortest unit in which it is at least a tenth, such as `5 a second` or `2 a day`.
pub(super) fn rate(per_second: f64) -> String {
    let units = [
        (Unit::Second, "a second"),
        (Unit::Minute, "a minute"),
        (Unit::Hour, "an hour"),
        (Unit::Day, "a day"),
        (Unit::Year, "a year"),
    ];
    let rates = units.map(|(unit, words)| (per_second * seconds(unit.micros()), words));
    let [.., yearly] = rates;
    let (count, words) = rates
        .into_iter()
        .find(|(count, _)| *count >= 0.1)
        .unwrap_or(yearly);
    format!("{} {words}", decimal(count, 4))
}

pub(super) fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

/// Never rounds a few to none, or most to all.
pub(super) fn percent(share: f64) -> String {
    match 100.0 * share {
        percent if percent > 0.0 && percent < 0.1 => "<0.1%".to_owned(),
        percent if percent > 99.9 && percent < 100.0 => ">99.9%".to_owned(),
        percent => format!("{percent:.1}%"),
    }
}
