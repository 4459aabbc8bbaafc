//! One limit of a node: checked, and with its defaults filled in.

use jiff::tz::TimeZone;

use super::spec::{ChargeMode, CostKind, LimitSpec};
use super::{Defaults, Diagnostics};
use crate::algorithm::{Algorithm, Calendar, Limit, MAX_LOG_COUNT, Period};
use crate::model::FailureMode;
use crate::model::text::quoted;
use crate::store::{LimitId, RuleId};

pub struct Rule {
    /// Numbers the rules of a policy from 0.
    pub index: usize,
    /// Unlike the index, this stays the same across reloads.
    pub id: RuleId,
    /// Stands for the rule in metrics: its name, or else where it is in the tree.
    pub label: Box<str>,
    pub(super) is_named: bool,
    /// `None` is unlimited.
    pub limit: Option<(Limit, LimitId)>,
    pub charge: ChargeMode,
    pub cost: Option<CostKind>,
    pub on_store_failure: FailureMode,
    pub replaces: Box<[String]>,
}

impl Rule {
    /// It is empty if the rule has none.
    pub fn name(&self) -> &str {
        if self.is_named { &self.label } else { "" }
    }

    /// `None` if the rule is unlimited.
    pub fn limit(&self) -> Option<&Limit> {
        self.limit.as_ref().map(|(limit, _)| limit)
    }

    /// `None` after an error. The index, the id and the label of an unnamed rule are left for the caller.
    pub(super) fn new(
        spec: LimitSpec,
        defaults: &Defaults,
        diagnostics: &mut Diagnostics,
    ) -> Option<Self> {
        // A YAML block ends with a line break.
        let clean = |name: &str| name.trim_end_matches('\n').to_owned();
        let name = clean(spec.name.as_deref().unwrap_or_default());
        if name.contains(char::is_control) {
            let message = format!(
                "the name {} has a control character, and names go into headers",
                quoted(&name)
            );
            diagnostics.error(spec.places.of("name"), message, "remove the character");
        }
        let replaces: Vec<String> = spec
            .replaces
            .iter()
            .flatten()
            .map(|replaced| clean(&replaced.name))
            .collect();
        if replaces.iter().any(String::is_empty) {
            diagnostics.error(
                spec.places.of("replaces"),
                "`replaces` has an empty name",
                "name the limit to replace",
            );
        } else if replaces.contains(&name) {
            diagnostics.error(
                spec.places.of("replaces"),
                "this limit replaces itself",
                "remove its own name",
            );
        }
        let limit = if spec.unlimited == Some(true) {
            if spec.unit.is_some() || spec.period.is_some() {
                let message = "an unlimited rule cannot have a `unit` or a `period`";
                diagnostics.error(
                    spec.places.of("unlimited"),
                    message,
                    "remove one or the other",
                );
            }
            None
        } else {
            Some(limit(&spec, defaults, diagnostics)?)
        };
        Some(Self {
            index: 0,
            id: RuleId::default(),
            is_named: !name.is_empty(),
            label: name.into(),
            limit: limit.map(|limit| (limit.clone(), LimitId::of(&limit))),
            charge: spec.charge.unwrap_or(defaults.charge),
            cost: spec.cost,
            on_store_failure: spec.on_store_failure.unwrap_or(defaults.on_store_failure),
            replaces: replaces.into(),
        })
    }
}

fn limit(spec: &LimitSpec, defaults: &Defaults, diagnostics: &mut Diagnostics) -> Option<Limit> {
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
