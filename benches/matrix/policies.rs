//! The policies that are measured, all in the domain `bench`.

use std::net::Ipv4Addr;

use penstock::algorithm::Algorithm;

/// The slow refill keeps every counter alive in the store, and the burst lets every call pass.
pub const ROOMY: &str = "{unit: hour, requests_per_unit: 60, burst: 1000000000}";
pub const KEYS: [&str; 10] = ["user", "k1", "k2", "k3", "k4", "k5", "k6", "k7", "k8", "k9"];

fn policy(rules: impl Iterator<Item = (String, String)>) -> String {
    let rules: String = rules
        .map(|(selector, limit)| format!("  - {{{selector}, rate_limit: {limit}}}\n"))
        .collect();
    format!("domain: bench\ndescriptors:\n{rules}")
}

/// `limit` on `user`, and room on every other key.
pub fn with_user_limit(limit: &str) -> String {
    policy(KEYS.iter().map(|key| {
        (
            format!("key: {key}"),
            if *key == "user" { limit } else { ROOMY }.to_owned(),
        )
    }))
}

/// So many for each user, with no refill to speak of.
pub fn tight(count: u64) -> String {
    with_user_limit(&format!(
        "{{unit: year, requests_per_unit: 1, burst: {count}}}"
    ))
}

pub fn of_algorithm(algorithm: Algorithm) -> String {
    let size = match algorithm {
        Algorithm::Gcra | Algorithm::TokenBucket => "requests_per_unit: 60, burst: 1000000000",
        Algorithm::SlidingWindowLog => "requests_per_unit: 10000",
        // So fast that a leaky bucket holds nobody.
        _ => "requests_per_unit: 1000000000",
    };
    with_user_limit(&format!("{{unit: hour, algorithm: {algorithm}, {size}}}"))
}

#[derive(Clone, Copy)]
pub enum RuleKind {
    Exact,
    Prefix,
    Range,
}

impl RuleKind {
    pub const ALL: [Self; 3] = [Self::Exact, Self::Prefix, Self::Range];

    pub fn name(self) -> &'static str {
        ["exact values", "prefixes", "CIDR ranges"][self as usize]
    }

    /// For `penstock bench --descriptor`.
    pub fn template(self) -> &'static str {
        ["user=caller-{}", "user=/shops/{}/orders", "user={ip}"][self as usize]
    }

    /// What `penstock bench` makes of the template.
    pub fn value(self, caller: u32) -> String {
        let address = Ipv4Addr::from_bits(caller.wrapping_mul(2_654_435_761)).to_string();
        self.template()["user=".len()..]
            .replace("{}", &caller.to_string())
            .replace("{ip}", &address)
    }

    /// A rule for each of the first callers, and one for the rest, so that the counters are as many
    /// at any size.
    pub fn policy(self, rules: u32) -> String {
        let selector = |caller| match self {
            Self::Exact => format!("value: {}", self.value(caller)),
            Self::Prefix => format!("value: /shops/{caller}/*"),
            Self::Range => format!("cidr: {}/{}", self.value(caller), 24 + caller % 9),
        };
        let rest = if matches!(self, Self::Range) {
            "cidr: 0.0.0.0/0"
        } else {
            "value: '*'"
        };
        let selectors = (1..rules).map(selector).chain([rest.to_owned()]);
        policy(selectors.map(|selector| (format!("key: user, {selector}"), ROOMY.to_owned())))
    }
}
