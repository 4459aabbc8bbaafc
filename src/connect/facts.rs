//! What the templates print.

use std::time::Duration;

use anyhow::{Result, anyhow};
use indexmap::{IndexMap, IndexSet};
use serde::Serialize;

use super::envoy::{self, RateLimit};
use super::setup::{Addresses, Endpoint, Setup};
use crate::limiter::timeout_for;
use crate::model::text::quoted;
use crate::policy::sources::{self, Estimate, KeySource, TrueCost};
use crate::policy::{Domain, Policy, Rule};

/// Envoy's own default of 20 ms would take one pause of a busy machine for an outage.
const LEAST_GRPC_TIMEOUT: Duration = Duration::from_millis(100);
const ENVOYS_USUAL_IDLE_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Serialize)]
pub(super) struct Facts<'a> {
    domain: &'a str,
    #[serde(flatten)]
    addresses: &'a Addresses,
    penstock: &'a Endpoint,
    /// Whether requests pass while Penstock is down.
    lets_through: bool,
    trusted_hops: usize,
    /// The request headers that values come from.
    counted_headers: Vec<&'a str>,
    /// Those, and all others that a decision reads.
    needed_headers: IndexSet<&'a str>,
    cookies: IndexSet<&'a str>,
    /// The response trailers that true costs come from.
    trailers: IndexSet<&'a str>,
    /// The headers that a caller can get.
    response_headers: Vec<&'a str>,
    /// How long `/check` may take.
    http_timeout_ms: u128,
    /// The rest is for Envoy.
    grpc_timeout_s: f64,
    /// It is set only if a leaky bucket holds requests for longer than Envoy would keep them.
    idle_timeout_s: Option<u64>,
    /// It is set only if there are receipts, which must be back before they expire.
    route_timeout_s: Option<f64>,
    rate_limits: Vec<RateLimit>,
}

impl<'a> Facts<'a> {
    pub(super) fn new(
        policy: &'a Policy,
        domain: &'a Domain,
        setup: &'a Setup,
        lets_through: bool,
    ) -> Result<Self> {
        let rules = || policy.rules_of(domain);
        let delays = rules()
            .filter_map(Rule::limit)
            .map(|limit| limit.longest_delay());
        let longest_delay = Duration::from_micros(delays.max().unwrap_or(0));
        let grpc_timeout = timeout_for(longest_delay).max(LEAST_GRPC_TIMEOUT);
        let shortest_claim = rules()
            .filter_map(Rule::hold_for)
            .map(|time| time.micros())
            .min();

        let counted_headers: Vec<_> = domain
            .keys
            .headers
            .iter()
            .map(|name| name.as_str())
            .collect();
        let mut needed_headers: IndexSet<_> = counted_headers.iter().copied().collect();
        let mut cookies = IndexSet::new();
        let mut trailers = IndexSet::new();
        for key in domain.keys.iter() {
            if let Some(Estimate::Header(name)) = &key.estimate {
                needed_headers.insert(name.as_str());
            }
            if let Some(KeySource::Cookie(name)) = &key.source {
                needed_headers.insert("cookie");
                cookies.insert(name.as_str());
            }
            if let Some(TrueCost::Trailer(name)) = &key.true_cost {
                trailers.insert(name.as_str());
            }
        }
        Ok(Self {
            domain: &domain.name,
            addresses: &setup.addresses,
            penstock: &setup.penstock,
            lets_through,
            trusted_hops: setup.trusted_hops,
            counted_headers,
            needed_headers,
            cookies,
            trailers,
            response_headers: response_headers(setup, rules())?,
            http_timeout_ms: timeout_for(longest_delay + setup.store_timeout).as_millis(),
            grpc_timeout_s: grpc_timeout.as_secs_f64(),
            idle_timeout_s: (grpc_timeout >= ENVOYS_USUAL_IDLE_TIMEOUT)
                .then(|| grpc_timeout.as_secs() + 1),
            route_timeout_s: shortest_claim
                .map(|micros| Duration::from_micros(micros).as_secs_f64()),
            rate_limits: envoy::rate_limits(&domain.keys.sequences),
        })
    }
}

/// Each name stands once, whatever its letter case.
fn response_headers<'a>(
    setup: &'a Setup,
    rules: impl Iterator<Item = &'a Rule>,
) -> Result<Vec<&'a str>> {
    let of_limits = rules
        .filter_map(Rule::headers)
        .flat_map(|names| [&names.limit, &names.remaining, &names.reset]);
    let mut names = IndexMap::new();
    for name in setup.response_headers.iter().chain(of_limits.flatten()) {
        let lowercase = sources::header(name)
            .map_err(|fix| anyhow!("cannot pass on the header {}; {fix}", quoted(name)))?;
        names.entry(lowercase).or_insert(name.as_str());
    }
    Ok(names.into_values().collect())
}
