//! Each configuration that `penstock connect` writes, in the real program.

use axum::http::HeaderMap;

use crate::support::{Gateway, Penstock, Redis, eventually, free_port, http, wait_until};

/// One key is not safe to paste into a configuration. Nothing refills while a test runs.
const POLICY: &str = r#"
domain: my-shop.v1
keys:
  api_key: {from: "header:X-Api-Key"}
  client: {from: address}
  queue: {from: "header:x_queue"}
  path: {from: path}
  method: {from: method}
  host: {from: host}
  token: {from: "query:to ken"}
  session: {from: "cookie:session"}
  "all \"$of\" us": {from: "value:100% {{x}} $y %REQ(a)%"}
descriptors:
  - key: api_key
    rate_limit: {period: 100m, requests_per_unit: 1, burst: 3, headers: {remaining: X-Keys-Left}}
  - key: path
    value: /user/login
    descriptors:
      - key: method
        value: POST
        descriptors: [{key: client, rate_limit: &once {unit: year, requests_per_unit: 1, burst: 1}}]
  - {key: host, value: admin.test, rate_limit: *once}
  - {key: token, rate_limit: *once}
  - {key: path, value: /static/*, exempt: true}
  - {key: queue, rate_limit: {name: pace, algorithm: leaky_bucket, unit: second, requests_per_unit: 1000, burst: 2}}
  - key: "all \"$of\" us"
    value: "100% {{x}} $y %REQ(a)%"
    descriptors: [{key: session, rate_limit: *once}]
"#;

/// Says which API keys it got, and has a limit header of its own.
async fn telling_backend() -> u16 {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let reply = async |headers: HeaderMap, body: String| {
        let keys: Vec<_> = headers.get_all("x-api-key").iter().collect();
        [
            ("x-got", format!("{:.100}", format!("{keys:?}{body}"))),
            (
                "x-asked",
                format!("{:?}", ["upgrade", "host"].map(|name| headers.get(name))),
            ),
            ("ratelimit-limit", "999".to_owned()),
        ]
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(reply)).into_future());
    port
}

async fn start(proxy: &str, settings: &[(&str, &str)], flags: &str) -> (Penstock, Gateway) {
    let service = Penstock::serve(POLICY, settings);
    let gateway = Gateway::start(proxy, &service, telling_backend().await, settings, flags);
    (service, gateway)
}

async fn status(gateway: &Gateway, from: u8, line: &str, headers: impl AsRef<[u8]>) -> u16 {
    gateway.send(from, line, headers.as_ref()).await.status
}

async fn the_burst_passes_and_then_retry_after_is_true(proxy: &str) {
    let (service, gateway) = start(proxy, &[], "").await;
    let began = std::time::Instant::now();
    for left in ["2", "1", "0"] {
        let answer = gateway.send(1, "GET /?a=1", b"x-api-key: k").await;
        assert_eq!((answer.status, &*answer.header("x-got")), (200, r#"["k"]"#));
        if proxy != "traefik" {
            let shown = [
                "ratelimit-limit",
                "ratelimit-remaining",
                "x-keys-left",
                "retry-after",
                "x-api-key",
            ];
            assert_eq!(
                shown.map(|name| answer.header(name)),
                ["3", left, left, "", ""]
            );
        }
    }
    let refusal = gateway.send(1, "GET /", b"x-api-key: k").await;
    assert_eq!(
        (refusal.status, &*refusal.header("ratelimit-remaining")),
        (429, "0")
    );
    assert_eq!(refusal.header("x-api-key"), "");
    let wait: u64 = refusal.header("retry-after").parse().unwrap();
    assert!(
        (5999 - began.elapsed().as_secs()..=6000).contains(&wait),
        "{wait}"
    );

    let unlimited = gateway.send(1, "GET /", b"").await;
    assert_eq!((unlimited.status, &*unlimited.header("x-got")), (200, "[]"));
    assert_eq!(unlimited.header("ratelimit-remaining"), "");
    let upload = http().post(format!("http://127.0.0.1:{}/", gateway.port));
    let upload = upload
        .header("x-api-key", "other")
        .body("text")
        .send()
        .await
        .unwrap();
    assert_eq!(upload.headers()["x-got"], r#"["other"]text"#);

    for (line, headers, respelt) in [
        (
            "GET /",
            "host: admin.test",
            (
                "GET /",
                "host: ADMIN.test.:80\nx-forwarded-host: other.test",
            ),
        ),
        (
            "GET /?to%20ken=a",
            "",
            ("GET /x?y&%74o%20ken=%61&to%20ken=b", ""),
        ),
        (
            "GET /",
            "cookie: session=a",
            (
                "GET /",
                "cookie: x=1\ncookie: y=2;\tsession = \"a\" ; session=b",
            ),
        ),
    ] {
        assert_eq!(
            status(&gateway, 1, line, headers).await,
            200,
            "{line} {headers}"
        );
        assert_eq!(
            status(&gateway, 1, respelt.0, respelt.1).await,
            429,
            "{respelt:?}"
        );
    }
    assert_eq!(
        service
            .metric("penstock_calls_total", &[r#"result="invalid""#])
            .await,
        0.0
    );
}

async fn a_caller_cannot_choose_its_address_or_its_path(proxy: &str) {
    let (_service, gateway) = start(proxy, &[], "").await;
    assert_eq!(status(&gateway, 2, "POST /user/login", "").await, 200);
    for forged in [
        "",
        "x-forwarded-for: 203.0.113.9",
        "x-forwarded-for: 203.0.113.9, 127.0.0.3\nx-forwarded-for: \"",
        "forwarded: for=203.0.113.9\nx-real-ip: 203.0.113.9",
        "x-forwarded-uri: /\nx-forwarded-uri: /\nx-original-uri: /\nx-envoy-original-path: /",
        "x-forwarded-method: GET",
    ] {
        assert_eq!(
            status(&gateway, 2, "POST /user/login", forged).await,
            429,
            "{forged}"
        );
    }
    let unwanted = "connection: x-forwarded-for, x-forwarded-uri, x-forwarded-method";
    assert!([400, 429].contains(&status(&gateway, 2, "POST /user/login", unwanted).await));
    for target in "/user/login?a=/b //user///login /user/./login /a/../user/login /user/%6cogin \
        /user/a/%2e%2E/login /user%2Flogin /user\\login http://shop.test/user/login /user/login#a /a//../user/login"
        .split_whitespace()
    {
        let status = status(&gateway, 2, &format!("POST {target}"), "").await;
        let is_turned_away = status == 400 && target.contains(['#', '\\']);
        // These escape a `#`, so their back end gets another path too.
        let is_another_path = ["caddy", "traefik"].contains(&proxy) && target.contains('#');
        assert!(status == 429 || is_turned_away || is_another_path, "{target}: {status}");
    }
    assert_eq!(status(&gateway, 2, "GET /user/login", "").await, 200);
    assert_eq!(status(&gateway, 3, "POST /user/login", "").await, 200);
}

async fn odd_headers_get_nobody_past_a_limit(proxy: &str) {
    let (_service, gateway) = start(proxy, &[], "").await;
    let long = format!("x-api-key: {}", "k".repeat(7_000));
    for key in [&b"x-api-key: k"[..], b"x-api-key: caf\xe9", long.as_bytes()] {
        let mut statuses = Vec::new();
        for _ in 0..4 {
            statuses.push(status(&gateway, 1, "GET /", key).await);
        }
        assert_eq!(statuses, [200, 200, 200, 429]);
    }
    let with_the_key = |others: &[u8]| [b"X-API-KEY: k\n", others].concat();
    for others in [
        &b"x-api-key: k"[..],
        b"x-api-key: fresh",
        b"x-other: \xff\xfe\ncookie: \xff=\xfe\ntraceparent: \xff",
        b"a: b\n".repeat(80).as_slice(),
        format!("x-other: {}", "a".repeat(7_000)).as_bytes(),
    ] {
        let shown = String::from_utf8_lossy(&others[..others.len().min(40)]);
        assert_eq!(
            status(&gateway, 1, "GET /", with_the_key(others)).await,
            429,
            "{shown}"
        );
    }
    let other_spelling = gateway.send(1, "GET /", b"x_api_key: k").await;
    assert!(
        !other_spelling.header("x-got").contains('k'),
        "{other_spelling:?}"
    );
    assert_eq!(
        status(&gateway, 1, "GET /static/a", with_the_key(b"")).await,
        200
    );
    for target in ["/api/../static/a", "/static//../api", "/static/..;/api"] {
        // Traefik resolves the first for its back end too.
        let is_resolved = proxy == "traefik" && target.starts_with("/api");
        assert!(
            status(&gateway, 1, &format!("GET {target}"), with_the_key(b"")).await == 429
                || is_resolved,
            "{target}"
        );
    }
    // Near the size of HAProxy's buffer, the answer must not outgrow the call.
    for size in (14_900..15_400).step_by(15) {
        let padded = with_the_key(format!("x_queue: {}", "a".repeat(size)).as_bytes());
        assert_ne!(status(&gateway, 1, "GET /", padded).await, 200, "{size}");
    }
    // Most proxies turn these away themselves. None may take them for an outage.
    for others in [
        "a:\n".repeat(5_000),
        format!("x-other: {}", "a".repeat(30_000)),
        format!("x-other: {}", "a".repeat(300_000)),
        format!("host: {}", "a".repeat(30_000)),
        "x-other: \x01".to_owned(),
        "expect: 100-continue\nupgrade: websocket\nconnection: upgrade".to_owned(),
    ] {
        let answer = gateway
            .send(1, "GET /", &with_the_key(others.as_bytes()))
            .await;
        assert_ne!(answer.status, 200, "{:.40}", others);
    }

    let answer = gateway
        .send(1, "GET /", b"x-api-key: decoy\nx-api-key: k")
        .await;
    assert_eq!(answer.header("x-got"), r#"["decoy"]"#);
    let answer = gateway.send(1, "GET /", b"x-api-key:\nx-api-key: k").await;
    assert!(!answer.header("x-got").contains('k'), "{answer:?}");
}

async fn websockets_and_uploads_pass_and_a_turn_past_the_timeout_is_refused(proxy: &str) {
    let folder = tempfile::TempDir::new().unwrap();
    let state = folder.path().join("state");
    let (service, gateway) = start(
        proxy,
        &[
            ("STATE_FILE", state.to_str().unwrap()),
            ("STORE_TIMEOUT", "5s"),
        ],
        "",
    )
    .await;
    let upgrade = "connection: upgrade\nupgrade: websocket\nhost: shop.test:8443\nsec-websocket-key: dGhlIHNhbXBsZSBub25jZQ==";
    let answer = gateway.send(1, "GET /", upgrade.as_bytes()).await;
    assert_eq!(
        answer.header("x-asked"),
        r#"[Some("websocket"), Some("shop.test:8443")]"#
    );
    let upload = http()
        .post(format!("http://127.0.0.1:{}/", gateway.port))
        .body(vec![b'a'; 1_500_000]);
    assert_eq!(upload.send().await.unwrap().status(), 200);

    // The configuration was written for a turn each millisecond.
    let slower = POLICY.replace(
        "unit: second, requests_per_unit: 1000",
        "unit: hour, requests_per_unit: 1",
    );
    std::fs::write(service.policy_file(), slower).unwrap();
    wait_until("the policy is reloaded", || {
        service.process.log().matches("loaded the policy").count() == 2
    });
    eventually("a request is refused", async || {
        status(&gateway, 1, "GET /", "x_queue: a").await == 429
    })
    .await;
}

async fn a_trusted_hop_names_the_caller(proxy: &str) {
    let (_service, gateway) = start(proxy, &[("HTTP_TRUSTED_HOPS", "1")], "").await;
    for (headers, expected) in [
        ("x-forwarded-for: 203.0.113.1", 200),
        ("x-forwarded-for: 198.51.100.7, 203.0.113.1", 429),
        (
            "x-forwarded-for: 203.0.113.1\nx-forwarded-uri: /\nx-forwarded-method: GET",
            429,
        ),
        ("x-forwarded-for: 203.0.113.2", 200),
        ("", 200),
        ("x-forwarded-for: nobody", 429),
        ("host: admin.test\nx-forwarded-for: 203.0.113.3", 200),
        (
            "host: admin.test\nx-forwarded-for: 203.0.113.4\nx-forwarded-host: other.test",
            429,
        ),
    ] {
        assert_eq!(
            status(&gateway, 2, "POST /user/login", headers).await,
            expected,
            "{headers}"
        );
    }
}

async fn while_penstock_is_down_it_does_what_it_says(proxy: &str) {
    for flags in ["", "--when-down deny"] {
        // With no Redis there, `error` fails every call.
        let no_redis = format!("redis://127.0.0.1:{}", free_port());
        let settings = [
            ("REDIS", &*no_redis),
            ("ON_STORE_FAILURE", "error"),
            ("STORE_TIMEOUT", "200ms"),
        ];
        let (mut service, gateway) = start(proxy, &settings, flags).await;
        let files = std::fs::read_dir(gateway.folder.path()).unwrap();
        let text: String = files
            .filter_map(|file| std::fs::read_to_string(file.unwrap().path()).ok())
            .collect();
        let lets_through = flags.is_empty() && proxy != "traefik";
        assert_eq!(text.contains("requests pass unlimited"), lets_through);

        for _failing_then_gone in 0..2 {
            let upload = http().post(format!("http://127.0.0.1:{}/", gateway.port));
            let answer = upload
                .header("x-api-key", "k")
                .body("text")
                .send()
                .await
                .unwrap();
            if lets_through {
                assert_eq!(answer.headers()["x-got"], r#"["k"]text"#);
            } else {
                assert!(answer.status().is_server_error(), "{answer:?}");
            }
            service.process.kill();
        }
    }
}

macro_rules! for_each_proxy {
    ($($proxy:ident)*) => {$(
        mod $proxy {
            for_each_proxy!($proxy:
                the_burst_passes_and_then_retry_after_is_true
                a_caller_cannot_choose_its_address_or_its_path
                odd_headers_get_nobody_past_a_limit
                websockets_and_uploads_pass_and_a_turn_past_the_timeout_is_refused
                a_trusted_hop_names_the_caller
                while_penstock_is_down_it_does_what_it_says
            );
        }
    )*};
    ($proxy:ident: $($test:ident)*) => {$(
        #[tokio::test(flavor = "multi_thread")]
        #[ignore = "needs the proxy"]
        async fn $test() {
            super::$test(stringify!($proxy)).await;
        }
    )*};
}

for_each_proxy!(envoy istio nginx caddy traefik haproxy);

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis, Envoy and NGINX"]
async fn one_caller_through_envoy_and_nginx_has_one_limit() {
    let redis = Redis::start();
    let replicas = [(); 2].map(|()| Penstock::serve(POLICY, &[("REDIS", &redis.url())]));
    let backend = telling_backend().await;
    let envoy = Gateway::start("envoy", &replicas[0], backend, &[], "");
    let nginx = Gateway::start("nginx", &replicas[1], backend, &[], "");
    let mut statuses = Vec::new();
    for gateway in [&envoy, &nginx, &envoy, &nginx, &envoy] {
        statuses.push(status(gateway, 1, "GET /", "x-api-key: k").await);
    }
    assert_eq!(statuses, [200, 200, 200, 429, 429]);
    assert_eq!(status(&envoy, 2, "POST //user/login?a", "").await, 200);
    assert_eq!(status(&nginx, 2, "POST /user/./login", "").await, 429);
}
