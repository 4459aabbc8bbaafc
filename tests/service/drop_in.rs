//! The binary under the name `ratelimit`, with the environments of real deployments.

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::Command;

use penstock::limiter::{Descriptor, Request};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::control_plane::{ControlPlane, config};
use crate::load::request;
use crate::support::{
    BINARY, Cluster, Envoy, Output, Penstock, Pki, Process, Redis, Sentinels, eventually,
    free_port, http, wait_for_port, wait_until,
};
use penstock::api::Response;
use penstock::feed::xds::proto::ratelimit::config::ratelimit::v3::{
    RateLimitConfig, RateLimitDescriptor,
};

const KEY: (&str, &[u8]) = ("x-api-key", b"key-1");
const POLICY: &str = "domain: test
descriptors:
  - {key: user, rate_limit: {unit: year, requests_per_unit: 10}}
  - {key: tenant, rate_limit: {unit: year, requests_per_unit: 99}}
  - {key: burst, rate_limit: {unit: second, requests_per_unit: 99}}
  - {key: route, value: a.b, descriptors: [{key: net, value: 10.0.0.0/8, descriptors: [{key: c, rate_limit: {unit: year, requests_per_unit: 1}}]}]}
";

/// What Istio, Envoy Gateway and AI Gateway all set, with the ports on loopback. `admin` is the
/// debug port here.
fn command(
    redis: &str,
    root: &TempDir,
    [grpc, http, debug]: [u16; 3],
    more: &[(&str, &str)],
) -> Command {
    let mut command = Command::new(BINARY);
    command
        .arg0("/bin/ratelimit")
        .arg("-stray-flag")
        .env_clear()
        .env("RUNTIME_ROOT", root.path());
    command.envs([
        ("REDIS_SOCKET_TYPE", "tcp"),
        ("REDIS_URL", redis),
        ("USE_STATSD", "false"),
        ("LOG_LEVEL", "debug"),
    ]);
    command.envs([
        ("RUNTIME_SUBDIRECTORY", "ratelimit"),
        ("RUNTIME_WATCH_ROOT", "false"),
        ("RUNTIME_IGNOREDOTFILES", "true"),
    ]);
    for (prefix, port) in [("GRPC_", grpc), ("", http), ("DEBUG_", debug)] {
        command
            .env(format!("{prefix}HOST"), "127.0.0.1")
            .env(format!("{prefix}PORT"), port.to_string());
    }
    // A busy machine must not fail a call.
    command
        .env("PENSTOCK_STORE_TIMEOUT", "30s")
        .envs(more.iter().copied());
    command
}

fn start(redis: &str, policy: Option<&str>, more: &[(&str, &str)]) -> Penstock {
    let (root, ports) = (TempDir::new().unwrap(), [(); 3].map(|()| free_port()));
    if let Some(policy) = policy {
        let mount = root.path().join("ratelimit/config");
        std::fs::create_dir_all(mount.join("..data")).unwrap();
        std::fs::write(mount.join("..data/config"), policy).unwrap();
        std::os::unix::fs::symlink("..data/config", mount.join("config")).unwrap();
    }
    let mut process = Process::spawn(&mut command(redis, &root, ports, more));
    wait_for_port(&mut process, ports[1]);
    Penstock::at(process, ports.map(|port| format!("127.0.0.1:{port}")), root)
}

async fn get(address: &str, path: &str) -> (u16, String) {
    let response = http()
        .get(format!("http://{address}{path}"))
        .send()
        .await
        .unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy and Redis"]
async fn under_istio() {
    let (mut redis, policy) = (Redis::start(), |count| {
        format!(
            "domain: shop\ndescriptors: [{{key: api_key, rate_limit: {{unit: year, requests_per_unit: {count}}}}}]"
        )
    });
    let service = start(&redis.address(), Some(&policy(2)), &[]);
    let istios_name = |config: String| {
        config.replace(
            "name: penstock",
            "name: outbound|8081||ratelimit.default.svc.cluster.local",
        )
    };
    let envoy = Envoy::deployed(&[&service.grpc], istios_name).await;
    assert_eq!(envoy.statuses(2, "/", &[KEY]).await, [200, 200]);
    let refused = envoy.get("/", &[KEY]).await;
    assert!(
        refused.status() == 429
            && refused
                .headers()
                .keys()
                .all(|name| !name.as_str().starts_with('r'))
    );
    assert!(!service.process.log().contains("no effect"));

    std::fs::write(
        service.folder.path().join("ratelimit/config/config"),
        policy(5),
    )
    .unwrap();
    let listing = (
        200,
        "shop.api_key: unit=YEAR requests_per_unit=5, shadow_mode: false, quota_mode: false\n"
            .to_owned(),
    );
    eventually("the edit is loaded", async || {
        get(&service.admin, "/rlconfig").await == listing
    })
    .await;
    assert_eq!(
        envoy.statuses(3, "/", &[KEY]).await,
        [200, 200, 429],
        "the refused request was charged, as upstream does"
    );
    for path in ["/debug/pprof/", "/api/top", "/api/reset"] {
        assert_eq!(get(&service.admin, path).await.0, 404);
    }

    redis.process.kill();
    assert_eq!(
        envoy.statuses(1, "/", &[KEY]).await,
        [500],
        "Envoy's failure mode decides"
    );
    assert_eq!(
        get(&service.http, "/healthcheck").await,
        (200, "OK".to_owned())
    );
    assert_eq!(
        service
            .metric(
                "ratelimit_service_should_rate_limit_error",
                &[r#"err_type="redis_error""#]
            )
            .await,
        1.0
    );
    service.process.signal(rustix::process::Signal::TERM);
    eventually("health fails before the listeners close", async || {
        get(&service.http, "/healthcheck").await.0 == 500
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy and Redis"]
async fn under_envoy_gateway() {
    let (redis, pki, xds_port, metrics) = (
        Redis::start(),
        Pki::new(),
        free_port(),
        format!("127.0.0.1:{}", free_port()),
    );
    let ((cert, key), ca, mapper) = (
        pki.issue("envoy-ratelimit"),
        pki.ca(),
        tempfile::NamedTempFile::new().unwrap(),
    );
    std::fs::write(
        &mapper,
        "mappings: [{match: ratelimit_server.*.response_time, name: ratelimit_service_response_time_seconds}]",
    )
    .unwrap();
    let environment = [
        ("CONFIG_TYPE", "GRPC_XDS_SOTW"),
        (
            "CONFIG_GRPC_XDS_SERVER_URL",
            &format!("localhost:{xds_port}"),
        ),
        ("CONFIG_GRPC_XDS_NODE_ID", "envoy-ratelimit"),
        ("CONFIG_GRPC_XDS_SERVER_USE_TLS", "true"),
        ("CONFIG_GRPC_XDS_CLIENT_TLS_CERT", &cert),
        ("CONFIG_GRPC_XDS_CLIENT_TLS_KEY", &key),
        ("CONFIG_GRPC_XDS_SERVER_TLS_CACERT", &ca),
        ("FORCE_START_WITHOUT_INITIAL_CONFIG", "true"),
        ("GRPC_SERVER_USE_TLS", "true"),
        ("GRPC_SERVER_TLS_CERT", &cert),
        ("GRPC_SERVER_TLS_KEY", &key),
        ("GRPC_SERVER_TLS_CA_CERT", &ca),
        ("USE_PROMETHEUS", "true"),
        ("PROMETHEUS_ADDR", &metrics),
        ("PROMETHEUS_MAPPER_YAML", mapper.path().to_str().unwrap()),
    ];
    let service = start(&redis.address(), None, &environment);
    assert_eq!(get(&service.http, "/healthcheck").await.0, 200);
    assert_eq!(
        service
            .process
            .log()
            .matches("GRPC_SERVER_TLS_CA_CERT")
            .count(),
        1
    );

    let mut plane = ControlPlane::start(xds_port, Some(&pki));
    let (mut stream, first) = plane.accept().await;
    assert_eq!(first.node.unwrap().id, "envoy-ratelimit");
    let ack = stream.push("7", &[config("shop", "api_key", 2)]).await;
    assert_eq!((&*ack.version_info, ack.error_detail), ("7", None));
    let context = format!(
        "'@type': type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext, common_tls_context: {{alpn_protocols: [h2], validation_context: {{trusted_ca: {{filename: {ca}}}}}}}"
    );
    let over_tls = |config: String| {
        config.replace(
            "- name: penstock\n",
            &format!("- name: penstock\n      transport_socket: {{name: tls, typed_config: {{{context}}}}}\n"),
        )
    };
    let envoy = Envoy::deployed(&[&service.grpc], over_tls).await;
    eventually("Envoy finds the service healthy", async || {
        envoy.statuses(1, "/", &[]).await == [200]
    })
    .await;
    assert_eq!(envoy.statuses(3, "/", &[KEY]).await, [200, 200, 429]);

    stream.push("8", &[config("shop", "api_key", 4)]).await;
    let nack = stream.push("9", &[config("shop", "", 99)]).await;
    assert!(
        nack.version_info == "8" && nack.error_detail.unwrap().message.contains("has no `key`")
    );
    assert_eq!(envoy.statuses(2, "/", &[KEY]).await, [200, 429]);

    drop(plane);
    assert_eq!(envoy.statuses(1, "/", &[KEY]).await, [429]);
    let mut plane = ControlPlane::start(xds_port, Some(&pki));
    let (mut stream, first) = plane.accept().await;
    assert_eq!([first.version_info, first.response_nonce], ["", ""]);
    stream.push("1", &[config("shop", "api_key", 99)]).await;
    assert_eq!(envoy.statuses(1, "/", &[KEY]).await, [200]);

    let (_, page) = get(&metrics, "/metrics").await;
    let lines = [
        r#"ratelimit_service_rate_limit_over_limit{domain="shop",key1="api_key"} 3"#,
        r#"ratelimit_service_response_time_seconds_bucket{grpc_method="ShouldRateLimit",le="20"}"#,
        "ratelimit_service_config_load_success 3",
        "ratelimit_service_config_load_error 1",
    ];
    assert!(lines.iter().all(|line| page.contains(line)), "{page}");
    assert_eq!(get(&metrics, "/debug/pprof/").await.0, 404);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn metrics_count_hits_under_upstreams_names() {
    let (redis, statsd) = (
        Redis::start(),
        std::net::TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let more = [
        ("USE_STATSD", "true"),
        ("STATSD_HOST", "127.0.0.1"),
        (
            "STATSD_PORT",
            &statsd.local_addr().unwrap().port().to_string(),
        ),
        ("STATS_FLUSH_INTERVAL", "100ms"),
        ("EXTRA_TAGS", "env:a"),
    ];
    let service = start(&redis.address(), Some(POLICY), &more);
    for cost in [7, 2, 3, 4] {
        service
            .call(Request {
                cost,
                ..request(&[("user", "a")])
            })
            .await
            .unwrap();
    }
    service
        .call(Request::new(
            "test",
            [Descriptor::new([
                ("route", "a.b"),
                ("net", "10.0.0.0/8"),
                ("c", "d"),
            ])],
        ))
        .await
        .unwrap();
    for (stat, hits) in [
        ("total_hits", 16.0),
        ("within_limit", 9.0),
        ("near_limit", 2.0),
        ("over_limit", 6.0),
    ] {
        assert_eq!(
            service
                .metric(
                    &format!("ratelimit_service_rate_limit_{stat}"),
                    &[r#"{domain="test",key1="user"}"#]
                )
                .await,
            hits,
            "{stat}"
        );
    }
    assert_eq!(
        service
            .metric(
                "ratelimit_service_rate_limit_total_hits",
                &[r#"key1="route_a.b",key2="net_10_0_0_0/8"}"#]
            )
            .await,
        1.0
    );
    assert_eq!(
        service
            .metric(
                "ratelimit_service_total_requests",
                &[r#"grpc_method="ShouldRateLimit""#]
            )
            .await,
        5.0
    );
    let [ours, theirs] = [
        "penstock_decision_duration_seconds_sum",
        "ratelimit_service_response_time_seconds_sum",
    ];
    assert!(
        (service.metric(ours, &[]).await / service.metric(theirs, &[]).await - 1.0).abs() < 1e-9
    );
    let expected = [
        "ratelimit.service.rate_limit.test.route_a.b.net_10_0_0_0/8.c.total_hits.__env=a:1|c\n",
        "ratelimit.service.config_load_success.__env=a:1|c\n",
        "ratelimit_server.ShouldRateLimit.response_time.__env=a:",
        "|ms\n",
    ];
    let mut received = String::new();
    wait_until("StatsD has it all", || {
        statsd
            .accept()
            .unwrap()
            .0
            .read_to_string(&mut received)
            .unwrap();
        expected.iter().all(|text| received.contains(text))
    });
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn decision_variables_have_upstreams_meaning() {
    let redis = Redis::start();
    let more = [
        ("STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT", "T"),
        ("LIMIT_RESPONSE_HEADERS_ENABLED", "1"),
        ("LIMIT_LIMIT_HEADER", "X-Limit"),
        ("RESPONSE_DYNAMIC_METADATA", "TRUE"),
        ("CACHE_KEY_PREFIX", "blue:"),
        ("LOG_FORMAT", "json"),
    ];
    let service = start(&redis.address(), Some(POLICY), &more);
    let body = r#"{"domain":"test","hitsAddend":6,"descriptors":[{"entries":[{"key":"user","value":"a"}]},{"entries":[{"key":"tenant","value":"b"}]}]}"#;
    crate::protocol::post(&service, body).await;
    let refused = crate::protocol::post(&service, body).await;
    assert!(
        refused.status() == 429
            && refused.headers()["x-limit"] == "10"
            && !refused.headers().contains_key("retry-after")
    );
    let refused: Value = refused.json().await.unwrap();
    assert_eq!(refused["statuses"][1]["limitRemaining"], 93);
    assert_eq!(
        refused["dynamicMetadata"]["descriptors"],
        json!([{"entries": ["user=a"]}, {"entries": ["tenant=b"]}])
    );
    assert!(
        redis
            .keys()
            .iter()
            .all(|key| key.starts_with(b"blue:penstock:"))
    );
    assert!(service.process.log().contains(r#""@message":"listening""#));

    let shadow = start(&redis.address(), Some(POLICY), &[("SHADOW_MODE", "true")]);
    assert_eq!(shadow.passing(12, "user", "a").await, 12);
    let quota = start(&redis.address(), Some(POLICY), &[("QUOTA_MODE", "true")]);
    let codes = [
        &[("user", "a"), ("tenant", "a")],
        &[("user", "a"), ("unmatched", "a")],
    ]
    .map(|entries| quota.call(request(entries)));
    assert_eq!(
        futures_util::future::join_all(codes)
            .await
            .into_iter()
            .map(|response| response.unwrap().overall_code)
            .collect::<Vec<_>>(),
        [1, 2]
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn every_kind_of_redis_is_reached_as_upstream_names_it() {
    let (sentinels, cluster, seconds) = (
        Sentinels::start(),
        Cluster::start(),
        Redis::with("unixsocket s.sock\nuser me on >a:b ~* +@all"),
    );
    let socket = seconds.folder.path().join("s.sock");
    let per_second = [
        ("REDIS_PERSECOND", "true"),
        ("REDIS_PERSECOND_URL", socket.to_str().unwrap()),
        ("REDIS_PERSECOND_AUTH", "me:a:b"),
    ];
    let deployments = [
        ("sentinel", format!("main,{}", sentinels.sentinel.address())),
        (
            "CLUSTER",
            format!(
                "{},{}",
                cluster.nodes[0].address(),
                cluster.nodes[2].address()
            ),
        ),
    ];
    for (kind, url) in deployments {
        let (service, before) = (
            start(
                &url,
                Some(POLICY),
                &[&per_second[..], &[("REDIS_TYPE", kind)]].concat(),
            ),
            seconds.script_calls(),
        );
        assert_eq!(
            (
                service.passing(11, "user", "a").await,
                seconds.script_calls()
            ),
            (10, before)
        );
        assert!(service.passes("burst", "a").await && seconds.script_calls() > before);
    }
}

#[tokio::test]
async fn health_follows_redis_and_the_policy_only_when_asked() {
    let nowhere = format!("127.0.0.1:{}", free_port());
    let xds = [
        ("CONFIG_TYPE", "GRPC_XDS_SOTW"),
        ("CONFIG_GRPC_XDS_SERVER_URL", &nowhere),
    ];
    let forced = [
        xds[0],
        xds[1],
        ("FORCE_START_WITHOUT_INITIAL_CONFIG", "true"),
        ("HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED", "true"),
    ];
    let cases = [
        (
            &[("REDIS_HEALTH_CHECK_ACTIVE_CONNECTION", "true")][..],
            "Redis is unavailable",
        ),
        (&xds, "no policy has arrived yet"),
        (&forced, "the policy has no domain"),
    ];
    for (more, reason) in cases {
        let service = start(&nowhere, Some(POLICY), more);
        eventually(reason, async || {
            get(&service.http, "/healthcheck").await == (500, reason.to_owned())
        })
        .await;
    }
}

#[test]
fn what_cannot_be_honoured_is_an_error() {
    let mappers = ["mappings: [{match: a.*, name: mine}]", "{{{ junk"].map(|text| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        file
    });
    let [renaming, junk] = mappers.each_ref().map(|file| {
        [
            ("USE_PROMETHEUS", "true"),
            ("PROMETHEUS_MAPPER_YAML", file.path().to_str().unwrap()),
        ]
    });
    let faults = [
        (
            &renaming[..],
            "`mine` is not one of upstream's metric names",
        ),
        (&junk, "PROMETHEUS_MAPPER_YAML"),
        (&[("BACKEND_TYPE", "memcache")], "memcache is not supported"),
        (
            &[("REDIS_AWS_IAM_AUTH", "true")],
            "REDIS_AWS_IAM_AUTH is not supported",
        ),
        (
            &[
                ("USE_DOG_STATSD", "true"),
                ("USE_DOG_STATSD_MOGRIFIERS", "A"),
            ],
            "MOGRIFIERS is not supported",
        ),
        (
            &[("SHADOW_MODE", "yes")],
            "SHADOW_MODE must be true or false, not `yes`",
        ),
        (&[("GRPC_MAX_CONNECTION_AGE", "24")], "must be a duration"),
        (
            &[("REDIS_SOCKET_TYPE", "unix")],
            "needs REDIS_SOCKET_TYPE=tcp",
        ),
        (&[], "ratelimit/config: error: cannot read it"),
    ];
    for (more, cause) in faults {
        let Output { code, stderr, .. } =
            (&mut command("127.0.0.1:1", &TempDir::new().unwrap(), [0; 3], more)).into();
        assert!(code == 1 && stderr.contains(cause), "{more:?}: {stderr}");
    }
}

#[tokio::test]
async fn the_files_that_upstream_reads_are_read() {
    let (root, ports) = (TempDir::new().unwrap(), [(); 3].map(|()| free_port()));
    let folder = root.path().join("ratelimit");
    std::fs::create_dir_all(folder.join("config/v2")).unwrap();
    std::os::unix::fs::symlink("v2", folder.join("config/current")).unwrap();
    for (name, key) in [
        ("config.yaml", "beside"),
        ("config/.limits", "hidden"),
        ("config/v2/a", "linked"),
        ("other.yaml", "other"),
    ] {
        std::fs::write(
            folder.join(name),
            format!(
                "{{domain: d, descriptors: [{{key: {key}, rate_limit: {{unlimited: true}}}}]}}"
            ),
        )
        .unwrap();
    }
    let defaults = [("RUNTIME_WATCH_ROOT", ""), ("RUNTIME_IGNOREDOTFILES", "")];
    let mut process = Process::spawn(&mut command(
        &format!("127.0.0.1:{}", free_port()),
        &root,
        ports,
        &defaults,
    ));
    wait_for_port(&mut process, ports[2]);
    let (_, listing) = get(&format!("127.0.0.1:{}", ports[2]), "/rlconfig").await;
    assert_eq!(
        listing
            .lines()
            .map(|line| line.split(':').next().unwrap())
            .collect::<Vec<_>>(),
        ["d.hidden", "d.linked", "d.beside"]
    );
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn months_dots_and_further_headers_follow_their_variables() {
    let redis = Redis::with("user me on >a:b ~* +@all");
    let auth = redis.folder.path().join("auth");
    std::fs::write(&auth, "me:a:b\n").unwrap();
    let policy = "domain: test\ndescriptors:
  - {key: host, value: a.b, rate_limit: {unit: month, requests_per_unit: 5}}
  - {key: user, rate_limit: {unit: year, requests_per_unit: 9}}";
    let more = [
        ("USE_CALENDAR_MONTH_RATE_LIMIT", "true"),
        ("SANITIZE_DESCRIPTOR_METRIC_DOTS", "true"),
        ("LIMIT_REQUEST_HEADERS_ENABLED", "true"),
        ("LIMIT_REQUEST_LIMIT_HEADER", "X-Limit"),
        ("LIMIT_PER_UNIT_HEADERS_ENABLED", "true"),
        ("REDIS_AUTH_FILE", auth.to_str().unwrap()),
        ("REDIS_CLOSE_CONNECTION_ON_READONLY_ERROR", "true"),
    ];
    let service = start(&redis.address(), Some(policy), &more);
    let response = service
        .call(request(&[("host", "a.b"), ("user", "a")]))
        .await
        .unwrap();
    let [for_caller, for_backend] = [
        response.response_headers_to_add,
        response.request_headers_to_add,
    ]
    .map(|headers| {
        headers
            .into_iter()
            .map(|header| format!("{}: {}", header.key, header.value))
            .collect::<Vec<_>>()
    });
    let per_unit = [
        "RateLimit-Limit-Months: 5",
        "RateLimit-Remaining-Months: 4",
        "RateLimit-Limit-Years: 9",
        "RateLimit-Remaining-Years: 8",
    ];
    assert_eq!(for_caller, per_unit);
    assert_eq!(for_backend[..2], ["X-Limit: 5", "RateLimit-Remaining: 4"]);

    // The third number of a fixed window is its end.
    let end_of = |key: Vec<u8>| {
        let value: Vec<u8> = redis.try_query(redis::cmd("GET").arg(key)).unwrap();
        let micros = f64::from_le_bytes(value[16..].try_into().unwrap());
        jiff::Timestamp::from_microsecond(micros.to_string().parse().unwrap()).unwrap()
    };
    let ends: Vec<_> = redis.keys().into_iter().map(end_of).collect();
    assert!(
        ends.iter()
            .any(|end| end.to_string().ends_with("-01T00:00:00Z")),
        "{ends:?}"
    );
    assert!(
        ends.iter().any(|end| end.as_second() % (365 * 86_400) == 0),
        "{ends:?}"
    );

    assert_eq!(
        service
            .metric(
                "ratelimit_service_rate_limit_total_hits",
                &[r#"key1="host_a_b""#]
            )
            .await,
        1.0
    );
    assert!(redis.query::<String>("CLIENT LIST").contains("user=me"));
    assert!(!service.process.log().contains("no effect"));
}

#[tokio::test]
async fn a_variable_that_is_not_honoured_is_named() {
    let ignored = [
        "DOG_STATSD_MOGRIFIER_A_NAME",
        "ENABLE_NEGATIVE_HITS",
        "GOSTATS_FLUSH_INTERVAL_SECONDS",
        "GRPC_MAX_CONCURRENT_STREAMS",
        "LIMIT_REQUEST_RESET_HEADER",
        "REDIS_AWS_IAM_REGION",
        "REDIS_POOL_SIZE",
        "SOME_NEW_RATE_LIMIT_OPTION",
    ];
    let mut more = ignored.map(|name| (name, "1")).to_vec();
    more.extend([("RATE_LIMIT_SERVICE_HOST", "10.0.0.1"), ("HOME", "/")]);
    let service = start(&format!("127.0.0.1:{}", free_port()), Some(POLICY), &more);
    service
        .process
        .wait_for_log(&format!("have no effect: {}\n", ignored.join(", ")));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_password_in_a_sentinels_url_is_the_sentinels() {
    let sentinels = Sentinels::start();
    sentinels.sentinel.run("ACL SETUSER default >p@ss");
    let url = format!("main,redis://:p%40ss@{}", sentinels.sentinel.address());
    let service = start(&url, Some(POLICY), &[("REDIS_TYPE", "sentinel")]);
    eventually("Redis decides", async || {
        service.call(request(&[("user", "a")])).await.is_ok()
    })
    .await;
}

/// The quotas are as Envoy AI Gateway sends them: one back end with a tenant's bucket and a default
/// one, and another with only a default.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn under_envoy_ai_gateway() {
    const TENANT: &str = "rule-0-x-tenant-id-match-0";
    const DEFAULT: &str = "rule-1-match--1";
    let quota = |key: &str, value: &str, tokens| RateLimitDescriptor {
        value: value.to_owned(),
        quota_mode: true,
        ..config("", key, tokens).descriptors.remove(0)
    };
    let under = |key: &str, value: &str, descriptors| RateLimitDescriptor {
        key: key.to_owned(),
        value: value.to_owned(),
        descriptors,
        ..Default::default()
    };
    let buckets = vec![quota(TENANT, "", 100), quota(DEFAULT, DEFAULT, 10_000)];
    let resource = RateLimitConfig {
        descriptors: vec![
            under(
                "backend_name",
                "default/first",
                vec![under("model_name_override", "large", buckets)],
            ),
            under(
                "backend_name",
                "default/second",
                vec![quota("model_name_override", "large", 500)],
            ),
        ],
        ..config("ai-gateway-quota", "", 0)
    };
    let (redis, port) = (Redis::start(), free_port());
    let mut plane = ControlPlane::start(port, None);
    let more = [
        ("CONFIG_TYPE", "GRPC_XDS_SOTW"),
        ("CONFIG_GRPC_XDS_SERVER_URL", &format!("127.0.0.1:{port}")),
        ("CONFIG_GRPC_XDS_NODE_ID", "envoy-ai-gateway-ratelimit"),
        ("RESPONSE_DYNAMIC_METADATA", "true"),
    ];
    let service = start(&redis.address(), None, &more);
    let (mut stream, _) = plane.accept().await;
    assert_eq!(stream.push("1", &[resource]).await.error_detail, None);

    // The back end's descriptors do not stand together.
    let shapes = [
        ("first", Some((TENANT, "acme"))),
        ("second", None),
        ("first", Some((DEFAULT, DEFAULT))),
    ];
    let send = async |served_by: Option<(&str, u64)>| {
        let descriptor = |(backend, bucket): (&str, Option<(&str, &str)>)| {
            let name = format!("default/{backend}");
            let entries = [("backend_name", &*name), ("model_name_override", "large")];
            let descriptor = Descriptor::new(entries.into_iter().chain(bucket));
            match served_by {
                None => Some(descriptor),
                Some((served_by, tokens)) => (served_by == backend).then_some(Descriptor {
                    cost: Some(tokens),
                    ..descriptor
                }),
            }
        };
        let request = Request::new(
            "ai-gateway-quota",
            shapes.into_iter().filter_map(descriptor),
        );
        let response =
            serde_json::to_value(Response::from(service.call(request).await.unwrap())).unwrap();
        (
            response["overallCode"].clone(),
            response["dynamicMetadata"]["passedBackends"].clone(),
        )
    };
    let backend =
        |name| json!({"backend_name": format!("default/{name}"), "model_name_override": "large"});
    assert_eq!(
        send(None).await,
        (json!("OK"), json!([backend("first"), backend("second")]))
    );
    send(Some(("first", 150))).await;
    assert_eq!(send(None).await, (json!("OK"), json!([backend("second")])));
    send(Some(("second", 600))).await;
    assert_eq!(send(None).await, (json!("OVER_LIMIT"), Value::Null));
}
