//! Three Redis servers behind a proxy that shards.

use std::process::Command;

use crate::load::{at_once, request, used};
use crate::support::{Envoy, Penstock, Process, Redis, eventually, free_port, run, wait_for_port};
use crate::yearly;

fn envoy(shards: &[Redis], settings: &str, balancing: &str) -> Envoy {
    let port = free_port();
    let address = |port| format!("{{socket_address: {{address: 127.0.0.1, port_value: {port}}}}}");
    let endpoint = |shard: &Redis| format!("{{endpoint: {{address: {}}}}}", address(shard.port));
    let endpoints = shards.iter().map(endpoint).collect::<Vec<_>>().join(", ");
    let config = format!(
        "static_resources:
  listeners:
    - address: {}
      filter_chains:
        - filters:
            - name: redis
              typed_config:
                '@type': type.googleapis.com/envoy.extensions.filters.network.redis_proxy.v3.RedisProxy
                stat_prefix: redis
                settings: {{op_timeout: 30s, {settings}}}
                prefix_routes: {{catch_all_route: {{cluster: redis}}}}
  clusters:
    - {{name: redis, lb_policy: {balancing}, load_assignment: {{cluster_name: redis, endpoints: [{{lb_endpoints: [{endpoints}]}}]}}}}",
        address(port)
    );
    Envoy::start(&config, port)
}

fn twemproxy(shards: &[Redis], settings: &str) -> (Process, u16) {
    let port = free_port();
    let mut config =
        format!("pool:\n  listen: 127.0.0.1:{port}\n  redis: true\n{settings}  servers:\n");
    for (index, shard) in shards.iter().enumerate() {
        config += &format!("    - {}:1 shard-{index}\n", shard.address());
    }
    let file = shards[0].folder.path().join("nutcracker.yml");
    std::fs::write(&file, config).unwrap();
    let mut command = Command::new("nutcracker");
    command.arg("--conf-file").arg(file);
    command.args([
        "--stats-addr=127.0.0.1",
        &format!("--stats-port={}", free_port()),
    ]);
    let mut process = Process::spawn(&mut command);
    wait_for_port(&mut process, port);
    (process, port)
}

async fn is_exact_behind(port: u16, shards: &[Redis], logged: &str) {
    let url = format!("redis://127.0.0.1:{port}");
    let policy = yearly(10)
        + "  - {key: plan, rate_limits: [{unit: year, requests_per_unit: 10}, {period: 2y, requests_per_unit: 99, algorithm: sliding_window_log}]}";
    let replicas = [(); 2].map(|()| Penstock::serve(&policy, &[("REDIS", &url)]));

    // Each request has another first key, by which a proxy would choose another server.
    for shared in ["tenant", "plan"] {
        let mut passed = 0;
        for user in 0..40 {
            let call = request(&[("user", &user.to_string()), (shared, "a")]);
            passed += usize::from(at_once(&replicas[user % 2..], [call]).await[0]);
        }
        assert_eq!(passed, 10, "{shared}");
    }
    let calls = (0..600).map(|call| request(&[("tenant", &(call % 20).to_string())]));
    let passed = at_once(&replicas, calls).await;
    assert_eq!(passed.iter().filter(|passed| **passed).count(), 200);
    assert_eq!(used(&replicas[0], "user", "39").await, 0);
    let twice_and_refused = request(&[("user", "b"), ("user", "b"), ("tenant", "a")]);
    let statuses = replicas[0].call(twice_and_refused).await.unwrap().statuses;
    let remaining: Vec<_> = statuses
        .iter()
        .map(|status| status.limit_remaining)
        .collect();
    assert_eq!(remaining, [10, 10, 0]);

    // A counter lives where the proxy itself looks for its key, and nowhere else.
    let quietly = redis::RedisConnectionInfo::default().set_skip_set_lib_name();
    let address = redis::IntoConnectionInfo::into_connection_info(url)
        .unwrap()
        .set_redis_settings(quietly);
    let mut through_proxy = redis::Client::open(address)
        .unwrap()
        .get_connection()
        .unwrap();
    let mut keys: Vec<_> = shards.iter().flat_map(Redis::keys).collect();
    if logged.contains("ignores") {
        assert!(shards.iter().all(|shard| !shard.keys().is_empty()));
    }
    for key in &keys {
        assert_eq!(
            redis::cmd("EXISTS").arg(key).query(&mut through_proxy),
            Ok(1)
        );
    }
    keys.sort();
    assert!(keys.windows(2).all(|pair| pair[0] != pair[1]));

    assert_eq!(
        run(&["reset", "test", "plan=a", "--admin", &replicas[0].admin]).code,
        0
    );
    assert_eq!(used(&replicas[1], "plan", "a").await, 0);
    assert_eq!(
        replicas[0].degraded().await + replicas[1].degraded().await,
        0.0
    );
    replicas[0]
        .wait_for_metric("penstock_replicas", &[], 2.0)
        .await;
    replicas[0].process.wait_for_log(logged);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy and Redis"]
async fn limits_are_exact_behind_envoys_proxy() {
    for (settings, logged) in [
        ("", "ignores hash tags"),
        ("enable_hashtagging: true", "shards by hash tag"),
    ] {
        let shards = [(); 3].map(|()| Redis::start());
        let proxy = envoy(&shards, settings, "MAGLEV");
        is_exact_behind(proxy.port, &shards, logged).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs twemproxy and Redis"]
async fn limits_are_exact_behind_twemproxy() {
    let with_tags = "  hash: md5\n  hash_tag: '{}'\n";
    for (settings, logged) in [("", "ignores hash tags"), (with_tags, "shards by hash tag")] {
        let shards = [(); 3].map(|()| Redis::start());
        let (_proxy, port) = twemproxy(&shards, settings);
        is_exact_behind(port, &shards, logged).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy and Redis"]
async fn a_proxy_that_does_not_choose_by_key_is_not_used() {
    let shards = [(); 3].map(|()| Redis::start());
    let proxy = envoy(&shards, "", "RANDOM");
    let url = format!("redis://127.0.0.1:{}", proxy.port);
    let penstock = Penstock::serve(&yearly(10), &[("REDIS", &url)]);
    penstock
        .process
        .wait_for_log("must choose its server by hashing the key");
    assert_eq!(penstock.passing(30, "user", "a").await, 10);
}

const BREAKERS: &str = "penstock_redis_open_breakers";

/// One of the shards is dead when Penstock starts, and comes back later.
async fn outlasts_a_dead_shard(port: u16, shards: &mut [Redis]) {
    shards[0].process.kill();
    let url = format!("redis://127.0.0.1:{port}");
    let penstock = Penstock::serve(&yearly(10), &[("REDIS", &url)]);
    penstock.wait_for_metric(BREAKERS, &[], 1.0).await;
    let users = || (0..40).map(|user| user.to_string());
    for user in users() {
        assert_eq!(penstock.passing(4, "user", &user).await, 4);
    }
    let degraded = penstock.degraded().await;
    assert!(degraded > 0.0 && degraded < 160.0, "{degraded}");

    shards[0].restart();
    penstock.wait_for_metric(BREAKERS, &[], 0.0).await;
    for user in users() {
        assert_eq!(penstock.passing(9, "user", &user).await, 6);
    }
    assert_eq!(penstock.metric("penstock_lost_usage_total", &[]).await, 0.0);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy, twemproxy and Redis"]
async fn a_dead_shard_is_shown_harms_no_other_and_loses_no_usage() {
    let mut shards = [(); 3].map(|()| Redis::start());
    let proxy = envoy(&shards, "enable_hashtagging: true", "MAGLEV");
    outlasts_a_dead_shard(proxy.port, &mut shards).await;

    let mut shards = [(); 3].map(|()| Redis::start());
    let (_proxy, port) = twemproxy(&shards, "");
    outlasts_a_dead_shard(port, &mut shards).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs twemproxy and Redis"]
async fn a_proxy_that_begins_to_shard_later_is_noticed() {
    let mut shards = [(); 2].map(|()| Redis::start());
    shards[0].process.kill();
    let ejecting =
        "  auto_eject_hosts: true\n  server_failure_limit: 1\n  server_retry_timeout: 4000\n";
    let (_proxy, port) = twemproxy(&shards, ejecting);
    // These make the proxy give up the dead shard, so that Penstock finds only one.
    let url = format!("redis://127.0.0.1:{port}");
    let first = Penstock::serve(&yearly(10), &[("REDIS", &url)]);
    eventually("the other shard has a counter", async || {
        first.passes("user", &fastrand::u64(..).to_string()).await;
        !shards[1].keys().is_empty()
    })
    .await;

    let penstock = Penstock::serve(&yearly(10), &[("REDIS", &url)]);
    penstock.passes("user", "a").await;
    shards[0].restart();
    penstock.process.wait_for_log("ignores hash tags");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs twemproxy and Redis"]
async fn one_evicting_shard_is_found() {
    let policies = ["noeviction", "allkeys-lru", "noeviction"];
    let shards = policies.map(|policy| Redis::with(&format!("maxmemory-policy {policy}")));
    let (_proxy, port) = twemproxy(&shards, "");
    let penstock = Penstock::serve(
        &yearly(10),
        &[("REDIS", &format!("redis://127.0.0.1:{port}"))],
    );
    penstock.process.wait_for_log("may evict counters");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs twemproxy and Redis"]
async fn receipts_and_bans_stay_with_their_counters_behind_a_proxy_that_ignores_hash_tags() {
    let shards = [(); 3].map(|()| Redis::start());
    let (_proxy, port) = twemproxy(&shards, "");
    let policy = "domain: test\ndescriptors: [{key: user, rate_limits: [{concurrent: 9}, \
                  {period: 1h, requests_per_unit: 1, cost: reserved, ban: {after: 1, for: 1d}}]}]";
    let penstock = Penstock::serve(policy, &[("REDIS", &format!("redis://127.0.0.1:{port}"))]);
    for user in (0..10).map(|user| user.to_string()) {
        let entry = format!("user={user}");
        let first = run(&[
            "ask",
            "test",
            &entry,
            "--format=json",
            "--grpc",
            &penstock.grpc,
        ])
        .json();
        assert!(!penstock.passes("user", &user).await);
        let receipt = format!(
            "penstock.receipt={}",
            first["dynamicMetadata"]["receipts"]["user"]
                .as_str()
                .unwrap()
        );
        run(&[
            "ask",
            "test",
            &receipt,
            "--cost=0",
            "--grpc",
            &penstock.grpc,
        ]);
        assert_eq!(used(&penstock, "user", &user).await, 0);
        assert!(!penstock.passes("user", &user).await);
        run(&["reset", "test", &entry, "--admin", &penstock.admin]);
        assert!(penstock.passes("user", &user).await);
    }
    assert_eq!(penstock.degraded().await, 0.0);
}
