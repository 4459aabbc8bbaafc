//! Replicas on one Redis, while it works and while it does not.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use penstock::api::grpc::proto::{RateLimitRequest, RateLimitServiceClient};
use rustix::process::Signal;
use tokio::net::{TcpListener, TcpStream};

use crate::connections::{connect, framed, send};
use crate::load::{Load, at_once, request, used, wait_for_shared_limits};
use crate::support::{Penstock, Redis, Sentinels, eventually, free_port};
use crate::yearly;

pub fn replicas<const N: usize>(url: &str, limit: u64) -> [Penstock; N] {
    std::array::from_fn(|_| Penstock::serve(&yearly(limit), &[("REDIS", url), ("THREADS", "2")]))
}

async fn wait_for_errors(penstock: &Penstock, kind: &str) {
    let label = format!("kind=\"{kind}\"");
    eventually(&label, async || {
        penstock
            .metric("penstock_redis_errors_total", &[&label])
            .await
            > 0.0
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn three_replicas_admit_exactly_the_limit() {
    let redis = Redis::start();
    let replicas: [_; 3] = replicas(&redis.url(), 100);
    for caller in ["first", "second", "third"] {
        let passed = at_once(&replicas, vec![request(&[("user", caller)]); 5_000]).await;
        assert_eq!(passed.iter().filter(|passed| **passed).count(), 100);
    }
    let [batched, batches] =
        ["sum", "count"].map(|part| format!("penstock_redis_batch_size_{part}"));
    assert!(replicas[0].metric(&batched, &[]).await > replicas[0].metric(&batches, &[]).await);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_flushed_script_costs_no_decision() {
    let redis = Redis::start();
    let replicas: [_; 1] = replicas(&redis.url(), 1_000_000);
    let load = Load::start(&replicas, |_| request(&[("user", "a")]));
    for _ in 0..10 {
        load.advance(30).await;
        redis.run("SCRIPT FLUSH");
    }
    let (calls, _) = load.stop().await;
    assert_eq!(
        (
            used(&replicas[0], "user", "a").await,
            replicas[0].degraded().await
        ),
        (calls, 0.0)
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn frozen_killed_or_restarted_every_call_is_answered_and_sharing_resumes() {
    let mut redis = Redis::start();
    let replicas: [_; 2] = replicas(&redis.url(), 3);
    replicas[0]
        .wait_for_metric("penstock_replicas", &[], 2.0)
        .await;
    let load = Load::of_many_users(&replicas);
    for freeze in [true, false] {
        load.advance(100).await;
        let before = replicas[0].degraded().await;
        redis
            .process
            .signal(if freeze { Signal::STOP } else { Signal::KILL });
        eventually("answers are degraded", async || {
            replicas[0].degraded().await > before + 50.0
        })
        .await;
        // Each of the two replicas admits half of 3, rounded up.
        assert_eq!(
            replicas[0]
                .passing(5, "user", &format!("new-{freeze}"))
                .await,
            2
        );
        assert_eq!(
            [
                replicas[0].get("/healthcheck").await.status(),
                replicas[0].get("/ready").await.status()
            ],
            [200; 2]
        );
        if freeze {
            redis.process.signal(Signal::CONT)
        } else {
            redis.restart()
        }
        wait_for_shared_limits(&replicas, 3).await;
    }
    load.stop().await;
    let log = replicas[0].process.log();
    assert!(
        (1..=8).contains(&log.matches("Redis is unavailable").count()),
        "not once for each call:\n{log}"
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn the_service_starts_without_redis_and_answers_by_the_chosen_mode() {
    let port = free_port();
    let url = format!("redis://127.0.0.1:{port}");
    let [allow, deny, error] = ["allow", "deny", "error"]
        .map(|mode| Penstock::serve(&yearly(3), &[("REDIS", &url), ("ON_STORE_FAILURE", mode)]));
    assert_eq!(
        [
            allow.passing(5, "user", "a").await,
            deny.passing(5, "user", "a").await
        ],
        [5, 0]
    );
    assert_eq!(
        error
            .call(request(&[("user", "a")]))
            .await
            .unwrap_err()
            .code(),
        tonic::Code::Unavailable
    );
    let body = r#"{"domain":"test","descriptors":[{"entries":[{"key":"user"}]}]}"#;
    assert_eq!(crate::protocol::post(&error, body).await.status(), 503);
    assert_eq!(
        deny.metric("penstock_degraded_answers_total", &[r#"mode="deny""#])
            .await,
        5.0
    );

    let _redis = Redis::on_port(port, "");
    // What `allow` admitted is recorded now, and uses up the first caller's limit.
    eventually("Redis decides", async || deny.passes("user", "b").await).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_stalled_call_is_answered_by_its_deadline_and_never_sent_twice() {
    let redis = Redis::start();
    let [penstock] = replicas(&redis.url(), 1_000);
    assert!(penstock.passes("user", "a").await);
    redis.freeze();
    // Over a bare connection, so that only the server keeps to the deadline.
    let (sender, message) = (connect(&penstock).await, framed(request(&[("user", "a")])));
    assert_eq!(
        send(&sender, &[("grpc-timeout", "500m")], message).await,
        Ok(true)
    );
    assert_eq!(penstock.degraded().await, 1.0);
    wait_for_errors(&penstock, "timeout").await;
    redis.process.signal(Signal::CONT);
    eventually("the breaker closes", async || {
        penstock.metric("penstock_redis_open_breakers", &[]).await == 0.0
    })
    .await;
    penstock
        .wait_for_metric("penstock_unrecorded_counters", &[], 0.0)
        .await;
    assert_eq!(used(&penstock, "user", "a").await, 2);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_full_queue_takes_the_failure_mode_without_opening_the_breaker() {
    let redis = Redis::start();
    let settings = [
        ("REDIS", &*redis.url()),
        ("REDIS_MAX_QUEUE", "1"),
        ("ON_STORE_FAILURE", "deny"),
    ];
    let replicas = [Penstock::serve(&yearly(1_000_000), &settings)];
    assert!(replicas[0].passes("user", "first").await);
    // The pause lets a burst fill the queue that is small enough for a busy machine.
    redis.run("CLIENT PAUSE 200 WRITE");
    let passed = at_once(&replicas, vec![request(&[("user", "a")]); 200])
        .await
        .iter()
        .filter(|passed| **passed)
        .count();
    let turned_away = replicas[0]
        .metric("penstock_redis_errors_total", &[r#"kind="queue_full""#])
        .await;
    assert!(turned_away > 0.0);
    assert_eq!(
        [
            passed as f64 + turned_away,
            replicas[0].metric("penstock_redis_errors_total", &[]).await
        ],
        [200.0, turned_away]
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_redis_that_is_out_of_memory_or_loading_degrades_answers_until_it_is_well() {
    let redis = Redis::with("enable-debug-command yes\nloading-process-events-interval-bytes 1024");
    let replicas: [_; 2] = replicas(&redis.url(), 3);
    let load = Load::start(&replicas, |number| {
        request(&[("user", &number.to_string())])
    });
    redis.run("CONFIG SET maxmemory 1");
    wait_for_errors(&replicas[0], "out_of_memory").await;
    redis.run("CONFIG SET maxmemory 0");
    wait_for_shared_limits(&replicas, 3).await;

    redis.run("CONFIG SET key-load-delay 500");
    redis.run("DEBUG POPULATE 2000");
    redis.run("DEBUG RELOAD");
    wait_for_errors(&replicas[0], "loading").await;
    wait_for_shared_limits(&replicas, 3).await;
    load.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn idle_connections_outlast_the_timeout_of_redis() {
    let redis = Redis::with("timeout 2");
    let [penstock] = replicas(&redis.url(), 3);
    // Redis closing a bystander's connection shows that its timeout has come and gone.
    let bystander = TcpStream::connect(redis.address()).await.unwrap();
    bystander.readable().await.unwrap();
    assert_eq!(
        (
            penstock.passing(4, "user", "a").await,
            penstock.degraded().await
        ),
        (3, 0.0)
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn sentinel_failovers_need_no_restart_and_charge_nothing_twice() {
    for kill in [false, true] {
        let mut deployment = Sentinels::start();
        let (strict, roomy): ([_; 2], [_; 1]) = (
            replicas(&deployment.url(), 3),
            replicas(&deployment.url(), 1_000_000),
        );
        let load = Load::start(&roomy, |_| request(&[("tenant", "a")]));
        wait_for_shared_limits(&strict, 3).await;
        if kill {
            deployment.primary.process.kill()
        } else {
            deployment.sentinel.run("SENTINEL FAILOVER main")
        }
        eventually("calls reach the new primary", async || {
            deployment.replica.script_calls() > 100
        })
        .await;
        wait_for_shared_limits(&strict, 3).await;
        let (calls, _) = load.stop().await;
        assert!((100..=calls).contains(&used(&roomy[0], "tenant", "a").await));
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_demoted_primary_is_left_though_its_connections_stay_open() {
    let (old, new) = (Redis::start(), Redis::start());
    // Stands for a name that always leads to the current primary.
    let (name, primary) = (
        TcpListener::bind("127.0.0.1:0").await.unwrap(),
        Arc::new(AtomicU16::new(old.port)),
    );
    let (url, target) = (
        format!("redis://{}", name.local_addr().unwrap()),
        primary.clone(),
    );
    tokio::spawn(async move {
        while let Ok((mut client, _)) = name.accept().await {
            let mut server = TcpStream::connect(("127.0.0.1", target.load(Ordering::Relaxed)))
                .await
                .unwrap();
            tokio::spawn(
                async move { tokio::io::copy_bidirectional(&mut client, &mut server).await },
            );
        }
    });
    let replicas: [_; 2] = replicas(&url, 3);
    wait_for_shared_limits(&replicas, 3).await;
    old.run(&format!("REPLICAOF 127.0.0.1 {}", new.port));
    primary.store(new.port, Ordering::Relaxed);
    wait_for_shared_limits(&replicas, 3).await;
    wait_for_errors(&replicas[0], "read_only").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_report_is_recorded_though_its_caller_has_gone() {
    let redis = Redis::start();
    let [penstock] = replicas(&redis.url(), 1_000);
    assert!(penstock.passes("user", "warm").await);
    redis.run("CLIENT PAUSE 300 WRITE");
    let report = |_| {
        let mut report = request(&[("user", "a")]);
        report.descriptors[0].cost = Some(7);
        let mut call = tonic::Request::new(RateLimitRequest::from(report));
        call.set_timeout(Duration::from_millis(150));
        let mut client = RateLimitServiceClient::new(penstock.channel());
        async move { client.should_rate_limit(call).await }
    };
    futures_util::future::join_all((0..10).map(report)).await;
    eventually("all ten are recorded", async || {
        used(&penstock, "user", "a").await == 70
    })
    .await;
}
