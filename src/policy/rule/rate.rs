//! Checks the keys that make a rate.

use jiff::tz::TimeZone;

use crate::algorithm::{Algorithm, Calendar, Limit, MAX_LOG_COUNT, Period};
use crate::model::text::quoted;
use crate::policy::spec::LimitSpec;
use crate::policy::{Defaults, Diagnostics};

/// `None` after an error.
pub(super) fn rate(
    spec: &LimitSpec,
    defaults: &Defaults,
    diagnostics: &mut Diagnostics,
) -> Option<Limit> {
    let places = &spec.places;
    let period = period(spec, diagnostics)?;
    if spec.requests_per_unit.is_none() && !places.has("requests_per_unit") {
        let message = "without `requests_per_unit` this limit is 0, and refuses everything";
        diagnostics.warn(places.start, message, "add `requests_per_unit`");
    }
    let count = spec.requests_per_unit.unwrap_or(0);
    let algorithm = spec
        .algorithm
        .unwrap_or_else(|| defaults.algorithm_for(period, spec.burst.is_some()));
    if algorithm == Algorithm::SlidingWindowLog && count > MAX_LOG_COUNT {
        let message = format!(
            "a sliding_window_log remembers every request, so it can count at most {MAX_LOG_COUNT}"
        );
        diagnostics.error(
            places.of("requests_per_unit"),
            message,
            "use `algorithm: sliding_window_counter`",
        );
    }
    let at = places.of("burst");
    match spec.burst {
        Some(_) if !algorithm.is_bucket() => {
            diagnostics.error(
                at,
                format!("a {algorithm} has no `burst`"),
                "remove it, or set `algorithm: gcra`",
            );
        }
        Some(0) if count > 0 => {
            diagnostics.error(
                at,
                "`burst` is the whole capacity, so with 0 nothing passes",
                "write 1 for no burst",
            );
        }
        Some(1..)
            if spec.requests_per_unit == Some(0)
                || !places.has("requests_per_unit") && count == 0 =>
        {
            diagnostics.error(
                at,
                "with a limit of 0, this `burst` would never refill",
                "remove `burst`",
            );
        }
        _ => {}
    }
    let limit = Limit::new(algorithm, count, period).with_burst(spec.burst.unwrap_or(count));
    Some(Limit {
        calendar: calendar(spec, &limit, defaults, diagnostics),
        ..limit
    })
}

fn period(spec: &LimitSpec, diagnostics: &mut Diagnostics) -> Option<Period> {
    let places = &spec.places;
    match (spec.period, spec.unit, spec.unit_multiplier) {
        (Some(period), None, None) => return Some(period),
        (Some(_), ..) => {
            diagnostics.error(
                places.of("period"),
                "`period` says the same as `unit` and `unit_multiplier`",
                "keep one",
            );
        }
        (None, Some(unit), multiplier) => match Period::of(multiplier.unwrap_or(1), unit) {
            Ok(period) => return Some(period),
            Err(error) => diagnostics.error(
                places.of("unit_multiplier"),
                error.to_string(),
                "change `unit_multiplier`",
            ),
        },
        _ if ["unit", "period"].iter().any(|key| places.has(key)) => {}
        _ => diagnostics.error(
            places.start,
            "this limit has no period",
            "add `unit: minute`, or `period: 10s`",
        ),
    }
    None
}

fn calendar(
    spec: &LimitSpec,
    limit: &Limit,
    defaults: &Defaults,
    diagnostics: &mut Diagnostics,
) -> Option<Calendar> {
    let at = spec.places.of("time_zone");
    let zone = spec
        .time_zone
        .as_deref()
        .map_or(Some(TimeZone::UTC), |name| {
            let zone = TimeZone::get(name.trim()).ok();
            if zone.is_none() {
                diagnostics.error(
                    at,
                    format!("unknown time zone {}", quoted(name)),
                    "use an IANA name, such as Europe/Paris",
                );
            }
            zone
        })?;
    let wanted = spec
        .calendar
        .unwrap_or(defaults.wants_calendar(limit.period) || spec.time_zone.is_some());
    let calendar = Calendar::new(limit.period, zone)
        .filter(|_| wanted && limit.algorithm == Algorithm::FixedWindow);
    if calendar.is_none() && (spec.time_zone.is_some() || spec.calendar == Some(true)) {
        let key = if spec.time_zone.is_some() {
            "time_zone"
        } else {
            "calendar"
        };
        let message = format!(
            "`{key}` needs a fixed_window of one day, week, month or year that follows the calendar"
        );
        diagnostics.error(
            spec.places.of(key),
            message,
            format!("remove it, or change this limit ({limit})"),
        );
    }
    calendar
}
