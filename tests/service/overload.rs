//! More calls than a thread can take. They are queued while the service is frozen, so what is
//! asserted is their order, and never a speed.

use bytes::Bytes;
use futures_util::future::join_all;
use h2::client::ResponseFuture;
use rustix::process::Signal;

use crate::connections::{connect, framed, open, outcome, send};
use crate::load::{request, used};
use crate::support::{Envoy, Penstock, Redis};
use crate::yearly;

/// Freezes the service, sends so many calls on each of some new connections, and awaits none.
async fn backlog(
    penstock: &Penstock,
    connections: usize,
    calls: usize,
    timeout: &str,
    body: &Bytes,
) -> Vec<ResponseFuture> {
    let mut senders = Vec::new();
    for _ in 0..connections {
        let sender = connect(penstock).await;
        // This brings the server's settings, which allow the whole backlog at once.
        send(&sender, &[], framed(request(&[("other", "a")])))
            .await
            .unwrap();
        senders.push(sender);
    }
    penstock.process.freeze();
    let mut responses = Vec::new();
    for sender in senders.iter().cycle().take(connections * calls) {
        let (response, mut stream) = open(sender, &[("grpc-timeout", timeout)]).await;
        stream.send_data(body.clone(), true).unwrap();
        responses.push(response);
        tokio::task::yield_now().await;
    }
    responses
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy and Redis"]
async fn through_envoy_a_blocked_caller_does_not_wait_behind_the_floods_of_others() {
    let redis = Redis::start();
    let policy = "domain: shop
descriptors:
  - {key: api_key, rate_limit: {unit: year, requests_per_unit: 1}}
  - {key: flood, rate_limit: {unit: year, requests_per_unit: 1000000}}";
    let penstock = Penstock::serve(policy, &[("REDIS", &redis.url()), ("THREADS", "1")]);
    let patient = |config: String| {
        config.replace(
            "timeout: 1s\n          healthy",
            "timeout: 60s\n          healthy",
        )
    };
    let envoy = Envoy::deployed(&[&penstock.grpc], patient).await;
    let blocked = [("x-api-key", &b"blocked"[..])];
    assert_eq!(envoy.statuses(2, "/", &blocked).await, [200, 429]);

    let flood = penstock::limiter::Request {
        domain: "shop".into(),
        ..request(&[("flood", "a")])
    };
    let responses = backlog(&penstock, 3, 8_000, "60S", &framed(flood)).await;
    // The flood's counter tells how many of its calls were decided before this one.
    let asking = async {
        let statuses = envoy.statuses(1, "/", &blocked).await;
        penstock.process.freeze();
        statuses
    };
    let (statuses, ()) = tokio::join!(asking, async { penstock.process.signal(Signal::CONT) });
    assert_eq!(statuses, [429]);
    let onlooker = Penstock::serve(policy, &[("REDIS", &redis.url())]);
    let arguments = [
        "inspect",
        "shop",
        "flood=a",
        "--format",
        "json",
        "--admin",
        &onlooker.admin,
    ];
    let decided_before = crate::support::run(&arguments).json()["counters"][0]["used"]
        .as_u64()
        .unwrap();
    assert!(
        decided_before < 12_000,
        "it waited for {decided_before} of 24,000"
    );

    penstock.process.signal(Signal::CONT);
    assert!(
        join_all(responses.into_iter().map(outcome))
            .await
            .iter()
            .all(|passed| *passed == Ok(true))
    );
}

async fn expired_calls_are_shed_and_their_reports_recorded(settings: &[(&str, &str)]) {
    let penstock = Penstock::serve(&yearly(1_000_000), settings);
    let mut call = request(&[("user", "reporting"), ("tenant", "asking")]);
    call.descriptors[0].cost = Some(7);
    // No machine decides these within the millisecond that each allows from its arrival.
    let responses = backlog(&penstock, 1, 5_000, "1m", &framed(call)).await;
    penstock.process.signal(Signal::CONT);
    let outcomes = join_all(responses.into_iter().map(outcome)).await;
    let count = |wanted| {
        outcomes
            .iter()
            .filter(|outcome| **outcome == wanted)
            .count() as u64
    };
    let (decided, shed) = (count(Ok(true)), count(Err(tonic::Code::DeadlineExceeded)));
    assert!(
        shed > 0 && decided + shed == 5_000,
        "{decided} decided, {shed} shed"
    );
    assert_eq!(
        penstock
            .metric("penstock_calls_total", &[r#"result="shed""#])
            .await,
        shed as f64
    );
    penstock
        .wait_for_metric("penstock_unrecorded_counters", &[], 0.0)
        .await;
    assert_eq!(
        [
            used(&penstock, "user", "reporting").await,
            used(&penstock, "tenant", "asking").await
        ],
        [7 * 5_000, decided]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn shedding_in_memory() {
    expired_calls_are_shed_and_their_reports_recorded(&[]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn shedding_on_redis() {
    let redis = Redis::start();
    expired_calls_are_shed_and_their_reports_recorded(&[("REDIS", &redis.url())]).await;
}
