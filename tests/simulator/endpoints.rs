//! The simulator on the admin port.

use serde_json::{Value, json};

use crate::support::{Penstock, http};
use crate::{assert_has, each};

const POLICY: &str = "domain: test\ndescriptors: [{key: user, rate_limit: {unit: hour, requests_per_unit: 1, burst: 2}}]";

async fn post(penstock: &Penstock, endpoint: &str, body: &Value) -> (u16, Value) {
    let url = format!("http://{}/api/simulator/{endpoint}", penstock.admin);
    let response = http().post(url).json(body).send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}

fn step(id: u32, requests: &[u64], now: u64) -> Value {
    let allowance = json!({"limit": 1, "period": "1h", "burst": 2});
    json!({"id": id, "algorithm": "gcra", "allowance": allowance, "requests": requests, "now": now})
}

#[tokio::test]
async fn a_playground_answers_as_the_service_does_and_shares_nothing_with_it() {
    let penstock = Penstock::serve(POLICY, &[]);
    let (_, stepped) = post(&penstock, "step", &step(1, &[0, 0, 0], 0)).await;
    assert_eq!(
        each(&stepped["replies"], "allowed"),
        json!([true, true, false])
    );
    assert_eq!(each(&stepped["replies"], "remaining"), json!([1, 0, 0]));
    assert_eq!(
        each(&stepped["replies"], "retry_after"),
        json!([null, null, 3600])
    );
    assert_eq!(
        post(&penstock, "step", &step(1, &[], 1_800_000_000))
            .await
            .1["level"],
        0.5
    );
    assert_eq!(
        post(&penstock, "step", &step(2, &[], 0)).await.1["level"],
        2.0
    );

    assert_eq!(penstock.metric("penstock_decisions_total", &[]).await, 0.0);
    assert_eq!(penstock.passing(3, "user", "1").await, 2);
}

#[tokio::test]
async fn only_the_64_latest_playgrounds_are_kept() {
    let penstock = Penstock::serve(POLICY, &[]);
    for id in 0..=64 {
        post(&penstock, "step", &step(id, &[0], 0)).await;
    }
    assert_eq!(
        post(&penstock, "step", &step(1, &[], 0)).await.1["level"],
        1.0
    );
    assert_eq!(
        post(&penstock, "step", &step(0, &[], 0)).await.1["level"],
        2.0
    );
}

#[tokio::test]
async fn requests_past_the_limits_are_refused() {
    let penstock = Penstock::serve(POLICY, &[]);
    let scenario = |traffic| json!({"algorithm": "gcra", "allowance": {"limit": 5, "period": "1s"}, "traffic": traffic});
    assert_eq!(
        post(&penstock, "compare", &scenario(json!({"requests": 20_000})))
            .await
            .0,
        200
    );
    let cases = [
        (
            "compare",
            scenario(json!({"requests": 20_001})),
            400,
            "at most 20000 are simulated",
        ),
        (
            "compare",
            scenario(json!({"requests": 10_000, "retries": 2})),
            400,
            "may send 30000 requests",
        ),
        (
            "compare",
            scenario(json!({"preset": "tsunami"})),
            422,
            "traffic.preset",
        ),
        (
            "step",
            step(1, &[0; 1_001], 0),
            400,
            "at most 1000 requests",
        ),
        ("step", step(1, &[0; 20_000], 0), 413, "at most 32 KiB"),
        ("step", step(1, &[2, 1], 3), 400, "in order"),
        ("step", step(1, &[], u64::MAX), 400, "within 100 years"),
    ];
    for (endpoint, body, status, cause) in cases {
        let answer = post(&penstock, endpoint, &body).await;
        assert_eq!(answer.0, status, "{cause}");
        assert_has(answer.1["error"].as_str().unwrap(), cause);
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_simulator_has_one_thread_and_only_it_has_the_lowest_priority() {
    let penstock = Penstock::serve(POLICY, &[]);
    let asked = step(1, &[0], 0);
    futures_util::future::join_all((0..8).map(|_| post(&penstock, "step", &asked))).await;
    let own_niceness = rustix::process::getpriority_process(None).unwrap();
    let mut unusual = Vec::new();
    for thread in std::fs::read_dir(format!("/proc/{}/task", penstock.process.id())).unwrap() {
        let Ok(stat) = std::fs::read_to_string(thread.unwrap().path().join("stat")) else {
            continue;
        };
        let (name, fields) = stat.split_once('(').unwrap().1.rsplit_once(") ").unwrap();
        let niceness: i32 = fields.split(' ').nth(16).unwrap().parse().unwrap();
        if name == "simulator" || niceness != own_niceness {
            unusual.push((name.to_owned(), niceness));
        }
    }
    assert_eq!(unusual, [("simulator".to_owned(), 19)]);
}
