//! A whole Envoy configuration, with the filter that asks Penstock or the one that counts by
//! itself.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use super::rate::in_whole;
use super::site::Site;
use crate::algorithm::Limit;
use crate::connect::{Configuration, File, Proxy, Setup, render};
use crate::policy::{Defaults, Policy};

const SHORTEST_FILL_MILLIS: u64 = 50;
const LOCAL_CALLERS: u32 = 100_000;

pub(super) fn with_penstock(limit: &Limit, site: &Site) -> Result<Configuration> {
    let Limit {
        algorithm,
        count,
        capacity,
        period,
        ..
    } = limit;
    let burst = if algorithm.is_bucket() {
        format!("      burst: {capacity}\n")
    } else {
        String::new()
    };
    let key = descriptor_key(site);
    let source = site
        .header
        .as_ref()
        .map_or("address".to_owned(), |name| format!("\"header:{name}\""));
    let text = format!(
        "domain: gateway
keys:
  {key}: {{from: {source}}}
descriptors:
  - key: {key}
    rate_limit:
      algorithm: {algorithm}
      requests_per_unit: {count}
      period: {period}
{burst}"
    );
    let policy = Policy::parse(&text, &Defaults::default()).into_result()?;
    let setup = Setup {
        addresses: site.addresses.clone(),
        penstock: site.grpc.clone(),
        when_down: None,
        trusted_hops: 0,
        store_timeout: Duration::ZERO,
        response_headers: Vec::new(),
    };
    let mut configuration = Proxy::Envoy.connect(&policy, &policy.domains()[0], &setup)?;
    configuration.files.insert(
        0,
        File {
            name: "policy.yaml",
            text,
        },
    );
    Ok(configuration)
}

pub(super) fn local(limit: &Limit, site: &Site) -> Result<Configuration> {
    // The bucket fills continuously, so a longer interval with more tokens is the same limit.
    let (tokens, millis) = in_whole(1_000, limit);
    let factor = SHORTEST_FILL_MILLIS.div_ceil(millis);
    let (tokens, interval) = (
        tokens.saturating_mul(factor),
        Duration::from_millis(millis * factor),
    );
    ensure!(
        u32::try_from(tokens.max(limit.capacity)).is_ok(),
        "Envoy's local rate limit counts to {} at most; use a shorter period or a smaller burst",
        u32::MAX
    );
    let facts = json!({
        "listen": site.addresses.listen,
        "backend": site.addresses.backend,
        "header": site.header,
        "key": descriptor_key(site),
        "callers": LOCAL_CALLERS,
        "capacity": limit.capacity,
        "tokens": tokens,
        "interval": interval.as_secs_f64(),
    });
    let note =
        format!("Each Envoy counts alone, and remembers only its latest {LOCAL_CALLERS} callers.");
    Ok(Configuration {
        files: vec![render("envoy.yaml", include_str!("envoy-local.j2"), facts)?],
        notes: vec![note],
    })
}

fn descriptor_key(site: &Site) -> &'static str {
    if site.header.is_some() {
        "caller"
    } else {
        "remote_address"
    }
}
