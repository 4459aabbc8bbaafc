//! A real proxy's own log replays to the refusals that the service gave.

use crate::replay::replay;
use crate::support::{Gateway, Penstock, backend, wait_until};

/// Nothing refills while a test runs.
const POLICY: &str = r#"domain: shop
keys: {path: {from: path}, remote_address: {from: address}, token: {from: "query:token"}}
descriptors:
  - key: path
    value: /login
    descriptors: [{key: remote_address, rate_limit: {unit: year, requests_per_unit: 1, burst: 4}}]
  - {key: token, rate_limit: {unit: year, requests_per_unit: 1, burst: 6}}"#;
const REQUESTS: usize = 60;

/// `logging` goes after the line that has `after`, and makes the proxy log among its own messages.
async fn replays_to_the_same_refusals(proxy: &str, after: &str, logging: &str) {
    let service = Penstock::serve(POLICY, &[]);
    let edit = |config: String| {
        assert!(config.contains(after));
        config
            .replacen(after, &format!("{after}{logging}"), 1)
            .replace("access_log off;", "")
    };
    let gateway = Gateway::edited(proxy, &service, backend().await, &[], "", edit);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut refused = 0;
    for number in 1..=REQUESTS {
        let path = rng
            .choice(["/login", "//login", "/%6cogin", "/other"])
            .unwrap();
        let query = rng.choice(["", "token=a", "token=%61", "token=b"]).unwrap();
        let line = format!("GET {path}?sent&{query}");
        let answer = gateway
            .send(
                rng.u8(2..5),
                &line,
                b"user-agent: a \"b\" c\nx-forwarded-for: 192.0.2.1",
            )
            .await;
        refused += u64::from(answer.status == 429);
        // A proxy logs after it has answered, and the next request must not overtake this one there.
        wait_until("the request is logged", || {
            gateway.process.log().matches("?sent").count() >= number
        });
    }
    assert!((15..45).contains(&refused), "{refused}");

    let output = replay(POLICY, gateway.process.log(), "--format json");
    assert_eq!(output.code, 0, "{}", output.stderr);
    let findings = output.json();
    assert_eq!(findings["refused"], refused);
    for rule in findings["rules"].as_array().unwrap() {
        let labels = [&*format!("rule={}", rule["rule"]), r#"outcome="denied""#];
        let live = service.metric("penstock_decisions_total", &labels).await;
        assert_eq!(rule["refused"].as_f64(), Some(live), "{rule}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy"]
async fn envoy() {
    let logger = r#"{name: log, typed_config: {"@type": type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StdoutAccessLog"#;
    let json = r#", log_format: {json_format: {start_time: "%START_TIME%", path: "%REQ(:PATH)%", downstream_remote_address: "%DOWNSTREAM_REMOTE_ADDRESS%"}}"#;
    for format in ["", json] {
        let logging = format!("\n{:16}access_log: [{logger}{format}}}}}]", "");
        replays_to_the_same_refusals("envoy", "use_remote_address: true", &logging).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs NGINX"]
async fn nginx() {
    replays_to_the_same_refusals("nginx", "http {", "access_log /dev/stdout;").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Caddy"]
async fn caddy() {
    replays_to_the_same_refusals("caddy", "bind 127.0.0.1", "\nlog {\noutput stdout\n}").await;
}

mod traefik {
    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs Traefik"]
    async fn in_json_and_in_its_common_format() {
        for format in ["json", "common"] {
            let logging = format!("\naccessLog: {{format: {format}}}");
            super::replays_to_the_same_refusals("traefik", "checkNewVersion: false", &logging)
                .await;
        }
    }
}
