//! A Redis that answers, but is set up so that limits would not hold.

use crate::redis_access::ACL;
use crate::support::{Output, Penstock, Redis, Sentinels, eventually, free_port, rewriting_relay};
use crate::yearly;

const MISCONFIGURED: &str = "penstock_redis_misconfigured";

fn needing(url: &str) -> Penstock {
    Penstock::serve(
        &yearly(3),
        &[("REDIS", url), ("HEALTH_NEEDS_REDIS", "true")],
    )
}

async fn wait_for_health(penstock: &Penstock, status: u16) {
    eventually("health follows Redis", async || {
        penstock.get("/healthcheck").await.status() == status
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn one_that_cannot_hold_counters_is_named_before_any_call_and_is_never_healthy() {
    let users = [
        "user keys on >pw ~other:* +@all".to_owned(),
        "user scripts on >pw ~* +ping +incrby +expire +get".to_owned(),
        format!("user hashes on >pw {ACL} -evalsha"),
        format!("user writes on >pw {ACL} -set"),
        format!("user logs on >pw {ACL} -lindex"),
    ];
    let redis = Redis::with(&users.join("\n"));
    let replica = Redis::with(&format!("replicaof 127.0.0.1 {}", redis.port));
    let as_user = |user| format!("redis://{user}:pw@{}", redis.address());
    let relayed = |from, to| {
        format!(
            "redis://127.0.0.1:{}",
            rewriting_relay(redis.port, from, to)
        )
    };
    let cases = [
        (as_user("keys"), "no permissions to access"),
        (as_user("scripts"), "'eval'"),
        (as_user("hashes"), "'evalsha'"),
        (as_user("writes"), "it cannot run SET"),
        (as_user("logs"), "it cannot run LINDEX"),
        (as_user("pass"), "split at the first colon"),
        (replica.url(), "ReadOnly"),
        (relayed(b"'PXAT'", b"'PXXX'"), "it cannot run SET with PXAT"),
        // Before version 7, Redis takes a script's first line for Lua.
        (relayed(b"#!lua", b" #lua"), "Redis 7 or later is needed"),
        (
            format!("redis+sentinel://127.0.0.1:{}/main", free_port()),
            "cannot learn the layout",
        ),
    ];
    for (url, cause) in cases {
        let penstock = needing(&url);
        assert_eq!(penstock.get("/healthcheck").await.status(), 500, "{cause}");
        penstock.process.wait_for_log(cause);
        assert_eq!(penstock.get("/ready").await.status(), 503, "{cause}");
        assert!(penstock.metric("penstock_redis_open_breakers", &[]).await > 0.0);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn health_follows_an_acl_that_changes_while_it_runs() {
    let redis = Redis::with(&format!("user limiter on >pw {ACL}"));
    let penstock = needing(&format!("redis://limiter:pw@{}", redis.address()));
    wait_for_health(&penstock, 200).await;
    redis.run("ACL SETUSER limiter resetkeys");
    assert_eq!(penstock.passing(4, "user", "a").await, 3);
    wait_for_health(&penstock, 500).await;
    redis.run("ACL SETUSER limiter ~penstock:*");
    wait_for_health(&penstock, 200).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_cluster_that_refuses_scripts_without_keys_works() {
    let port = free_port();
    // The relay spoils the number of keys where it is 0.
    let relay = rewriting_relay(port, b"\r\n$1\r\n0\r\n", b"\r\n$1\r\nx\r\n");
    let config = format!(
        "cluster-enabled yes\ncluster-port {}\ncluster-announce-ip 127.0.0.1\ncluster-announce-port {relay}",
        free_port()
    );
    let redis = Redis::on_port(port, &config);
    redis.run("CLUSTER ADDSLOTSRANGE 0 16383");
    let mut relayed = redis::Client::open(("127.0.0.1", relay))
        .unwrap()
        .get_connection()
        .unwrap();
    assert!(
        redis::cmd("EVAL")
            .arg("return 1")
            .arg(0)
            .exec(&mut relayed)
            .is_err()
    );

    let penstock = needing(&format!("redis+cluster://127.0.0.1:{relay}"));
    eventually("Redis decides", async || {
        let before = penstock.degraded().await;
        penstock
            .passes("tenant", &fastrand::u64(..).to_string())
            .await;
        penstock.degraded().await == before
    })
    .await;
    let before = penstock.degraded().await;
    assert_eq!(penstock.passing(4, "user", "a").await, 3);
    assert_eq!(penstock.degraded().await, before);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn an_eviction_policy_is_shown() {
    let redis = Redis::with("maxmemory-policy volatile-lru");
    let penstock = needing(&redis.url());
    penstock
        .process
        .wait_for_log("set its maxmemory-policy to noeviction");
    assert_eq!(
        penstock
            .metric(MISCONFIGURED, &[r#"cause="eviction""#])
            .await,
        1.0
    );
    assert_eq!(penstock.metric(MISCONFIGURED, &[]).await, 1.0);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn replicas_that_differ_in_their_hash_tags_say_so_until_one_has_gone() {
    let redis = Redis::with(&format!("user limiter on >pw {ACL}"));
    let url = format!("redis://limiter:pw@{}", redis.address());
    let serve = |tags| Penstock::serve(&yearly(3), &[("REDIS", &url), ("REDIS_HASH_TAGS", tags)]);
    let [first, second] = ["64", "4"].map(serve);
    for replica in [&first, &second] {
        replica
            .wait_for_metric(MISCONFIGURED, &[r#"cause="hash_tags""#], 1.0)
            .await;
        replica.process.wait_for_log("another redis.hash_tags");
    }
    drop(second);
    first.wait_for_metric(MISCONFIGURED, &[], 0.0).await;
}

#[test]
fn a_redis_for_seconds_alone_is_an_error() {
    let url = format!("redis://127.0.0.1:{}", free_port());
    let Output { code, stderr, .. } =
        (&mut Penstock::command("demo", &[("PER_SECOND_REDIS", &url)])).into();
    assert!(
        code == 1 && stderr.contains("set redis.url too"),
        "{stderr}"
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn sentinels_that_want_a_password_get_the_urls() {
    let sentinels = Sentinels::start();
    sentinels.primary.run("ACL SETUSER limiter on >pw ~* +@all");
    sentinels.sentinel.run("ACL SETUSER limiter on >pw +@all");
    sentinels.sentinel.run("ACL SETUSER default >other");
    let penstock = needing(&format!(
        "redis+sentinel://limiter:pw@{}/main/2",
        sentinels.sentinel.address()
    ));
    wait_for_health(&penstock, 200).await;
}
