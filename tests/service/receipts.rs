//! Receipts, bans and shadow limits, as clients and operators meet them.

use serde_json::{Value, json};

use crate::authority::BareClient;
use crate::connections::{connect, framed, open, send};
use crate::load::{request, used};
use crate::protocol::post;
use crate::support::{Penstock, Redis, eventually, free_port, run};

const RECEIPTS: &str = "penstock_receipts_total";
const POLICY: &str = "domain: test
descriptors:
  - key: user
    rate_limits:
      - {concurrent: 2, headers: {remaining: x-streams}}
      - {name: budget, unit: year, requests_per_unit: 100, cost: reserved, headers: {limit: RateLimit-Remaining}}
  - key: trial
    rate_limits:
      - {name: now, unit: year, requests_per_unit: 5}
      - {name: next, unit: year, requests_per_unit: 1, shadow_mode: true, headers: {limit: x-hidden}}
  - {key: login, rate_limit: {name: logins, period: 1y, requests_per_unit: 0, ban: {after: 2, for: 2y}}}
  - {key: strict, rate_limit: {unit: year, requests_per_unit: 9, on_store_failure: error}}
";

async fn ask(
    penstock: &Penstock,
    key: &str,
    value: &Value,
    cost: Option<u64>,
) -> reqwest::Response {
    let descriptor = json!({"entries": [{"key": key, "value": value}], "hitsAddend": cost});
    post(
        penstock,
        &json!({"domain": "test", "descriptors": [descriptor]}).to_string(),
    )
    .await
}

async fn metadata(response: reqwest::Response) -> Value {
    response.json::<Value>().await.unwrap()["dynamicMetadata"].take()
}

fn usage(penstock: &Penstock) -> [Value; 2] {
    let mut shown = run(&[
        "inspect",
        "test",
        "user=a",
        "--format=json",
        "--admin",
        &penstock.admin,
    ])
    .json();
    [0, 1].map(|index| shown["counters"][index]["used"].take())
}

#[tokio::test(flavor = "multi_thread")]
async fn json_clients_get_receipts_whatever_the_metadata_setting_and_each_result_is_counted() {
    let penstock = Penstock::serve(POLICY, &[("RESPONSE_METADATA", "none")]);
    let first = metadata(ask(&penstock, "user", &json!("a"), Some(30)).await).await;
    let receipt = &first["receipts"]["user"];
    let steps = [
        (receipt, None, "without_cost", [0, 30]),
        (receipt, Some(4), "settled", [0, 4]),
        (receipt, Some(9), "unknown", [0, 4]),
        (&json!("junk"), Some(9), "damaged", [0, 4]),
    ];
    for (text, cost, result, used) in steps {
        assert_eq!(
            ask(&penstock, "penstock.receipt", text, cost)
                .await
                .status(),
            200
        );
        assert_eq!(usage(&penstock), used);
        assert_eq!(
            penstock
                .metric(RECEIPTS, &[&format!("result=\"{result}\"")])
                .await,
            1.0
        );
    }
}

#[test]
fn ask_prints_a_receipt_and_takes_it_back() {
    let penstock = Penstock::serve(POLICY, &[]);
    let ask = |entry: &str, cost| {
        run(&[
            "ask",
            "test",
            entry,
            "--cost",
            cost,
            "--grpc",
            &penstock.grpc,
        ])
    };
    let printed = ask("user=a", "30").stdout;
    let receipt = printed
        .lines()
        .find_map(|line| line.strip_prefix("Receipt for user: "));
    assert_eq!(
        ask(&format!("penstock.receipt={}", receipt.unwrap()), "5").code,
        0
    );
    assert_eq!(usage(&penstock), [0, 5]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_limits_own_headers_stand_beside_the_usual_ones_or_take_their_place() {
    let penstock = Penstock::serve(POLICY, &[]);
    let response = ask(&penstock, "user", &json!("a"), Some(30)).await;
    let all = |name| response.headers().get_all(name).iter().collect::<Vec<_>>();
    assert_eq!(
        [
            all("x-streams"),
            all("ratelimit-limit"),
            all("ratelimit-remaining")
        ],
        [["1"], ["100"], ["100"]]
    );

    let ietf = Penstock::serve(POLICY, &[("RESPONSE_HEADERS", "ietf")]);
    let response = ask(&ietf, "user", &json!("a"), Some(30)).await;
    let policies = r#""budget";q=100;w=31536000, "2-at-once";q=2;qu="concurrent-requests""#;
    assert_eq!(response.headers()["ratelimit-policy"], policies);
}

#[tokio::test(flavor = "multi_thread")]
async fn whom_a_shadow_limit_would_refuse_is_shown_but_not_to_the_caller() {
    let penstock = Penstock::serve(POLICY, &[]);
    assert!(penstock.passes("trial", "a").await);
    let response = ask(&penstock, "trial", &json!("a"), None).await;
    assert!(response.status() == 200 && !response.headers().contains_key("x-hidden"));
    assert_eq!(
        metadata(response).await,
        json!({"shadow_refused_by": "next"})
    );
    let top = run(&[
        "top",
        "--interval=1ms",
        "--reveal",
        "--admin",
        &penstock.admin,
    ])
    .stdout;
    let listed = top.lines().last().unwrap();
    assert!(
        listed.contains("next (shadow)") && listed.contains("trial=a"),
        "{top}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_ban_is_counted_once_and_inspect_tells_of_it() {
    let penstock = Penstock::serve(POLICY, &[]);
    let inspect = || run(&["inspect", "test", "login=a", "--admin", &penstock.admin]).stdout;
    penstock.passes("login", "a").await;
    assert!(
        inspect().contains("1 of 2 refusals toward a ban"),
        "{}",
        inspect()
    );
    penstock.passing(9, "login", "a").await;
    assert!(inspect().contains("banned for"), "{}", inspect());
    assert_eq!(
        penstock
            .metric("penstock_bans_total", &[r#"rule="logins""#])
            .await,
        1.0
    );
    assert_eq!(
        penstock
            .metric("penstock_decisions_total", &[r#"rule="logins""#])
            .await,
        10.0
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancel_that_crosses_the_answer_frees_the_place_and_leaves_the_estimate() {
    let penstock = Penstock::serve(POLICY, &[]);
    let mut client = BareClient::connect(&penstock, usize::MAX);
    client.call(&[], false);
    client.call(&[], false);
    client.cancel_last();
    penstock
        .wait_for_metric(RECEIPTS, &[r#"result="undelivered""#], 1.0)
        .await;
    assert_eq!(usage(&penstock), [1, 2]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_call_that_is_cancelled_while_it_is_decided_frees_its_place() {
    let redis = Redis::start();
    let penstock = Penstock::serve(POLICY, &[("REDIS", &redis.url())]);
    let sender = connect(&penstock).await;
    // The first takes the shortcut, and the second goes through tonic.
    for (calls, headers) in [(1, &[][..]), (2, &[("grpc-encoding", "identity")])] {
        assert_eq!(used(&penstock, "user", "a").await, 0);
        redis.freeze();
        let (_response, mut stream) = open(&sender, headers).await;
        stream
            .send_data(framed(request(&[("user", "a")])), true)
            .unwrap();
        // These need no Redis, and their answers show that what went before has arrived.
        let unlimited = framed(request(&[("other", "a")]));
        assert_eq!(send(&sender, headers, unlimited.clone()).await, Ok(true));
        stream.send_reset(h2::Reason::CANCEL);
        assert_eq!(send(&sender, headers, unlimited).await, Ok(true));
        redis.thaw();
        eventually("only the estimate is left", async || {
            usage(&penstock) == [0, calls]
        })
        .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_that_fails_for_want_of_redis_keeps_no_place() {
    let absent = format!("redis://127.0.0.1:{}", free_port());
    let penstock = Penstock::serve(POLICY, &[("REDIS", &absent)]);
    for _ in 0..3 {
        assert!(
            penstock
                .call(request(&[("user", "a"), ("strict", "a")]))
                .await
                .is_err()
        );
    }
    assert_eq!(penstock.passing(5, "user", "a").await, 2);
}
