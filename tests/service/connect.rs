//! What `penstock connect` says, and the costs that its Envoy settles.

use std::process::Command;

use crate::support::{
    GatedBackend, Gateway, Output, Penstock, Process, eventually, free_port, http, run,
    wait_for_port,
};

/// The policy under "Costs" in the manual.
fn costs() -> &'static str {
    let page = include_str!("../../docs/proxies.md");
    let section = page.split("\n## Costs").nth(1).unwrap();
    section
        .split("```")
        .nth(1)
        .unwrap()
        .strip_prefix("yaml\n")
        .unwrap()
}

fn connect(policy: &str, arguments: &str) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, policy).unwrap();
    let path = file.path().display();
    run(&format!("connect {arguments} --policy {path}")
        .split(' ')
        .collect::<Vec<_>>())
}

async fn wait_for_usage(service: &Penstock, entries: &str, expected: &[u64]) {
    eventually(&format!("{entries} has used {expected:?}"), async || {
        let report = service
            .order(&format!("inspect shop {entries} --format=json"))
            .json();
        let counters = report["counters"].as_array().unwrap();
        counters.iter().map(|counter| &counter["used"]).eq(expected)
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy"]
async fn envoy_reserves_settles_and_frees_places() {
    for proxy in ["envoy", "istio"] {
        let (service, backend) = (Penstock::serve(costs(), &[]), GatedBackend::start());
        let envoy = Gateway::start(proxy, &service, backend.port, &[], "");
        for (reply, used) in [
            ("reply-x-tokens-used: 120", 120),
            ("reply-status: 500", 120),
            ("reply-status: 400\nreply-x-tokens-used: 5", 125),
            // A success that names no cost keeps its estimate.
            ("", 1125),
        ] {
            envoy
                .send(1, "POST /chat", format!("x-api-key: k\n{reply}").as_bytes())
                .await;
            wait_for_usage(&service, "tokens=k", &[used, 0]).await;
        }

        for (status, used) in [(200, 0), (401, 1), (503, 1), (403, 2), (401, 3)] {
            let answer = envoy
                .send(
                    2,
                    "POST /login",
                    format!("reply-status: {status}").as_bytes(),
                )
                .await;
            assert_eq!(answer.status, status);
            wait_for_usage(&service, "path=/login attempt=127.0.0.2", &[used]).await;
        }
        assert_eq!(envoy.send(2, "POST /login", b"").await.status, 429);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy"]
async fn envoy_checks_before_the_work_and_reports_after_it() {
    let policy = r#"
domain: shop
keys: {bytes: {from: "header:x-api-key", true_cost: "header:x-bytes"}}
descriptors: [{key: bytes, rate_limit: {unit: year, requests_per_unit: 100, algorithm: gcra, cost: reported}}]"#;
    let (service, backend) = (Penstock::serve(policy, &[]), GatedBackend::start());
    let envoy = Gateway::start("envoy", &service, backend.port, &[], "");
    for (status, used) in [(200, 60), (200, 120), (429, 120)] {
        let answer = envoy
            .send(1, "GET /", b"x-api-key: k\nreply-x-bytes: 60")
            .await;
        assert_eq!(answer.status, status);
        wait_for_usage(&service, "bytes=k", &[used]).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy"]
async fn envoy_settles_a_cost_that_comes_in_a_trailer() {
    let policy = costs().replace("header:x-tokens-used", "trailer:x-tokens-used");
    for proxy in ["envoy", "istio"] {
        let (service, backend) = (Penstock::serve(&policy, &[]), GatedBackend::start());
        let envoy = Gateway::start(proxy, &service, backend.port, &[], "");
        for (reply, used) in [
            ("trailing-x-tokens-used: 777", 777),
            ("trailing-x-tokens-used: 0", 777),
            ("reply-status: 500", 777),
            ("trailing-x-tokens-used: many", 1_777),
            ("trailing-other: 5", 2_777),
            ("", 3_777),
            ("reply-x-tokens-used: 23", 3_800),
        ] {
            // The whole body is read, since a caller who hangs up would cut the trailers off.
            let request = http().post(format!("http://127.0.0.1:{}/chat", envoy.port));
            let asked = reply.split_once(": ").unwrap_or(("nothing", ""));
            let request = request.header("x-api-key", "k").header(asked.0, asked.1);
            request.send().await.unwrap().bytes().await.unwrap();
            wait_for_usage(&service, "tokens=k", &[used, 0]).await;
        }
    }
}

#[test]
fn it_says_what_a_proxy_cannot_do() {
    assert_eq!(connect(costs(), "envoy").stderr, "");
    let nginx = connect(costs(), "nginx");
    for note in [
        "Note: NGINX cannot return a receipt, so `tokens` stays charged with its estimate.",
        "Note: NGINX cannot return a receipt, so each request keeps its place in `streams` for all of 10m.",
    ] {
        assert!(nginx.stderr.contains(note), "{}", nginx.stderr);
        assert!(nginx.stdout.contains(&format!("# {note}")));
    }
}

#[test]
fn a_leaky_bucket_gets_the_time_that_its_queue_needs() {
    let policy = "domain: shop\nkeys: {a: {from: address}}
descriptors: [{key: a, rate_limit: {algorithm: leaky_bucket, unit: minute, requests_per_unit: 1, burst: 11}}]";
    let envoy = connect(policy, "envoy").stdout;
    assert!(
        envoy.contains("timeout: 600.025s") && envoy.contains("stream_idle_timeout: 601s"),
        "{envoy}"
    );
    assert!(
        connect(policy, "nginx")
            .stdout
            .contains("proxy_read_timeout 601525ms;")
    );
}

#[test]
fn the_settings_say_where_penstock_is() {
    let settings = tempfile::NamedTempFile::with_suffix(".yaml").unwrap();
    std::fs::write(&settings, "http: ':9480'\ngrpc: 'off'").unwrap();
    let config = format!("--config {}", settings.path().display());
    assert!(
        connect(costs(), &format!("nginx {config}"))
            .stdout
            .contains("server 127.0.0.1:9480;")
    );
    assert!(
        connect(costs(), &format!("envoy {config}"))
            .stderr
            .contains("needs a TCP port")
    );
}

#[test]
fn what_cannot_be_written_is_refused_with_its_cause() {
    for (policy, arguments, cause) in [
        (
            &*crate::yearly(1),
            "nginx",
            "the domain `test` has no `keys`",
        ),
        (costs(), "nginx --domain shops", "did you mean `shop`?"),
        (
            &costs().replace("shop", "my shop"),
            "caddy",
            "`my shop` must stand in a URL",
        ),
        (
            costs(),
            "traefik --when-down allow",
            "Traefik cannot let requests through",
        ),
        (
            costs(),
            "caddy --backend http://app:80/",
            "write a host and a port",
        ),
        (
            costs(),
            "caddy --listen app:80",
            "write an IP address and a port",
        ),
        (
            "domain: shop\nkeys: {a: {from: heder:x}}",
            "envoy",
            "did you mean `header:NAME`?",
        ),
    ] {
        let output = connect(policy, arguments);
        assert!(output.code != 0 && output.stdout.is_empty());
        assert!(output.stderr.contains(cause), "{}", output.stderr);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Python"]
async fn the_example_service_reserves_and_settles_over_json() {
    let policy = costs().replace("1000000", "1010");
    let (mut service, port) = (Penstock::serve(&policy, &[]), free_port());
    let mut command = Command::new("python3");
    command.arg(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/deploy/examples/summarise.py"
    ));
    command.args([port.to_string(), format!("http://{}/json", service.http)]);
    let mut example = Process::spawn(command.env("no_proxy", "*"));
    wait_for_port(&mut example, port);
    let summarise = async |text: &'static [u8]| {
        let request = http()
            .post(format!("http://127.0.0.1:{port}/"))
            .header("x-api-key", "k");
        request.body(text).send().await.unwrap()
    };

    assert_eq!(
        summarise(b"One two three. Four five six seven.")
            .await
            .text()
            .await
            .unwrap(),
        "One two three."
    );
    wait_for_usage(&service, "tokens=k", &[7, 0]).await;
    assert_eq!(summarise(b"\xff").await.status(), 400);
    wait_for_usage(&service, "tokens=k", &[7, 0]).await;
    assert_eq!(summarise(b"a b c d").await.status(), 200);
    wait_for_usage(&service, "tokens=k", &[11, 0]).await;
    let refusal = summarise(b"a").await;
    assert_eq!(refusal.status(), 429);
    assert!(refusal.headers().contains_key("retry-after"));

    service.process.kill();
    assert_eq!(summarise(b"a").await.status(), 503);
}
