//! The headers that tell a caller where it stands. No text from a request or from a rule's path
//! goes into them.

use compact_str::{CompactString, ToCompactString};
use indexmap::IndexMap;
use serde::Serialize;

use super::settings::{HeaderStyle, RequestHeaders, ResponseSettings};
use crate::algorithm::Unit;
use crate::limiter::{Standing, Verdict};
use crate::model::clock::{Micros, whole_seconds};

const RETRY_AFTER: &str = "Retry-After";
const IETF_NAMES: [&str; 2] = ["RateLimit-Policy", "RateLimit"];

/// Its texts are short enough to need no allocation, of which a response would otherwise make six.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Header {
    pub key: CompactString,
    pub value: CompactString,
}

impl Header {
    fn new(key: impl Into<CompactString>, value: impl ToCompactString) -> Self {
        Self {
            key: key.into(),
            value: value.to_compact_string(),
        }
    }
}

/// The names of all headers that a caller can get, but for those that limits name.
pub(crate) fn header_names(settings: &ResponseSettings) -> Vec<String> {
    let mut names = match settings.headers {
        HeaderStyle::Separate => separate_names(settings).map(String::clone).into(),
        HeaderStyle::Ietf => IETF_NAMES.map(str::to_owned).into(),
        HeaderStyle::None => Vec::new(),
    };
    if settings.per_unit_headers {
        names.extend(
            Unit::ALL
                .iter()
                .flat_map(|unit| per_unit_names(unit.name())),
        );
    }
    names.push(RETRY_AFTER.to_owned());
    names
}

/// The headers for the caller.
pub(super) fn response_headers(verdict: &Verdict, settings: &ResponseSettings) -> Vec<Header> {
    let Some(headline) = verdict.headline() else {
        // A block has no limit to show, but may have an end.
        let wait = verdict
            .refusal
            .as_ref()
            .and_then(|refusal| refusal.retry_after);
        let is_wanted = settings.retry_after && settings.headers != HeaderStyle::None;
        return wait
            .filter(|_| is_wanted)
            .map(retry_after)
            .into_iter()
            .collect();
    };
    let mut headers = by_settings(headline, verdict, settings);
    for own in named_by_limits(verdict) {
        headers.retain(|usual| !usual.key.eq_ignore_ascii_case(&own.key));
        headers.push(own);
    }
    headers
}

/// The headers that limits name for themselves. Where several name the same, the tightest is shown.
fn named_by_limits(verdict: &Verdict) -> Vec<Header> {
    let mut shown: Vec<(&Standing, Header)> = Vec::new();
    for standing in verdict.enforced_standings() {
        let Some(names) = &standing.headers else {
            continue;
        };
        let names = [&names.limit, &names.remaining, &names.reset];
        for (name, number) in names.into_iter().zip(numbers(standing)) {
            let Some(name) = name else { continue };
            match shown
                .iter_mut()
                .find(|(_, header)| header.key.eq_ignore_ascii_case(name))
            {
                Some((other, _)) if !standing.is_tighter_than(other) => {}
                Some(looser) => *looser = (standing, Header::new(name, number)),
                None => shown.push((standing, Header::new(name, number))),
            }
        }
    }
    shown.into_iter().map(|(_, header)| header).collect()
}

fn by_settings(headline: &Standing, verdict: &Verdict, settings: &ResponseSettings) -> Vec<Header> {
    let mut headers = if settings.per_unit_headers {
        per_unit(verdict)
    } else {
        Vec::with_capacity(4)
    };
    match settings.headers {
        HeaderStyle::None => return headers,
        HeaderStyle::Separate => headers.extend(separate(headline, separate_names(settings))),
        HeaderStyle::Ietf => headers.extend(ietf(headline, verdict)),
    }
    if settings.retry_after && !verdict.is_allowed() {
        headers.push(retry_after(headline.reset_after));
    }
    headers
}

fn retry_after(wait: Micros) -> Header {
    Header::new(RETRY_AFTER, whole_seconds(wait))
}

/// The headers for the back end.
pub(super) fn request_headers(verdict: &Verdict, settings: &RequestHeaders) -> Vec<Header> {
    match verdict.headline().filter(|_| settings.enabled) {
        Some(headline) => separate(
            headline,
            [&settings.limit, &settings.remaining, &settings.reset],
        )
        .into(),
        None => Vec::new(),
    }
}

fn separate_names(settings: &ResponseSettings) -> [&String; 3] {
    [
        &settings.limit_header,
        &settings.remaining_header,
        &settings.reset_header,
    ]
}

fn separate(standing: &Standing, names: [&String; 3]) -> [Header; 3] {
    let numbers = numbers(standing);
    std::array::from_fn(|index| Header::new(names[index], numbers[index]))
}

/// The limit, what remains, and the seconds until the reset.
fn numbers(standing: &Standing) -> [u64; 3] {
    [
        standing.limit.capacity,
        standing.remaining,
        whole_seconds(standing.reset_after),
    ]
}

/// Lists every limit, as draft-ietf-httpapi-ratelimit-headers-11 does, with the headline first.
fn ietf(headline: &Standing, verdict: &Verdict) -> [Header; 2] {
    // A name may stand only once, so of several limits that share one, the tightest is shown.
    let mut by_name = IndexMap::from([(ietf_name(headline), headline)]);
    for standing in verdict.enforced_standings() {
        let shown = by_name.entry(ietf_name(standing)).or_insert(standing);
        if standing.is_tighter_than(shown) {
            *shown = standing;
        }
    }
    let list = |parameters: fn(&Standing) -> String| {
        let item = |(name, standing): (&String, &&Standing)| {
            format!("\"{name}\";{}", parameters(standing))
        };
        by_name.iter().map(item).collect::<Vec<_>>().join(", ")
    };
    let policies = list(|standing @ Standing { limit, .. }| {
        if standing.is_concurrent() {
            return format!("q={};qu=\"concurrent-requests\"", limit.count);
        }
        format!(
            "q={};w={}",
            limit.count,
            whole_seconds(limit.period.micros())
        )
    });
    let standings = list(|standing| {
        if standing.is_concurrent() && !standing.exhausted {
            return format!("r={}", standing.remaining);
        }
        format!(
            "r={};t={}",
            standing.remaining,
            whole_seconds(standing.reset_after)
        )
    });
    let [of_policies, of_standings] = IETF_NAMES;
    [
        Header::new(of_policies, policies),
        Header::new(of_standings, standings),
    ]
}

fn ietf_name(standing @ Standing { name, limit, .. }: &Standing) -> String {
    if !name.is_empty() {
        field_string(name)
    } else if standing.is_concurrent() {
        format!("{}-at-once", limit.count)
    } else {
        format!("{}-per-{}", limit.count, limit.period)
    }
}

/// For each unit that is some limit's whole period, the limit with least left.
fn per_unit(verdict: &Verdict) -> Vec<Header> {
    let mut by_unit = IndexMap::new();
    for standing in verdict.enforced_standings() {
        if let Some((1, unit)) = standing.limit.period.in_units()
            && !standing.is_concurrent()
        {
            let shown = by_unit.entry(unit.name()).or_insert(standing);
            if standing.remaining < shown.remaining {
                *shown = standing;
            }
        }
    }
    let pair = |(unit, standing): (&str, &Standing)| {
        let [limit, remaining] = per_unit_names(unit);
        [
            Header::new(limit, standing.limit.capacity),
            Header::new(remaining, standing.remaining),
        ]
    };
    by_unit.into_iter().flat_map(pair).collect()
}

fn per_unit_names(unit: &str) -> [String; 2] {
    let units = format!("{}{}s", unit[..1].to_uppercase(), &unit[1..]);
    [
        format!("RateLimit-Limit-{units}"),
        format!("RateLimit-Remaining-{units}"),
    ]
}

/// The inside of a structured-field string, which is printable ASCII.
fn field_string(name: &str) -> String {
    let ascii = percent_encoding::utf8_percent_encode(name, percent_encoding::CONTROLS).to_string();
    ascii.replace('\\', "\\\\").replace('"', "\\\"")
}
