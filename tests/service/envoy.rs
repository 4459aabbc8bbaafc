//! Through a real Envoy, with the configuration in `deploy/envoy`.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::process::Signal;

use crate::support::{Envoy, Penstock, Redis, eventually, free_port};

const DEPLOYED_POLICY: &str = include_str!("../../deploy/envoy/policy.yaml");
const KEY: (&str, &[u8]) = ("x-api-key", b"key-1");

fn policy(api_key_limit: &str) -> String {
    format!(
        "domain: shop\ndescriptors:\n  - {{key: api_key, rate_limit: {{name: per-key, {api_key_limit}}}}}"
    )
}

fn number(response: &reqwest::Response, header: &str) -> u64 {
    response.headers()[header]
        .to_str()
        .unwrap()
        .parse()
        .unwrap()
}

async fn wait_for_decisions(penstock: &Penstock, labels: &[&str], count: f64) {
    eventually("the late call has arrived", async || {
        penstock.metric("penstock_decisions_total", labels).await == count
    })
    .await;
}

async fn limits_then_lets_a_patient_client_pass(settings: &[(&str, &str)]) {
    let penstock = Penstock::serve(DEPLOYED_POLICY, settings);
    let envoy = Envoy::deployed(&[&penstock.grpc], |config| config).await;
    let first = envoy.get("/", &[KEY]).await;
    assert_eq!(
        ["ratelimit-limit", "ratelimit-remaining", "ratelimit-reset"]
            .map(|name| number(&first, name)),
        [5, 4, 3]
    );
    assert!(first.headers().get("retry-after").is_none());
    assert_eq!(envoy.statuses(4, "/", &[KEY]).await, [200; 4]);

    let refused = envoy.get("/", &[KEY]).await;
    assert_eq!(
        (
            refused.status().as_u16(),
            number(&refused, "ratelimit-remaining")
        ),
        (429, 0)
    );
    let wait = number(&refused, "retry-after");
    assert!(
        (1..=3).contains(&wait),
        "a request comes back every 3 s, not in {wait}"
    );
    // The one real wait in the tests: it shows that the header is right by Envoy's clock and by
    // Redis's.
    tokio::time::sleep(Duration::from_secs(wait)).await;
    assert_eq!(envoy.statuses(1, "/", &[KEY]).await, [200]);

    for (outcome, count) in [(r#"outcome="allowed""#, 6.0), (r#"outcome="denied""#, 1.0)] {
        assert_eq!(
            penstock
                .metric(
                    "penstock_decisions_total",
                    &[r#"domain="shop""#, r#"rule="per-key""#, outcome]
                )
                .await,
            count
        );
    }
    assert_eq!(
        penstock
            .metric("penstock_decision_duration_seconds_count", &[])
            .await,
        7.0
    );
    assert_eq!(penstock.degraded().await, 0.0);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy"]
async fn limits_from_memory() {
    limits_then_lets_a_patient_client_pass(&[]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy and Redis"]
async fn limits_from_redis() {
    let redis = Redis::start();
    limits_then_lets_a_patient_client_pass(&[("REDIS", &redis.url())]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy"]
async fn odd_header_values_are_limited_like_any_other() {
    let penstock = Penstock::serve(&policy("unit: hour, requests_per_unit: 2"), &[]);
    let envoy = Envoy::deployed(&[&penstock.grpc], |config| config).await;
    for value in [&b"caf\xe9"[..], b"caf\xe8", b"", &[b'x'; 58_000]] {
        assert_eq!(
            envoy.statuses(3, "/", &[("x-api-key", value)]).await,
            [200, 200, 429]
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy"]
async fn a_call_past_the_size_limit_is_refused_not_let_through() {
    let penstock = Penstock::serve(&policy("unit: hour, requests_per_unit: 2"), &[]);
    let roomy = |config: String| {
        config.replace(
            "stat_prefix: ingress",
            "stat_prefix: ingress\n                max_request_headers_kb: 4096",
        )
    };
    let envoy = Envoy::deployed(&[&penstock.grpc], roomy).await;
    assert_eq!(
        envoy
            .statuses(2, "/", &[("x-api-key", &vec![b'x'; 3 << 20])])
            .await,
        [429, 429]
    );
    assert_eq!(envoy.statuses(1, "/", &[KEY]).await, [200]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy and Redis"]
async fn tokens_reported_after_the_response_stop_an_overspender() {
    let redis = Redis::start();
    let penstock = Penstock::serve(DEPLOYED_POLICY, &[("REDIS", &redis.url())]);
    let envoy = Envoy::deployed(&[&penstock.grpc], |config| config).await;
    let chat = [KEY, ("reply-x-tokens-used", b"600")];
    for calls_so_far in [2.0, 4.0] {
        assert_eq!(envoy.statuses(1, "/chat", &chat).await, [200]);
        wait_for_decisions(&penstock, &[r#"rule="chat-tokens""#], calls_so_far).await;
    }
    let refused = envoy.get("/chat", &chat).await;
    // 201 tokens too many, at 3.6 s each.
    assert_eq!(refused.status(), 429);
    assert!((660..=724).contains(&number(&refused, "retry-after")));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy"]
async fn a_refund_from_the_response_is_not_earned_by_a_429() {
    let penstock = Penstock::serve(&policy("unit: hour, requests_per_unit: 2"), &[]);
    let envoy = Envoy::deployed(&[&penstock.grpc], |config| config).await;
    let cache_hit = [KEY, ("reply-x-refund", b"1")];
    for refunds in [1.0, 2.0, 3.0] {
        assert_eq!(envoy.statuses(1, "/", &cache_hit).await, [200]);
        wait_for_decisions(&penstock, &[r#"outcome="refunded""#], refunds).await;
    }
    assert_eq!(envoy.statuses(2, "/", &[KEY]).await, [200, 200]);
    assert_eq!(envoy.statuses(10, "/", &cache_hit).await, [429; 10]);
    assert_eq!(
        penstock
            .metric("penstock_decisions_total", &[r#"outcome="refunded""#])
            .await,
        3.0
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy and Redis"]
async fn a_rolling_restart_fails_no_request() {
    let (redis, policy) = (
        Redis::start(),
        policy("unit: second, requests_per_unit: 1000000"),
    );
    let addresses = [free_port(), free_port()].map(|port| format!("127.0.0.1:{port}"));
    let start =
        |address: &String| Penstock::serve(&policy, &[("REDIS", &redis.url()), ("GRPC", address)]);
    let mut replicas = addresses.each_ref().map(start);
    let (envoy, done) = (
        Envoy::deployed(&[&addresses[0], &addresses[1]], |config| config).await,
        AtomicBool::new(false),
    );
    let client = async || {
        while !done.load(Ordering::Relaxed) {
            assert_eq!(envoy.statuses(10, "/", &[KEY]).await, [200; 10]);
        }
    };
    let restart = async {
        for (replica, address) in replicas.iter_mut().zip(&addresses) {
            replica.process.signal(Signal::TERM);
            eventually("the replica has exited", async || {
                replica.process.has_exited()
            })
            .await;
            assert!(replica.process.wait().success());
            *replica = start(address);
            eventually("Envoy uses the new replica", async || {
                replica.metric("penstock_calls_total", &[]).await > 50.0
            })
            .await;
        }
        done.store(true, Ordering::Relaxed);
    };
    tokio::join!(
        futures_util::future::join_all((0..8).map(|_| client())),
        restart
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy"]
async fn calls_that_googles_client_compresses_are_limited() {
    let penstock = Penstock::serve(&policy("unit: hour, requests_per_unit: 2"), &[]);
    // To gRPC's C library, 1 is deflate and 2 is gzip. It sends a message plain unless that shrinks
    // it.
    for (algorithm, value) in [(1, [b'd'; 200]), (2, [b'g'; 200])] {
        let client = format!(
            "google_grpc: {{target_uri: '{}', stat_prefix: penstock, channel_args: {{args: \
             {{grpc.default_compression_algorithm: {{int_value: {algorithm}}}}}}}}}",
            penstock.grpc
        );
        let compressing = |config: String| {
            assert!(config.contains("envoy_grpc: {cluster_name: penstock}"));
            config.replace("envoy_grpc: {cluster_name: penstock}", &client)
        };
        let envoy = Envoy::deployed(&[&penstock.grpc], compressing).await;
        assert_eq!(
            envoy.statuses(3, "/", &[("x-api-key", &value)]).await,
            [200, 200, 429]
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy"]
async fn a_back_ends_own_limit_header_is_not_doubled() {
    let penstock = Penstock::serve(&policy("unit: hour, requests_per_unit: 1"), &[]);
    let envoy = Envoy::deployed(&[&penstock.grpc], |config| config).await;
    for status in [200, 429] {
        let response = envoy
            .get("/", &[KEY, ("reply-ratelimit-limit", b"77")])
            .await;
        let limits: Vec<_> = response
            .headers()
            .get_all("ratelimit-limit")
            .iter()
            .collect();
        assert!(
            response.status() == status && limits == ["1"],
            "{response:?}"
        );
    }
}
