//! `/check` and `/auth`, asked directly, and held to what Envoy sends.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::{Answer, Gateway, Penstock, backend, exchange};

const POLICY: &str = r#"
domain: shop
keys:
  api_key: {from: "header:x-api-key"}
  path: {from: path, secret: false}
  client: {from: address}
descriptors:
  - {key: api_key, rate_limit: {unit: year, requests_per_unit: 1, burst: 1}}
  - {key: path, value: /login, rate_limit: {unit: year, requests_per_unit: 1, burst: 1}}
"#;
const DESCRIBED: &str = "x-forwarded-uri: /\nx-forwarded-for: 192.0.2.1\n";

async fn ask(service: &Penstock, path: &str, headers: impl AsRef<[u8]>) -> Answer {
    let port = service.http.rsplit(':').next().unwrap().parse().unwrap();
    exchange(1, port, &format!("GET {path}"), headers.as_ref()).await
}

#[tokio::test]
async fn check_refuses_with_429_and_auth_with_403_on_one_counter() {
    let service = Penstock::serve(POLICY, &[]);
    let headers = format!("{DESCRIBED}x-api-key: k");
    let passed = ask(&service, "/auth/shop?api_key=other", &headers).await;
    assert_eq!(
        (passed.status, &*passed.header("ratelimit-limit")),
        (200, "1")
    );
    for (path, status) in [("/check/shop", 429), ("/auth/%73hop", 403)] {
        let refusal = ask(&service, path, &headers).await;
        assert_eq!(refusal.status, status);
        assert_ne!(refusal.header("retry-after"), "");
    }
    assert_eq!(
        service
            .metric("penstock_calls_total", &[r#"result="denied""#])
            .await,
        2.0
    );
}

#[tokio::test]
async fn a_proxy_that_is_set_up_wrongly_gets_an_error_that_is_logged_and_counted() {
    let without_keys = Penstock::serve(&crate::yearly(1), &[]);
    let service = Penstock::serve(POLICY, &[]);
    for (service, path, cause) in [
        (
            &without_keys,
            "/check/test",
            "the domain `test` has no `keys`",
        ),
        (
            &service,
            "/check/shop",
            "the proxy sent no usable x-forwarded-uri header",
        ),
        (&service, "/auth/shops", "the policy has no domain `shops`"),
        (&service, "/check", "ask at /check/DOMAIN"),
    ] {
        let answer = service.get(path).await;
        assert_eq!(answer.status(), 400);
        let text = answer.text().await.unwrap();
        assert!(text.contains(cause), "{text}");
    }
    service.process.wait_for_log("no usable x-forwarded-uri");
    assert_eq!(
        service
            .metric("penstock_calls_total", &[r#"result="invalid""#])
            .await,
        3.0
    );
}

#[tokio::test]
async fn a_key_without_a_rule_can_be_blocked_and_commands_respell_a_path() {
    let folder = tempfile::TempDir::new().unwrap();
    let service = Penstock::serve(
        POLICY,
        &[("STATE_FILE", folder.path().join("state").to_str().unwrap())],
    );
    service.obey("grant shop client=192.0.2.0/24 --block --for 1h");
    assert_eq!(ask(&service, "/check/shop", DESCRIBED).await.status, 429);

    let login = "x-forwarded-uri: /login?secret\nx-forwarded-for: 198.51.100.1";
    assert_eq!(ask(&service, "/check/shop", login).await.status, 200);
    assert_eq!(ask(&service, "/check/shop", login).await.status, 429);
    assert_eq!(service.order("inspect shop path=//login").code, 3);
    service.obey("reset shop path=/./login");
    assert_eq!(ask(&service, "/check/shop", login).await.status, 200);
}

/// Each key with its source, and the values that rules may name.
const KEYS: [(&str, &str, &[&str]); 9] = [
    ("key", "header:x-key", &["a", "b*"]),
    ("team", "header:X_Team", &["a"]),
    ("remote_address", "address", &["127.0.0.2"]),
    ("client", "address", &["127.0.0.3"]),
    ("path", "path", &["/a/b", "/a/*", "/caf%C3%A9"]),
    ("host", "host", &["a.test"]),
    ("method", "method", &["POST"]),
    ("page", "query:page", &["a b", "a+b"]),
    ("session", "cookie:s", &["a"]),
];
const TARGETS: &str = "/ /a/b /a//b /a/./b/ /a/c/../b /%61/b /a%2fb /a//../b /caf%c3%a9 /a/100%";
const QUERIES: &str = " ? ?page ?page= ?page=a%20b ?page=a+b ?x=1&page=a&page=b ?%70age=a ?page=%ff ?page=a=b ?x=?page=a ?&&page=%";
const HEADERS: [&[&[u8]]; 6] = [
    &[
        b"",
        b"x-key: a",
        b"X-Key: b1",
        b"x-key: b2\nx-key: a",
        b"x-key:",
        b"x-key: \xe9",
        b"x-key: a, b",
    ],
    &[b"", b"x_team: a", b"x-team: a", b"x_team: b"],
    &[
        b"host: a.test",
        b"host: A.test:8",
        b"host: b.test.",
        b"host: [::1]:8",
    ],
    &[
        b"",
        b"cookie: s=a",
        b"cookie: x; s=\"a\"",
        b"cookie: s=; s=a",
        b"cookie: S=a;s=b=c",
        b"cookie: x=1\ncookie: s=\xe9",
        b"cookie: s =a;  s=b ; t",
        b"cookie: t=1;\ts= \"b\" ; u",
    ],
    &[
        b"",
        b"x-cost: 2",
        b"x-cost: 0",
        b"x-cost: 02",
        b"x-cost: -1",
        b"x-cost: 1e1",
        b"x-cost: 2\nx-cost: 3",
        b"x-cost: \xe9",
        b"x-cost: 99999999999999999999999",
    ],
    &[b"", b"x-forwarded-for: 127.0.0.2"],
];

fn random_rules(rng: &mut Rng, depth: usize) -> Vec<Value> {
    let mut rules = Vec::new();
    for (key, _, values) in rng.choose_multiple(KEYS, 4 - depth) {
        let value = rng.choice(values).filter(|_| rng.bool());
        let mut rule = json!({"key": key, "value": value});
        match rng.u8(..12) {
            0 if value.is_some() => rule["exempt"] = true.into(),
            0..3 => {}
            _ => {
                rule["rate_limit"] = json!({"unit": "year", "requests_per_unit": 1, "burst": rng.u8(2..60), "cost": "asked"})
            }
        }
        if depth < 2 && rng.bool() {
            rule["descriptors"] = random_rules(rng, depth + 1).into();
        }
        rules.push(rule);
    }
    rules
}

fn random_policy(rng: &mut Rng) -> String {
    let estimates = [
        Value::Null,
        Value::Null,
        Value::Null,
        json!(2),
        json!("header:x-cost"),
    ];
    let key = |(name, from, _): (&str, &str, _)| {
        (
            name.to_owned(),
            json!({"from": from, "estimate": rng.choice(&estimates)}),
        )
    };
    let keys: serde_json::Map<_, _> = KEYS.map(key).into_iter().collect();
    json!({"domain": "a \"shop\"/é", "keys": keys, "descriptors": random_rules(rng, 0)}).to_string()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy"]
async fn envoys_descriptors_get_the_same_verdicts_as_check() {
    let backend = backend().await;
    let mut refusals = 0;
    for seed in 0..8 {
        let mut rng = Rng::with_seed(seed);
        let policy = random_policy(&mut rng);
        // This form lists every limit that applied, with what is left of it.
        let settings = [("RESPONSE_HEADERS", "ietf")];
        let [behind_envoy, asked] = [(); 2].map(|()| Penstock::serve(&policy, &settings));
        let envoy = Gateway::start("envoy", &behind_envoy, backend, &settings, "");
        for _ in 0..150 {
            let mut word =
                |words: &'static str| rng.choice(words.split(' ').collect::<Vec<_>>()).unwrap();
            let (method, target) = (word("GET POST"), word(TARGETS).to_owned() + word(QUERIES));
            let from = rng.u8(2..5);
            let lines = HEADERS.map(|lines| *rng.choice(lines).unwrap());
            let headers = lines.join(&b'\n');
            let host = str::from_utf8(lines[2]).unwrap();
            let description = format!(
                "\nx-forwarded-{host}\nx-forwarded-method: {method}\nx-forwarded-uri: {target}\nx-forwarded-for: 127.0.0.{from}"
            );

            let by_envoy = envoy
                .send(from, &format!("{method} {target}"), &headers)
                .await;
            let by_check = ask(
                &asked,
                "/check/a%20%22shop%22/%C3%A9",
                [&headers, description.as_bytes()].concat(),
            )
            .await;
            let verdict = |answer: &Answer| {
                // The two clocks differ by a moment, so the times are left out.
                let standings = answer.header("ratelimit");
                let left: Vec<_> = standings
                    .split([';', ','])
                    .filter(|part| !part.starts_with("t="))
                    .map(str::to_owned)
                    .collect();
                (answer.status, left)
            };
            assert_eq!(
                verdict(&by_envoy),
                verdict(&by_check),
                "{policy}\n{method} {target}\n{}",
                String::from_utf8_lossy(&headers)
            );
            refusals += usize::from(by_check.status == 429);
        }
    }
    assert!((200..1_000).contains(&refusals), "{refusals}");
}
