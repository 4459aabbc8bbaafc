//! Pushes metrics to StatsD or DogStatsD.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::fmt::serde::unsigned_duration::friendly::compact::required as duration;
use metrics::{
    Counter, Gauge, Histogram, Key, KeyName, Label, Metadata, Recorder, SharedString, Unit,
};
use metrics_exporter_dogstatsd::DogStatsDBuilder;
use metrics_util::registry::{AtomicStorage, Registry};
use serde::{Deserialize, Serialize};

use crate::throttle::warn_throttled;

/// Of each timer, in each interval.
const MOST_SAMPLES: usize = 1_000;
const SEND_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StatsdProtocol {
    Udp,
    Tcp,
    /// Labels go as tags. Plain StatsD has none, so there they go into the name.
    Dogstatsd,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StatsdSettings {
    /// `host:port`.
    pub address: Option<String>,
    pub protocol: StatsdProtocol,
    #[serde(default)]
    pub tags: BTreeMap<String, String>,
    #[serde(with = "duration")]
    pub interval: Duration,
}

impl Default for StatsdSettings {
    fn default() -> Self {
        Self {
            address: None,
            protocol: StatsdProtocol::Udp,
            tags: BTreeMap::new(),
            interval: Duration::from_secs(10),
        }
    }
}

impl StatsdSettings {
    /// Starts a thread that pushes what is recorded. `None` without an address.
    pub(super) fn recorder(&self) -> Result<Option<Box<dyn Recorder + Send + Sync>>> {
        let Some(address) = self.address.clone() else {
            return Ok(None);
        };
        ensure!(
            !self.interval.is_zero(),
            "metrics.statsd.interval must not be 0"
        );
        if self.protocol == StatsdProtocol::Dogstatsd {
            let builder = DogStatsDBuilder::default()
                .with_remote_address(address)
                .context("metrics.statsd.address")?
                .with_flush_interval(self.interval)
                .with_global_labels(
                    self.tags
                        .iter()
                        .map(|(key, value)| Label::new(key.clone(), value.clone()))
                        .collect(),
                )
                .with_telemetry(false)
                // Names are cleaned by upstream's rules, which leave more alone than this would.
                .with_sanitization(false)
                .with_histogram_sampling(true)
                .send_histograms_as_distributions(false);
            return Ok(Some(Box::new(builder.build()?)));
        }
        let (plain, protocol, interval) = (
            Plain(Arc::new(Registry::atomic())),
            self.protocol,
            self.interval,
        );
        let (pushed, mut sent) = (Plain(plain.0.clone()), HashMap::new());
        std::thread::Builder::new()
            .name("statsd".to_owned())
            .spawn(move || {
                loop {
                    std::thread::sleep(interval);
                    if let Err(error) = send(&address, protocol, &pushed.lines(&mut sent)) {
                        // It is on by default in drop-in mode, where often nothing listens.
                        tracing::debug!(%error, address, "cannot send to StatsD");
                        if error.kind() != io::ErrorKind::ConnectionRefused {
                            warn_throttled!(%error, address, "cannot send to StatsD");
                        }
                    }
                }
            })?;
        Ok(Some(Box::new(plain)))
    }
}

/// The DogStatsD exporter cannot stand in for this: it has no TCP, and no `ms` timers.
struct Plain(Arc<Registry<Key, AtomicStorage>>);

impl Plain {
    /// What has changed since the counters stood at `sent`.
    fn lines(&self, sent: &mut HashMap<String, u64>) -> Vec<String> {
        let mut lines = Vec::new();
        self.0.visit_counters(|key, counter| {
            let total = counter.load(Ordering::Relaxed);
            let increase = total - sent.insert(key.name().to_owned(), total).unwrap_or(0);
            lines.extend((increase > 0).then(|| format!("{}:{increase}|c\n", key.name())));
        });
        self.0.visit_gauges(|key, gauge| {
            lines.push(format!(
                "{}:{}|g\n",
                key.name(),
                f64::from_bits(gauge.load(Ordering::Relaxed))
            ))
        });
        self.0.visit_histograms(|key, histogram| {
            let mut samples = Vec::new();
            histogram.clear_with(|some| samples.extend_from_slice(some));
            let step = samples.len().div_ceil(MOST_SAMPLES).max(1);
            let rate = if step > 1 {
                format!("|@{}", 1.0 / step as f64)
            } else {
                String::new()
            };
            lines.extend(
                samples
                    .iter()
                    .step_by(step)
                    .map(|sample| format!("{}:{sample:.3}|ms{rate}\n", key.name())),
            );
        });
        lines
    }
}

/// Looks the name up each time, since the receiver may come later than we do, or move.
fn send(address: &str, protocol: StatsdProtocol, lines: &[String]) -> io::Result<()> {
    let target = address
        .to_socket_addrs()?
        .min_by_key(SocketAddr::is_ipv6)
        .ok_or(io::ErrorKind::AddrNotAvailable)?;
    if protocol == StatsdProtocol::Tcp {
        let mut stream = TcpStream::connect_timeout(&target, SEND_TIMEOUT)?;
        stream.set_write_timeout(Some(SEND_TIMEOUT))?;
        return stream.write_all(lines.concat().as_bytes());
    }
    let any: SocketAddr = if target.is_ipv4() {
        (Ipv4Addr::UNSPECIFIED, 0).into()
    } else {
        (Ipv6Addr::UNSPECIFIED, 0).into()
    };
    let socket = UdpSocket::bind(any)?;
    lines
        .chunks(10)
        .try_for_each(|packet| socket.send_to(packet.concat().as_bytes(), target).map(drop))
}

impl Recorder for Plain {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        self.0
            .get_or_create_counter(key, |counter| counter.clone().into())
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        self.0
            .get_or_create_gauge(key, |gauge| gauge.clone().into())
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        self.0
            .get_or_create_histogram(key, |histogram| histogram.clone().into())
    }
}
