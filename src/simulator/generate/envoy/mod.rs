//! A whole Envoy configuration, with the filter that asks Penstock or the one that counts by
//! itself.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::rate::in_whole;
use super::{Configuration, File, Site};
use crate::algorithm::Limit;
use crate::limiter::timeout_for;

const USUAL_TIMEOUT: Duration = Duration::from_millis(20);
const USUAL_STREAM_IDLE_TIMEOUT: Duration = Duration::from_secs(300);
const SHORTEST_FILL_MILLIS: u64 = 50;
const LOCAL_CALLERS: u32 = 100_000;

pub(super) fn with_penstock(limit: &Limit, site: &Site) -> Configuration {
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
    let policy = format!(
        "domain: gateway
descriptors:
  - key: {}
    rate_limit:
      algorithm: {algorithm}
      requests_per_unit: {count}
      period: {period}
{burst}",
        descriptor_key(site)
    );
    let timeout = timeout_for(Duration::from_micros(limit.longest_delay())).max(USUAL_TIMEOUT);
    let filter = format!(
        include_str!("penstock_filter.tmpl"),
        timeout = timeout.as_secs_f64()
    );
    let cluster = cluster("penstock", site.grpc) + include_str!("grpc_cluster.tmpl");
    let idle = USUAL_STREAM_IDLE_TIMEOUT.as_secs();
    let notes = (timeout > USUAL_STREAM_IDLE_TIMEOUT).then(|| {
        format!("Envoy ends a request that waits over {idle}s; raise stream_idle_timeout, or lower the burst.")
    });
    Configuration {
        files: vec![
            File {
                name: "policy.yaml",
                text: policy,
            },
            bootstrap(site, &filter, &cluster),
        ],
        notes: notes.into_iter().collect(),
    }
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
    let filter = format!(
        include_str!("local_filter.tmpl"),
        callers = LOCAL_CALLERS,
        key = descriptor_key(site),
        capacity = limit.capacity,
        tokens = tokens,
        interval = interval.as_secs_f64(),
    );
    let note =
        format!("Each Envoy counts alone, and remembers only its latest {LOCAL_CALLERS} callers.");
    Ok(Configuration {
        files: vec![bootstrap(site, &filter, "")],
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

fn bootstrap(site: &Site, filter: &str, other_cluster: &str) -> File {
    let action = match &site.header {
        Some(name) => format!(
            "request_headers: {{header_name: \"{name}\", descriptor_key: {}}}",
            descriptor_key(site)
        ),
        None => "remote_address: {}".to_owned(),
    };
    let filter: String = filter
        .lines()
        .map(|line| format!("{:18}{line}\n", ""))
        .collect();
    let text = format!(
        include_str!("bootstrap.tmpl"),
        listen = socket(site.listen),
        filter = filter.trim(),
        action = action,
        clusters = (cluster("backend", site.backend) + other_cluster).trim(),
    );
    File {
        name: "envoy.yaml",
        text,
    }
}

fn cluster(name: &str, address: SocketAddr) -> String {
    format!(
        include_str!("cluster.tmpl"),
        name = name,
        address = socket(address)
    )
}

fn socket(address: SocketAddr) -> String {
    format!(
        "socket_address: {{address: \"{}\", port_value: {}}}",
        address.ip(),
        address.port()
    )
}
