//! What the running service does about a Redis that is late, away or spoilt.

use std::time::Duration;

use penstock::limiter::Request;
use rustix::process::Signal;

use crate::connections::{connect, framed, send};
use crate::load::{Load, request, used};
use crate::redis_access::ACL;
use crate::support::{
    Cluster, Envoy, Penstock, Redis, Sentinels, delaying_relay, eventually, free_port,
};
use crate::yearly;

const LOGIN: &str = "domain: shop
descriptors: [{key: api_key, rate_limit: {period: 15m, requests_per_unit: 5, algorithm: sliding_window_log}}]";
const ALICE: (&str, &[u8]) = ("x-api-key", b"alice");
/// An empty variable leaves the default, where the tests' helper would be more patient.
const USUAL_PATIENCE: (&str, &str) = ("STORE_TIMEOUT", "");

fn costing(cost: u64) -> Request {
    let mut call = request(&[("user", "a")]);
    call.descriptors[0].cost = Some(cost);
    call
}

async fn wait_for_replicas(replicas: &[Penstock]) {
    for replica in replicas {
        replica
            .wait_for_metric("penstock_replicas", &[], replicas.len() as f64)
            .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn replicas_count_each_other_on_every_topology_under_the_least_acl() {
    let (single, sentinels, cluster) = (Redis::start(), Sentinels::start(), Cluster::start());
    for server in [&single, &sentinels.primary]
        .into_iter()
        .chain(&cluster.nodes)
    {
        server.run(&format!("ACL SETUSER limiter on >pw {ACL}"));
    }
    let count = async |url: String| {
        let settings = [
            ("REDIS", &*url),
            ("REDIS_LOGIN_USERNAME", "limiter"),
            ("REDIS_LOGIN_PASSWORD", "pw"),
        ];
        let mut replicas = Vec::from([(); 3].map(|()| Penstock::serve(&yearly(1), &settings)));
        wait_for_replicas(&replicas).await;
        replicas.pop();
        wait_for_replicas(&replicas).await;
    };
    tokio::join!(
        count(single.url()),
        count(sentinels.url()),
        count(cluster.url())
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_start_without_redis_takes_its_share_from_the_setting_and_records_it_later() {
    let port = free_port();
    let penstock = Penstock::serve(
        &yearly(12),
        &[
            ("REDIS", &format!("redis://127.0.0.1:{port}")),
            ("REPLICAS", "4"),
        ],
    );
    assert_eq!(penstock.passing(12, "user", "a").await, 3);
    assert_eq!(
        penstock.metric("penstock_unrecorded_counters", &[]).await,
        1.0
    );
    let redis = Redis::on_port(port, "");
    penstock
        .wait_for_metric("penstock_unrecorded_counters", &[], 0.0)
        .await;
    assert_eq!(
        (redis.keys().len(), used(&penstock, "user", "a").await),
        (1, 3)
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_stop_waits_for_redis_to_record_what_it_lacks_or_says_what_is_lost() {
    let port = free_port();
    let url = format!("redis://127.0.0.1:{port}");
    let [mut patient, mut hasty] = ["1m", "50ms"].map(|timeout| {
        Penstock::serve(
            &yearly(1_000),
            &[("REDIS", &url), ("SHUTDOWN_TIMEOUT", timeout)],
        )
    });
    for replica in [&patient, &hasty] {
        replica.call(costing(70)).await.unwrap();
        replica.process.signal(Signal::INT);
        replica.process.wait_for_log("recording in Redis");
    }
    assert!(hasty.process.wait().success() && hasty.process.log().contains("the rest is lost"));
    let _redis = Redis::on_port(port, "");
    assert!(patient.process.wait().success() && !patient.process.log().contains("lost"));
    assert_eq!(
        used(
            &Penstock::serve(&yearly(1_000), &[("REDIS", &url)]),
            "user",
            "a"
        )
        .await,
        70
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn what_was_in_flight_when_redis_died_is_counted_and_not_sent_again() {
    let mut redis = Redis::start();
    let penstock = Penstock::serve(&yearly(1_000), &[("REDIS", &redis.url()), USUAL_PATIENCE]);
    penstock.call(costing(0)).await.unwrap();
    // The pause holds up scripts, and lets the lane's pings through.
    redis.run("CLIENT PAUSE 60000 WRITE");
    penstock.call(costing(70)).await.unwrap();
    penstock.call(costing(5)).await.unwrap();
    redis.restart();
    penstock
        .wait_for_metric("penstock_unrecorded_counters", &[], 0.0)
        .await;
    assert_eq!(
        penstock
            .metric("penstock_lost_usage_total", &[r#"cause="connection""#])
            .await,
        70.0
    );
    assert_eq!(used(&penstock, "user", "a").await, 5);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_redis_that_is_steadily_too_slow_is_logged() {
    let redis = Redis::start();
    let url = format!(
        "redis://127.0.0.1:{}",
        delaying_relay(redis.port, Duration::from_millis(17))
    );
    let penstock = Penstock::serve(&yearly(1_000_000), &[("REDIS", &url)]);
    let sender = connect(&penstock).await;
    eventually("the log says so", async || {
        let _ = send(&sender, &[("grpc-timeout", "20m")], framed(costing(1))).await;
        penstock
            .process
            .log()
            .contains("Redis keeps answering too late")
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_pause_of_the_replica_itself_is_no_failure_of_redis() {
    let redis = Redis::start();
    // The delay makes sure that the pause finds a round in flight.
    let url = format!(
        "redis://127.0.0.1:{}",
        delaying_relay(redis.port, Duration::from_millis(20))
    );
    let replicas = [Penstock::serve(&yearly(1_000_000), &[("REDIS", &url)])];
    let (penstock, load) = (&replicas[0], Load::of_many_users(&replicas));
    load.advance(50).await;
    penstock.process.freeze();
    // The process's own clock must pass the limit on silence, and no test can set that.
    tokio::time::sleep(Duration::from_millis(1_200)).await;
    penstock.process.signal(Signal::CONT);
    load.advance(50).await;
    load.stop().await;
    assert_eq!(
        [
            penstock.metric("penstock_redis_errors_total", &[]).await,
            penstock.degraded().await
        ],
        [0.0; 2]
    );
    assert!(!penstock.process.log().contains("unavailable"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_value_that_cannot_be_read_is_counted_and_logged() {
    let redis = Redis::start();
    let penstock = Penstock::serve(&yearly(3), &[("REDIS", &redis.url())]);
    assert!(penstock.passes("user", "a").await);
    redis
        .try_query::<()>(redis::cmd("SET").arg(&redis.keys()[0]).arg("junk"))
        .unwrap();
    assert_eq!(
        (
            penstock.passing(4, "user", "a").await,
            penstock.degraded().await
        ),
        (3, 0.0)
    );
    assert_eq!(
        penstock
            .metric(
                "penstock_redis_errors_total",
                &[r#"kind="unreadable_value""#]
            )
            .await,
        1.0
    );
    penstock.process.wait_for_log("held something unreadable");
}

#[tokio::test]
async fn the_first_refused_cost_that_is_recorded_by_default_gets_a_warning() {
    let policy = "domain: test
descriptors:
  - {key: user, rate_limit: {name: silent, unit: day, requests_per_unit: 5}}
  - {key: tenant, rate_limit: {name: explicit, unit: day, requests_per_unit: 5, cost: reported}}";
    let penstock = Penstock::serve(policy, &[]);
    let warnings = || {
        penstock
            .process
            .log()
            .lines()
            .filter(|line| line.contains("`cost: asked`"))
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    penstock.call(costing(5)).await.unwrap();
    assert_eq!(penstock.passing(3, "user", "a").await + warnings().len(), 0);
    for key in ["user", "tenant"].repeat(3) {
        let mut call = request(&[(key, "a")]);
        call.descriptors[0].cost = Some(9);
        penstock.call(call).await.unwrap();
    }
    assert!(
        matches!(&warnings()[..], [warning] if warning.contains("silent")),
        "{:?}",
        warnings()
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy and Redis"]
async fn through_envoy_a_stall_does_not_unlock_a_login() {
    let redis = Redis::start();
    let replicas =
        [(); 3].map(|()| Penstock::serve(LOGIN, &[("REDIS", &redis.url()), USUAL_PATIENCE]));
    wait_for_replicas(&replicas).await;
    let envoy = Envoy::deployed(
        &replicas.each_ref().map(|replica| &*replica.grpc),
        |config| config,
    )
    .await;
    // The bound is for replicas that are asked in turn, which begins once Envoy has checked them
    // all.
    for replica in &replicas {
        eventually("Envoy asks this replica", async || {
            envoy.get("/", &[]).await;
            replica.metric("penstock_calls_total", &[]).await > 0.0
        })
        .await;
    }
    assert_eq!(envoy.statuses(5, "/", &[ALICE]).await, [200; 5]);
    redis.freeze();
    let statuses = envoy.statuses(30, "/", &[ALICE]).await;
    redis.thaw();
    let count = |wanted| statuses.iter().filter(|status| **status == wanted).count();
    assert!(
        count(200) <= 2 && count(200) + count(429) == 30,
        "{statuses:?}"
    );
    assert_eq!(envoy.statuses(3, "/", &[ALICE]).await, [429; 3]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy and Redis"]
async fn through_envoy_somebody_elses_stall_locks_nobody_out() {
    let redis = Redis::start();
    let penstock = Penstock::serve(LOGIN, &[("REDIS", &redis.url()), ("STORE_TIMEOUT", "30ms")]);
    let envoy = Envoy::deployed(&[&penstock.grpc], |config| config).await;
    for round in 1..=8 {
        redis.freeze();
        assert_eq!(
            envoy
                .statuses(1, "/", &[("x-api-key", round.to_string().as_bytes())])
                .await,
            [200]
        );
        redis.thaw();
        assert_eq!(
            envoy
                .statuses(1, "/", &[ALICE, ("reply-x-refund", b"1")])
                .await,
            [200],
            "round {round}"
        );
        penstock
            .wait_for_metric(
                "penstock_decisions_total",
                &[r#"outcome="refunded""#],
                round.into(),
            )
            .await;
    }
    assert!(penstock.degraded().await >= 8.0);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_redis_that_is_read_only_is_not_said_to_be_back() {
    let redis = Redis::start();
    let penstock = Penstock::serve(&yearly(1_000), &[("REDIS", &redis.url())]);
    assert!(penstock.passes("user", "a").await);
    redis.run(&format!("REPLICAOF 127.0.0.1 {}", free_port()));
    assert!(penstock.passes("user", "a").await);
    eventually("it has been tried again a few times", async || {
        penstock
            .metric("penstock_redis_errors_total", &[r#"kind="read_only""#])
            .await
            >= 8.0
    })
    .await;
    assert!(!penstock.process.log().contains("Redis is back"));
    redis.run("REPLICAOF NO ONE");
    penstock.process.wait_for_log("Redis is back");
}
