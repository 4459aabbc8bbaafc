//! Pushes metrics to StatsD or DogStatsD.

use std::collections::HashMap;
use std::io::{self, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use metrics::{
    Counter, Gauge, Histogram, Key, KeyName, Label, Level, Metadata, Recorder, SharedString, Unit,
};
use metrics_exporter_dogstatsd::DogStatsDBuilder;
use metrics_util::registry::{AtomicStorage, Registry};
use parking_lot::Mutex;

use super::renaming::SharedRecorder;
use crate::model::throttle::warn_throttled;
use crate::telemetry::{Push, StatsdProtocol, StatsdSettings};

/// Of each timer, in each interval.
const MOST_SAMPLES: usize = 1_000;
const SEND_TIMEOUT: Duration = Duration::from_secs(5);

static METADATA: Metadata = Metadata::new(module_path!(), Level::INFO, None);

#[derive(Clone)]
pub(super) struct Statsd {
    pub recorder: SharedRecorder,
    /// For counters that come and go with the policy.
    pub push: Push,
    has_tags: bool,
    /// Plain StatsD has no tags, so upstream spells them out at the end of each name.
    suffix: String,
}

impl Statsd {
    /// Starts a thread that pushes what is recorded. `None` without an address.
    pub(super) fn start(settings: &StatsdSettings) -> Result<Option<Self>> {
        let Some(address) = settings.address.clone() else {
            return Ok(None);
        };
        ensure!(
            !settings.interval.is_zero(),
            "metrics.statsd.interval must not be 0"
        );
        if settings.protocol == StatsdProtocol::Dogstatsd {
            let recorder = start_dogstatsd(address, settings)?;
            let pushed = recorder.clone();
            let push =
                move |key: Key, count| pushed.register_counter(&key, &METADATA).increment(count);
            return Ok(Some(Self {
                recorder,
                push: Arc::new(push),
                has_tags: true,
                suffix: String::new(),
            }));
        }
        let suffix = settings
            .tags
            .iter()
            .map(|(key, value)| format!(".__{key}={value}"));
        let recorder = start_plain(address, settings)?;
        Ok(Some(Self {
            recorder: recorder.clone(),
            push: Arc::new(move |key, count| recorder.push(&key, count)),
            has_tags: false,
            suffix: suffix.collect(),
        }))
    }

    pub(super) fn key(&self, name: &str) -> Key {
        Key::from_name(format!("{name}{}", self.suffix))
    }

    /// One of our own series. Its labels become tags, or else their values go into its name.
    pub(crate) fn our_key(&self, key: &Key) -> Key {
        let clean = |label: &Label| {
            label
                .value()
                .replace([':', '|', ',', '.', ' ', '#', '@'], "_")
        };
        if self.has_tags {
            let tags = key
                .labels()
                .map(|label| Label::new(label.key().to_owned(), clean(label)));
            return Key::from_parts(key.name_shared(), tags.collect::<Vec<_>>());
        }
        let values: String = key
            .labels()
            .map(|label| format!(".{}", clean(label)))
            .collect();
        self.key(&format!("{}{values}", key.name()))
    }
}

fn start_dogstatsd(address: String, settings: &StatsdSettings) -> Result<SharedRecorder> {
    let tags = settings
        .tags
        .iter()
        .map(|(key, value)| Label::new(key.clone(), value.clone()));
    let recorder = DogStatsDBuilder::default()
        .with_remote_address(address)
        .context("metrics.statsd.address")?
        .with_flush_interval(settings.interval)
        .with_global_labels(tags.collect())
        .with_telemetry(false)
        // Names are cleaned by upstream's rules, which leave more alone than this would.
        .with_sanitization(false)
        .with_histogram_sampling(true)
        .send_histograms_as_distributions(false)
        .build()?;
    Ok(Arc::new(recorder))
}

fn start_plain(address: String, settings: &StatsdSettings) -> Result<Arc<Plain>> {
    let StatsdSettings {
        protocol, interval, ..
    } = *settings;
    let recorder = Arc::new(Plain {
        registry: Registry::atomic(),
        pushed: Mutex::default(),
    });
    let pushed = recorder.clone();
    let mut sent = HashMap::new();
    std::thread::Builder::new()
        .name("statsd".to_owned())
        .spawn(move || {
            loop {
                std::thread::sleep(interval);
                match send(&address, protocol, &pushed.lines(&mut sent)) {
                    Ok(()) => {}
                    // It is on by default in drop-in mode, where often nothing listens.
                    Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                        tracing::debug!(%error, address, "cannot send to StatsD");
                    }
                    Err(error) => warn_throttled!(%error, address, "cannot send to StatsD"),
                }
            }
        })?;
    Ok(recorder)
}

/// The DogStatsD exporter cannot stand in for this: it has no TCP, and no `ms` timers.
struct Plain {
    registry: Registry<Key, AtomicStorage>,
    /// These increases are forgotten once they are sent.
    pushed: Mutex<HashMap<String, u64>>,
}

impl Plain {
    fn push(&self, key: &Key, count: u64) {
        let mut pushed = self.pushed.lock();
        let increase = pushed.entry(key.name().to_owned()).or_default();
        *increase = increase.saturating_add(count);
    }

    /// What has changed since the counters stood at `sent`.
    fn lines(&self, sent: &mut HashMap<String, u64>) -> Vec<String> {
        let pushed = std::mem::take(&mut *self.pushed.lock());
        let mut lines: Vec<_> = pushed
            .iter()
            .map(|(name, increase)| format!("{name}:{increase}|c\n"))
            .collect();
        self.registry.visit_counters(|key, counter| {
            let total = counter.load(Ordering::Relaxed);
            let increase = total - sent.insert(key.name().to_owned(), total).unwrap_or(0);
            lines.extend((increase > 0).then(|| format!("{}:{increase}|c\n", key.name())));
        });
        self.registry.visit_gauges(|key, gauge| {
            lines.push(format!(
                "{}:{}|g\n",
                key.name(),
                f64::from_bits(gauge.load(Ordering::Relaxed))
            ))
        });
        self.registry.visit_histograms(|key, histogram| {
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
        self.registry
            .get_or_create_counter(key, |counter| counter.clone().into())
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        self.registry
            .get_or_create_gauge(key, |gauge| gauge.clone().into())
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        self.registry
            .get_or_create_histogram(key, |histogram| histogram.clone().into())
    }
}
