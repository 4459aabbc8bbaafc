//! What `/metrics` and StatsD show.

use std::net::UdpSocket;

use penstock::limiter::{Descriptor, Request};

use crate::load::request;
use crate::support::{PATIENCE, Penstock};

const POLICY: &str = "domain: test
descriptors:
  - {key: user, rate_limit: {unit: year, requests_per_unit: 1, burst: 10}}
  - {key: other, rate_limit: {name: other, unit: year, requests_per_unit: 1, burst: 99}}
  - {key: trial, shadow_mode: true, rate_limit: {unit: year, requests_per_unit: 0}}
  - {key: monitor, exempt: true}
  - {key: detailed, detailed_metric: true, rate_limit: {unit: year, requests_per_unit: 5}}
  - {key: route, value_to_metric: true, descriptors: [{key: token, rate_limit: {unit: year, requests_per_unit: 5}}]}
";

async fn series(penstock: &Penstock, name: &str) -> Vec<String> {
    let page = penstock.metrics().await;
    let mut lines: Vec<_> = page
        .lines()
        .filter(|line| line.starts_with(name) && !line.ends_with(" 0"))
        .map(|line| line[name.len()..].to_owned())
        .collect();
    lines.sort();
    lines
}

#[tokio::test]
async fn every_outcome_is_counted_under_its_rule() {
    let penstock = Penstock::serve(POLICY, &[]);
    for _ in 0..12 {
        penstock
            .call(request(&[
                ("user", "a"),
                ("other", "a"),
                ("trial", "a"),
                ("unknown", "a"),
            ]))
            .await
            .unwrap();
    }
    penstock
        .call(request(&[("user", "a"), ("monitor", "a")]))
        .await
        .unwrap();
    penstock
        .call(Request {
            domain: "elsewhere".into(),
            ..request(&[("user", "a")])
        })
        .await
        .unwrap();
    let decisions = [
        r#"{domain="test",rule="other",outcome="allowed"} 10"#,
        r#"{domain="test",rule="other",outcome="denied_elsewhere"} 2"#,
        r#"{domain="test",rule="trial",outcome="shadow_denied"} 12"#,
        r#"{domain="test",rule="user",outcome="allowed"} 10"#,
        r#"{domain="test",rule="user",outcome="denied"} 2"#,
    ];
    assert_eq!(
        series(&penstock, "penstock_decisions_total").await,
        decisions
    );
    assert_eq!(
        series(&penstock, "penstock_calls_total").await,
        [r#"{result="allowed"} 12"#, r#"{result="denied"} 2"#]
    );
    assert_eq!(
        series(&penstock, "penstock_near_limit_total").await,
        [r#"{domain="test",rule="user"} 2"#]
    );
    assert_eq!(
        series(&penstock, "penstock_unmatched_descriptors_total").await,
        [r#"{domain="(unknown)"} 1"#, r#"{domain="test"} 12"#]
    );
    assert_eq!(
        series(&penstock, "penstock_exempt_calls_total").await,
        [r#"{domain="test"} 1"#]
    );
}

#[tokio::test]
async fn values_reach_labels_only_where_a_rule_asks_escaped_and_under_a_cap() {
    let penstock = Penstock::serve(POLICY, &[("METRICS_MAX_DETAILED_LABELS", "2")]);
    let nested = Descriptor::new([("route", "/a"), ("token", "secret")]);
    penstock
        .call(Request::new(
            "test",
            [nested, Descriptor::new([("detailed", b"\"\n\xff")])],
        ))
        .await
        .unwrap();
    for value in 0..50 {
        penstock.passes("detailed", &value.to_string()).await;
    }
    let expected = [
        r#"{domain="test",rule="detailed (overflow)",outcome="allowed"} 50"#,
        r#"{domain="test",rule="detailed=\"\\n\\xff",outcome="allowed"} 1"#,
        r#"{domain="test",rule="route=/a, token",outcome="allowed"} 1"#,
    ];
    assert_eq!(
        series(&penstock, "penstock_decisions_total").await,
        expected
    );
}

#[tokio::test]
async fn overrides_and_unknown_domains_create_no_series() {
    let penstock = Penstock::serve(POLICY, &[("METRICS_UPSTREAM_NAMES", "true")]);
    let mut lines = Vec::new();
    for call in 0..=400 {
        let descriptor = |index| Descriptor {
            limit: Some("5/hour".parse().unwrap()),
            ..Descriptor::new([("detailed", format!("{call}-{index}"))])
        };
        penstock
            .call(Request::new("test", (0..250).map(descriptor)))
            .await
            .unwrap();
        penstock
            .call(Request::new(&call.to_string(), [descriptor(0)]))
            .await
            .unwrap();
        if call % 400 == 0 {
            lines.push(penstock.metrics().await.lines().count());
        }
    }
    assert_eq!(lines[0], lines[1]);
    assert_eq!(
        penstock
            .metric("penstock_decisions_total", &[r#"rule="(override)""#])
            .await,
        100_250.0
    );
}

/// Receives StatsD packets.
struct Statsd(UdpSocket);

impl Statsd {
    fn start() -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(socket)
    }

    fn port(&self) -> String {
        self.0.local_addr().unwrap().port().to_string()
    }

    fn wait_for(&self, beginnings: &[&str]) {
        let (mut received, mut packet, start) =
            (String::new(), [0; 9_000], std::time::Instant::now());
        while !beginnings
            .iter()
            .all(|beginning| received.lines().any(|line| line.starts_with(beginning)))
        {
            let length = self
                .0
                .recv(&mut packet)
                .ok()
                .filter(|_| start.elapsed() < PATIENCE)
                .expect(&received);
            received += str::from_utf8(&packet[..length]).unwrap();
        }
    }
}

#[tokio::test]
async fn statsd_gets_labels_in_the_name_and_dogstatsd_as_tags() {
    let styles = [
        ("udp", "penstock_decisions_total.test.user.allowed:1|c"),
        (
            "dogstatsd",
            "penstock_decisions_total:1|c|#domain:test,rule:user,outcome:allowed",
        ),
    ];
    for (protocol, expected) in styles {
        let statsd = Statsd::start();
        let address = format!("127.0.0.1:{}", statsd.port());
        let settings = [
            ("METRICS_STATSD_ADDRESS", &*address),
            ("METRICS_STATSD_PROTOCOL", protocol),
            ("METRICS_STATSD_INTERVAL", "100ms"),
        ];
        let penstock = Penstock::serve(POLICY, &settings);
        penstock.passes("user", "a").await;
        statsd.wait_for(&[expected]);
    }
}
