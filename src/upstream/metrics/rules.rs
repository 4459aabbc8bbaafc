//! Rule metrics as upstream names and counts them: in units of cost, not in calls.

use std::sync::LazyLock;

use metrics::{Key, Label, Level, Metadata};
use regex_automata::meta::Regex;

use super::renaming::SharedRecorder;
use super::statsd::Statsd;
use crate::limiter::{Decided, EXTRA_COUNTS, ExtraCounts};
use crate::model::Role;
use crate::model::text::printable;
use crate::policy::Node;

const STATS: [&str; EXTRA_COUNTS] = [
    "total_hits",
    "within_limit",
    "near_limit",
    "over_limit",
    "shadow_mode",
    "total_negative_hits",
];

static METADATA: Metadata = Metadata::new(module_path!(), Level::INFO, None);

pub(super) struct RuleStats {
    pub prometheus: SharedRecorder,
    pub statsd: Option<Statsd>,
}

impl ExtraCounts for RuleStats {
    fn name_level(&self, node: &Node, value: Option<&[u8]>) -> String {
        let key = printable(&node.key, 256);
        let value = match value {
            Some(value) => printable(value, 256),
            None => printable(node.selector.text(), 256),
        };
        sanitize(&if value.is_empty() {
            key
        } else {
            format!("{key}_{value}")
        })
    }

    fn of_charge(&self, decided: &Decided, held: u64, near: u64) -> [u64; EXTRA_COUNTS] {
        let terms = &decided.charge.terms;
        let cost = terms.cost;
        if !terms.needs_room() {
            return [0, 0, 0, 0, 0, cost];
        }
        let reading = decided.reading;
        let was_recorded = terms.takes_effect(reading.spent);
        // A counter stops at its ceiling, so this is too low only for a cost beyond a whole limit.
        let before = if was_recorded {
            held.saturating_sub(cost)
        } else {
            held
        };
        let near_limit =
            |under_the_limit: u64| (before + under_the_limit).saturating_sub(near.max(before));
        if reading.fits {
            return [cost, cost, near_limit(cost), 0, 0, 0];
        }
        let room = match reading.snapshot {
            Some(_) => terms
                .limit
                .capacity
                .saturating_sub(before)
                .min(cost.saturating_sub(1)),
            None => 0,
        };
        let over = cost - room;
        let in_shadow = if decided.charge.role == Role::Shadow {
            over
        } else {
            0
        };
        [cost, 0, near_limit(room), over, in_shadow, 0]
    }

    fn publish(&self, domain: &str, levels: &[String], counts: [u64; EXTRA_COUNTS]) {
        let domain = sanitize(&printable(domain, 256));
        let mut labels = vec![Label::new("domain", domain.clone())];
        for (name, level) in ["key1", "key2"].into_iter().zip(levels) {
            labels.push(Label::new(name, level.clone()));
        }
        for (stat, count) in STATS.into_iter().zip(counts) {
            let key = Key::from_parts(
                format!("ratelimit_service_rate_limit_{stat}"),
                labels.clone(),
            );
            self.prometheus
                .register_counter(&key, &METADATA)
                .increment(count);
            if let Some(statsd) = &self.statsd {
                let path = levels.join(".");
                let key = statsd.key(&format!(
                    "ratelimit.service.rate_limit.{domain}.{path}.{stat}"
                ));
                statsd
                    .recorder
                    .register_counter(&key, &METADATA)
                    .increment(count);
            }
        }
    }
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
