//! Rule metrics as upstream names and counts them: in units of cost, not in calls.

use std::sync::LazyLock;

use regex_automata::meta::Regex;

use super::statsd::Statsd;
use crate::limiter::{Decided, EXTRA_COUNTS, ExtraCounts};
use crate::model::Role;
use crate::model::text::printable;
use crate::policy::Node;
use crate::telemetry::{Column, CounterTable, Labels};

const METRIC_PREFIX: &str = "ratelimit_service_rate_limit_";
const METRICS: [&str; EXTRA_COUNTS] = [
    "ratelimit_service_rate_limit_total_hits",
    "ratelimit_service_rate_limit_within_limit",
    "ratelimit_service_rate_limit_near_limit",
    "ratelimit_service_rate_limit_over_limit",
    "ratelimit_service_rate_limit_shadow_mode",
    "ratelimit_service_rate_limit_total_negative_hits",
];

pub(super) struct RuleStats {
    series: CounterTable<EXTRA_COUNTS>,
    statsd: Option<Statsd>,
    replaces_dots: bool,
}

impl RuleStats {
    pub(super) fn new(statsd: Option<Statsd>, replaces_dots: bool) -> Self {
        let column = |metric| Column {
            metric,
            help: "Units of cost, as envoyproxy/ratelimit counts them.",
            label: None,
            starts_at_zero: true,
        };
        let series = CounterTable::new(&["domain", "key1", "key2"], METRICS.map(column), None);
        Self {
            series,
            statsd,
            replaces_dots,
        }
    }
}

impl ExtraCounts for RuleStats {
    fn name_level(&self, node: &Node, value: Option<&[u8]>) -> String {
        let key = printable(&*node.key, 256);
        let value = match value {
            Some(value) => printable(value, 256),
            None => printable(node.selector.text(), 256),
        };
        let level = if value.is_empty() {
            key
        } else {
            format!("{key}_{value}")
        };
        if self.replaces_dots {
            sanitize(&level.replace('.', "_"))
        } else {
            sanitize(&level)
        }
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
        if decided.fits {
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
        let labels = labels(domain, levels);
        if let Some(statsd) = &self.statsd {
            let rule = format!(
                "ratelimit.service.rate_limit.{}.{}",
                labels[0],
                levels.join(".")
            );
            for (metric, count) in METRICS
                .into_iter()
                .zip(counts)
                .filter(|(_, count)| *count > 0)
            {
                let stat = &metric[METRIC_PREFIX.len()..];
                (statsd.push)(statsd.key(&format!("{rule}.{stat}")), count);
            }
        }
        self.series.add(labels, counts);
    }

    fn keep_only(&self, rules: &mut dyn Iterator<Item = (String, Vec<String>)>) {
        self.series
            .keep_only(rules.map(|(domain, levels)| labels(&domain, &levels)));
    }

    fn render(&self, page: &mut String) {
        self.series.render(page);
    }
}

/// Upstream's labels have only the first two levels.
fn labels(domain: &str, levels: &[String]) -> Labels {
    let mut labels = vec![sanitize(&printable(domain, 256))];
    labels.extend(levels.iter().take(2).cloned());
    labels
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
