//! The admin port, and the commands that use it.

use serde_json::json;

use crate::support::{Output, Penstock, Redis, http, run};
use crate::yearly;

fn command(penstock: &Penstock, arguments: &[&str]) -> Output {
    run(&[arguments, &["--admin", &penstock.admin]].concat())
}

async fn explains_a_block_and_lifts_it(settings: &[(&str, &str)]) {
    let policy = "domain: test\ndescriptors: [{key: user, rate_limits: [{name: a, unit: year, requests_per_unit: 1, burst: 2}, {name: b, period: 2y, requests_per_unit: 1, burst: 9}]}]";
    let penstock = Penstock::serve(policy, settings);
    let inspect = || {
        command(
            &penstock,
            &["inspect", "test", "user=k-secret", "--format", "json"],
        )
    };
    assert_eq!(
        (
            inspect().code,
            inspect().json()["counters"][0]["used"].as_u64()
        ),
        (0, Some(0))
    );
    assert_eq!(penstock.passing(20, "user", "k-secret").await, 2);
    let (blocked, counters) = (inspect().code, inspect().json()["counters"].clone());
    assert_eq!(blocked, 3);
    assert_eq!(
        [0, 1].map(|index| json!([
            counters[index]["rule"],
            counters[index]["used"],
            counters[index]["blocked"]
        ])),
        [json!(["a", 2, true]), json!(["b", 2, false])]
    );

    assert!(
        command(&penstock, &["reset", "test", "user=k-secret"])
            .stdout
            .contains("2 of 9")
    );
    assert_eq!(inspect().json()["counters"][1]["used"], 0);
    assert_eq!(penstock.passing(3, "user", "k-secret").await, 2);
    penstock.process.wait_for_log("had its counters reset");
    assert!(!penstock.process.log().contains("secret"));

    let misspelt = command(&penstock, &["inspect", "test", "usr=a"]);
    assert!(
        misspelt.code == 1 && misspelt.stderr.contains("did you mean `user`?"),
        "{}",
        misspelt.stderr
    );
    assert_eq!(
        run(&[
            "ask",
            "test",
            "usr=a",
            "--limit",
            "5/year",
            "--cost",
            "4",
            "--grpc",
            &penstock.grpc
        ])
        .code,
        0
    );
    assert!(
        command(
            &penstock,
            &["inspect", "test", "usr=a", "--limit", "5/year"]
        )
        .stdout
        .contains("4 of 5")
    );
}

#[tokio::test]
async fn inspect_and_reset_in_memory() {
    explains_a_block_and_lifts_it(&[]).await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn inspect_and_reset_in_redis() {
    let redis = Redis::start();
    explains_a_block_and_lifts_it(&[("REDIS", &redis.url())]).await;
}

#[tokio::test]
async fn top_ranks_refused_callers_and_shows_their_values_only_on_request_and_as_text() {
    let (penstock, noisy) = (
        Penstock::serve(&yearly(1), &[]),
        "\x1b[2Jsk-0123456789abcdef",
    );
    penstock.passing(31, "user", noisy).await;
    for light in 0..300 {
        penstock.passing(2, "user", &light.to_string()).await;
    }
    let top = |more: &[&str]| command(&penstock, &[&["top", "--interval", "1ms"], more].concat());
    let (hidden, revealed) = (top(&[]).stdout, top(&["--reveal"]).stdout);
    assert!(
        hidden.contains("user=#")
            && !hidden.contains("sk-0")
            && revealed.contains("user=\\u{1b}[2Jsk-0123456789abcdef"),
        "{hidden}{revealed}"
    );
    assert!(!(hidden + &revealed).contains('\x1b'));
    let frame = top(&["--format", "json"]).json();
    assert_eq!(
        json!([
            frame["refused"][0]["refusals"],
            frame["rules"][0]["allowed"],
            frame["rules"][0]["denied"]
        ]),
        json!([30, 301, 330])
    );
}

async fn status(penstock: &Penstock, headers: &[(&str, &str)]) -> u16 {
    let request = http().get(format!("http://{}/api/policy", penstock.admin));
    headers
        .iter()
        .fold(request, |request, (name, value)| {
            request.header(*name, *value)
        })
        .send()
        .await
        .unwrap()
        .status()
        .as_u16()
}

#[tokio::test]
async fn other_sites_and_rebound_names_are_refused() {
    let penstock = Penstock::serve(&yearly(1), &[]);
    let own = format!("http://{}", penstock.admin);
    let cases = [
        (("origin", &*own), 200),
        (("host", "localhost:1234"), 200),
        (("host", "[::1]:1234"), 200),
        (("host", "localhost.example:6070"), 403),
        (("origin", "http://site.example"), 403),
        (("origin", "null"), 403),
        (("sec-fetch-site", "cross-site"), 403),
        (("sec-fetch-site", "same-site"), 403),
    ];
    for (header, expected) in cases {
        assert_eq!(status(&penstock, &[header]).await, expected, "{header:?}");
    }
    let form = http()
        .post(format!("{own}/api/reset"))
        .header("content-type", "text/plain")
        .body(r#"{"domain":"test","entries":[]}"#);
    assert_eq!(form.send().await.unwrap().status(), 415);
}

#[tokio::test]
async fn beyond_loopback_a_token_is_needed_and_then_checked() {
    let open = Output::from(&mut Penstock::command("demo", &[("ADMIN", ":0")]));
    assert!(
        open.code == 1 && open.stderr.contains("needs a token"),
        "{}",
        open.stderr
    );

    let penstock = Penstock::serve(&yearly(1), &[("ADMIN_TOKEN", "right")]);
    for (authorization, expected) in [("", 401), ("Bearer wrong", 401), ("Bearer right", 200)] {
        assert_eq!(
            status(
                &penstock,
                &[
                    ("authorization", authorization),
                    ("host", "penstock.example")
                ]
            )
            .await,
            expected
        );
    }
    assert!(
        command(&penstock, &["inspect", "test", "user=a"])
            .stderr
            .contains("token is missing or wrong")
    );
    assert_eq!(
        command(
            &penstock,
            &["inspect", "test", "user=a", "--token", "right"]
        )
        .code,
        0
    );
}

#[tokio::test]
async fn the_api_is_as_it_describes_itself_and_a_read_only_token_changes_nothing() {
    let tokens = [("ADMIN_TOKEN", "full"), ("ADMIN_READ_TOKEN", "reader")];
    let penstock = Penstock::serve(&yearly(1), &tokens);
    let call = async |method: &str, path: &str, token: &str| {
        let url = format!("http://{}{path}", penstock.admin);
        let request = http().request(method.to_uppercase().parse().unwrap(), url);
        request
            .bearer_auth(token)
            .json(&json!({}))
            .send()
            .await
            .unwrap()
    };
    let text = call("get", "/api/openapi.json", "reader")
        .await
        .text()
        .await
        .unwrap();
    let described: serde_json::Value = serde_json::from_str(&text).unwrap();
    for reference in text.split(r##""$ref":"#"##).skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(described.pointer(pointer).is_some(), "{pointer}");
    }

    let mut forbidden = Vec::new();
    for (path, operations) in described["paths"].as_object().unwrap() {
        assert!(
            include_str!("../../docs/operations.md").contains(path),
            "{path}"
        );
        let method = operations.as_object().unwrap().keys().next().unwrap();
        assert!(
            ![401, 403, 405].contains(&call(method, path, "full").await.status().as_u16()),
            "{path}"
        );
        if call(method, path, "reader").await.status() == 403 {
            forbidden.push(path);
        }
    }
    forbidden.sort();
    assert_eq!(
        forbidden,
        [
            "/api/grants",
            "/api/grants/import",
            "/api/reset",
            "/api/revoke"
        ]
    );
    assert_eq!(
        call("get", "/api/top?reveal=true", "reader").await.status(),
        403
    );

    let accented = Output::from(&mut Penstock::command("demo", &[("ADMIN_TOKEN", "café")]));
    assert!(
        accented.code == 1 && accented.stderr.contains("ASCII"),
        "{}",
        accented.stderr
    );
}

#[tokio::test]
async fn top_tells_of_a_policy_that_was_refused() {
    let penstock = Penstock::serve(&yearly(1), &[]);
    std::fs::write(penstock.policy_file(), yearly(1).replace("burst", "brust")).unwrap();
    penstock
        .wait_for_metric("penstock_policy_stale", &[], 1.0)
        .await;
    let top = penstock.obey("top --interval 1ms");
    assert!(
        top.contains("the last good one is in force")
            && top.contains("policy.yaml:3")
            && top.contains("brust"),
        "{top}"
    );
}
