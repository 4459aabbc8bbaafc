//! Rule metrics as envoyproxy/ratelimit names and counts them: in units of cost, not in calls.

use std::sync::LazyLock;

use regex_automata::meta::Regex;

use crate::limiter::Answer;
use crate::policy::Node;
use crate::store::{Charge, Role};
use crate::text::printable;

pub(super) const STATS: [&str; 6] = [
    "total_hits",
    "within_limit",
    "near_limit",
    "over_limit",
    "shadow_mode",
    "total_negative_hits",
];

/// Holds a rule's whole dotted path. StatsD puts it in the name, and Prometheus leaves it out.
pub const UPSTREAM_PATH_LABEL: &str = "statsd_path";

/// One level of a rule's name, with `value` in place of what the policy says.
pub(super) fn level(node: &Node, value: Option<&[u8]>) -> String {
    let value = value.map_or_else(
        || printable(node.selector.text(), 256),
        |value| printable(value, 256),
    );
    let key = printable(&node.key, 256);
    sanitize(&if value.is_empty() {
        key
    } else {
        format!("{key}_{value}")
    })
}

fn sanitize(text: &str) -> String {
    static IPV4: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"([0-9]{1,3}\.){3}[0-9]{1,3}").ok());
    let mut clean = text.replace([':', '|'], "_");
    for address in IPV4.iter().flat_map(|pattern| pattern.find_iter(text)) {
        clean.replace_range(address.range(), &text[address.range()].replace('.', "_"));
    }
    clean
}

/// What one charge adds to each of [`STATS`], given the units `held` after it and the threshold of being `near`.
pub(super) fn hits(
    Charge { terms, role, .. }: &Charge,
    answer: &Answer,
    held: u64,
    near: u64,
) -> [u64; STATS.len()] {
    let (cost, capacity) = (terms.cost, terms.limit.capacity);
    if !terms.needs_room() {
        return [0, 0, 0, 0, 0, cost];
    }
    let recorded = terms.always || answer.reading().is_some_and(|reading| reading.spent);
    let before = if recorded {
        held.saturating_sub(cost)
    } else {
        held
    };
    if answer.fits() {
        return [
            cost,
            cost,
            (before + cost).saturating_sub(near.max(before)),
            0,
            0,
            0,
        ];
    }
    // A counter stops at its ceiling, so `before` is too low only for a cost beyond a whole limit.
    let room = if answer.reading().is_some() {
        capacity.saturating_sub(before).min(cost.saturating_sub(1))
    } else {
        0
    };
    let over = cost - room;
    [
        cost,
        0,
        (before + room).saturating_sub(near.max(before)),
        over,
        if *role == Role::Shadow { over } else { 0 },
        0,
    ]
}

pub(super) fn publish(domain: &str, levels: &[String], counts: &[u64]) {
    let domain = sanitize(&printable(domain, 256));
    let mut labels = vec![
        (
            UPSTREAM_PATH_LABEL,
            format!("{domain}.{}", levels.join(".")),
        ),
        ("domain", domain),
    ];
    labels.extend(["key1", "key2"].into_iter().zip(levels.iter().cloned()));
    for (stat, count) in STATS.into_iter().zip(counts) {
        metrics::counter!(format!("ratelimit_service_rate_limit_{stat}"), &labels)
            .increment(*count);
    }
}
