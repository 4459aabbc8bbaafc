//! Starting, reloading and stopping.

use std::process::Command;

use rustix::process::Signal;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::load::{Load, request, used};
use crate::support::{Envoy, Output, Penstock, Redis, eventually, run};
use crate::yearly;

async fn wait_for_loads(penstock: &Penstock, result: &str, count: f64) {
    let label = format!("result=\"{result}\"");
    eventually(&label, async || {
        penstock
            .metric("penstock_policy_loads_total", &[&label])
            .await
            == count
    })
    .await;
}

#[tokio::test]
async fn the_line_that_the_demo_prints_gets_200_and_then_429() {
    let demo = Penstock::start(
        &mut Penstock::command("demo", &[]),
        tempfile::tempdir().unwrap(),
    );
    demo.process.wait_for_log("curl");
    let log = demo.process.log();
    let words: Vec<_> = log
        .lines()
        .find(|line| line.contains("curl"))
        .unwrap()
        .split_whitespace()
        .collect();
    let ["curl", "-i", url, "-H", name, value] = words[..] else {
        panic!("{words:?}")
    };
    let mut statuses = Vec::new();
    for _ in 0..4 {
        statuses.push(
            crate::support::http()
                .get(url)
                .header(name.trim_matches(['\'', ':']), value.trim_matches('\''))
                .send()
                .await
                .unwrap()
                .status(),
        );
    }
    assert_eq!(statuses, [200, 200, 200, 429]);
}

#[tokio::test(flavor = "multi_thread")]
async fn reloads_drop_no_call_and_lose_no_usage_and_a_bad_file_changes_nothing() {
    let replicas = [Penstock::serve(&yearly(1_000_000), &[])];
    let (penstock, load) = (
        &replicas[0],
        Load::start(&replicas, |_| request(&[("user", "a")])),
    );
    for (bad, failures) in [
        (
            "domain: test\ndescriptors: [{key: user, rate_limit: {unit: eon}}]",
            1.0,
        ),
        ("", 2.0),
    ] {
        std::fs::write(penstock.policy_file(), bad).unwrap();
        wait_for_loads(penstock, "failure", failures).await;
    }
    assert_eq!(penstock.metric("penstock_policy_stale", &[]).await, 1.0);
    penstock
        .process
        .wait_for_log("policy.yaml:2:46: `unit` cannot be `eon`");
    std::fs::write(penstock.policy_file(), yearly(2_000_000)).unwrap();
    wait_for_loads(penstock, "success", 2.0).await;
    penstock.process.signal(Signal::HUP);
    wait_for_loads(penstock, "success", 3.0).await;

    let (calls, passed) = load.stop().await;
    assert_eq!(
        (passed.len() as u64, used(penstock, "user", "a").await),
        (calls, calls)
    );
    let counted = async || penstock.metric("penstock_decisions_total", &[]).await == calls as f64;
    eventually("the calls under every policy are counted", counted).await;
    assert_eq!(penstock.metric("penstock_policy_stale", &[]).await, 0.0);
    assert_eq!(
        penstock
            .call(request(&[("user", "b")]))
            .await
            .unwrap()
            .statuses[0]
            .limit_remaining,
        1_999_999
    );
}

#[test]
fn a_bad_policy_or_a_taken_port_stops_the_start() {
    let running = Penstock::serve(&yearly(1), &[]);
    let start =
        |command: &mut Command| Output::from(command.arg("--policy").arg(running.policy_file()));
    let second = start(&mut Penstock::command("serve", &[("GRPC", &running.grpc)]));
    assert!(
        second.code == 1
            && second
                .stderr
                .contains(&format!("cannot listen for gRPC on {}", running.grpc)),
        "{}",
        second.stderr
    );
    std::fs::write(running.policy_file(), "descriptors: []").unwrap();
    let bad = start(&mut Penstock::command("serve", &[]));
    assert!(
        bad.code == 1
            && bad
                .stderr
                .contains("policy.yaml:1:1: error: the file has no `domain`"),
        "{}",
        bad.stderr
    );
}

#[tokio::test]
async fn sigterm_fails_readiness_while_serving_goes_on_and_the_drain_is_bounded() {
    let mut penstock = Penstock::serve(
        &yearly(1),
        &[("SHUTDOWN_DELAY", "1h"), ("SHUTDOWN_TIMEOUT", "100ms")],
    );
    let mut watches = Vec::new();
    for service in [
        "",
        "ratelimit",
        "envoy.service.ratelimit.v3.RateLimitService",
    ]
    .map(str::to_owned)
    {
        let mut watch = HealthClient::new(penstock.channel())
            .watch(HealthCheckRequest { service })
            .await
            .unwrap()
            .into_inner();
        assert_eq!(
            watch.message().await.unwrap().unwrap().status(),
            ServingStatus::Serving
        );
        watches.push(watch);
    }
    penstock.process.signal(Signal::TERM);
    for watch in &mut watches {
        assert_eq!(
            watch.message().await.unwrap().unwrap().status(),
            ServingStatus::NotServing
        );
    }
    assert_eq!(
        [
            penstock.get("/ready").await.status(),
            penstock.get("/healthcheck").await.status()
        ],
        [503, 200]
    );
    assert!(penstock.passes("user", "a").await);
    // This cuts the delay short. The watches are still open, and must not hold the process.
    penstock.process.signal(Signal::INT);
    assert!(penstock.process.wait().success());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_held_call_is_answered_before_the_exit() {
    let policy = "domain: test\ndescriptors: [{key: user, rate_limit: {period: 2s, requests_per_unit: 1, burst: 2, algorithm: leaky_bucket}}]";
    let mut penstock = Penstock::serve(
        policy,
        &[("SHUTDOWN_DELAY", "0s"), ("SHUTDOWN_TIMEOUT", "1m")],
    );
    let stop = async {
        eventually("both are decided", async || {
            penstock.metric("penstock_calls_total", &[]).await == 2.0
        })
        .await;
        penstock.process.signal(Signal::TERM);
    };
    assert_eq!(tokio::join!(penstock.passing(2, "user", "a"), stop).0, 2);
    assert!(penstock.process.wait().success());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy and Redis"]
async fn a_stop_lets_no_held_call_through_before_its_turn_and_returns_its_costs() {
    let policy = "domain: shop\ndescriptors:
  - {key: api_key, rate_limit: {unit: minute, requests_per_unit: 1, burst: 99, algorithm: leaky_bucket}}
  - {key: remote_address, rate_limit: {unit: year, requests_per_unit: 60}}";
    let redis = Redis::start();
    let settings = [
        ("REDIS", &*redis.url()),
        ("SHUTDOWN_DELAY", "0s"),
        ("SHUTDOWN_TIMEOUT", "3s"),
    ];
    let mut penstock = Penstock::serve(policy, &settings);
    let failing_open = |config: String| {
        config
            .replace("failure_mode_deny: true", "failure_mode_deny: false")
            .replace("timeout: 30s", "timeout: 7200s")
    };
    let envoy = Envoy::deployed(&[&penstock.grpc], failing_open).await;
    let requests = (0..50).map(|_| envoy.get("/", &[("x-api-key", b"key-1")]));
    let stop = async {
        penstock
            .wait_for_metric("penstock_calls_total", &[], 50.0)
            .await;
        penstock.process.signal(Signal::TERM);
    };
    let (responses, ()) = tokio::join!(futures_util::future::join_all(requests), stop);
    let refused = responses.iter().filter(|response| {
        let headers = response.headers();
        let blames_the_bucket = headers["ratelimit-limit"] == "99";
        response.status() == 429 && headers.contains_key("retry-after") && blames_the_bucket
    });
    assert_eq!(refused.count(), 49);
    assert!(penstock.process.wait().success());

    let next = Penstock::serve(policy, &settings);
    let state = run(&[
        "inspect",
        "shop",
        "remote_address=127.0.0.1",
        "--format=json",
        "--admin",
        &next.admin,
    ]);
    assert!(state.stdout.contains("\"used\": 1,"), "{}", state.stdout);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_connection_that_retires_outlasts_its_grace_for_a_call_on_hold() {
    let policy = "domain: test\ndescriptors: [{key: user, rate_limit: {period: 4s, requests_per_unit: 1, burst: 2, algorithm: leaky_bucket}}]";
    let penstock = Penstock::serve(
        policy,
        &[
            ("CONNECTIONS_MAX_AGE", "2s"),
            ("CONNECTIONS_GRACE", "500ms"),
        ],
    );
    assert_eq!(penstock.passing(2, "user", "a").await, 2);
}

#[tokio::test]
async fn a_unix_socket_is_served_and_taken_over_after_a_crash() {
    let folder = tempfile::tempdir().unwrap();
    let address = format!("unix:{}/grpc.sock", folder.path().display());
    for _ in 0..2 {
        assert_eq!(
            Penstock::serve(&yearly(1), &[("GRPC", &address)])
                .passing(2, "user", "a")
                .await,
            1
        );
    }
}
