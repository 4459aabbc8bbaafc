//! Grants, usage and events in a fleet, on each kind of Redis and through its failures.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Cluster, Penstock, Redis, Sentinels, Webhook, eventually, wait_until};

/// Nothing refills, and no window ends.
pub const POLICY: &str = "
domain: test
keys: {tenant: {secret: false}}
plans:
  free: [{name: quota, unit: year, requests_per_unit: 10, algorithm: gcra, notify_at: [0.8, 1]}]
  pro: [{name: quota, unit: year, requests_per_unit: 50, algorithm: gcra}]
descriptors:
  - {key: api_key, plan: free}
  - {key: tenant, plan: free}
  - {key: login, rate_limit: {unit: year, requests_per_unit: 1, ban: {after: 1, for: 1h}}}
";

fn replicas<const N: usize>(url: &str) -> [Penstock; N] {
    [(); N].map(|()| Penstock::serve(POLICY, &[("REDIS", url)]))
}

/// What this replica knows to be granted, in order.
pub fn granted(replica: &Penstock) -> Vec<String> {
    let lines = replica.obey("grants export");
    let mut lines: Vec<_> = lines.lines().map(str::to_owned).collect();
    lines.sort();
    lines
}

fn wait_until_all_know(replicas: &[Penstock], expected: &[String]) {
    wait_until("all replicas have the grants", || {
        replicas.iter().all(|replica| granted(replica) == expected)
    });
}

async fn passing_in_turn(replicas: &[Penstock], calls: usize, key: &str, value: &str) -> usize {
    let mut passed = 0;
    for replica in replicas.iter().cycle().take(calls) {
        passed += replica.passing(1, key, value).await;
    }
    passed
}

async fn three_replicas_act_as_one(url: &str) {
    let webhook = Webhook::failing(0).await;
    let settings = [
        ("REDIS", url),
        ("EVENTS_URL", &webhook.url),
        ("SHUTDOWN_DELAY", "1ms"),
    ];
    let mut replicas = [(); 3].map(|()| Penstock::serve(POLICY, &settings));
    assert_eq!(passing_in_turn(&replicas, 16, "api_key", "k-1").await, 10);
    assert_eq!(
        passing_in_turn(&replicas[2..], 3, "tenant", "small").await,
        3
    );

    replicas[0].obey("grant test api_key=k-1 --plan pro --label Acme");
    wait_until_all_know(&replicas, &granted(&replicas[0]));
    assert_eq!(passing_in_turn(&replicas, 45, "api_key", "k-1").await, 40);
    let inspected = replicas[1].order("inspect test api_key=k-1").stdout;
    assert!(inspected.contains("burst 50; plan pro"), "{inspected}");
    wait_until("the usage of all has been published", || {
        let usage = replicas[1]
            .order("usage test --limit quota --format json")
            .json();
        let row = |row: &Value| json!([row["label"], row["used"], row["capacity"]]);
        let rows: Value = usage["callers"]
            .as_array()
            .unwrap()
            .iter()
            .map(row)
            .collect();
        rows == json!([["Acme", 50, 50], [null, 3, 10]])
    });

    // A stop delivers what is waiting.
    eventually("both are told", async || {
        webhook.of_kind("threshold").len() >= 2
    })
    .await;
    for replica in &mut replicas {
        replica.process.signal(Signal::TERM);
        assert!(replica.process.wait().success());
    }
    let mut shares: Vec<_> = webhook
        .of_kind("threshold")
        .iter()
        .map(|event| event["share"].to_string())
        .collect();
    shares.sort();
    assert_eq!(shares, ["0.8", "1.0"]);
    assert_eq!(webhook.of_kind("grant").len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn three_replicas_act_as_one_on_one_redis_under_the_documented_acl() {
    let page = include_str!("../../docs/operations.md");
    let acl = page
        .lines()
        .find(|line| line.contains("~penstock:*"))
        .unwrap();
    let redis = Redis::with(&format!("user limiter on >word {}", acl.trim()));
    three_replicas_act_as_one(&format!("redis://limiter:word@{}", redis.address())).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn three_replicas_act_as_one_under_sentinel() {
    three_replicas_act_as_one(&Sentinels::start().url()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn three_replicas_act_as_one_on_a_cluster() {
    three_replicas_act_as_one(&Cluster::start().url()).await;
}

/// Returns once a replica that starts now gets these grants from Redis.
fn wait_until_redis_has(url: &str, expected: &[String]) {
    wait_until("Redis has the grants", || {
        granted(&replicas::<1>(url)[0]) == expected
    });
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn grants_hold_without_redis_and_outlive_it_and_the_replica_that_took_them() {
    let mut redis = Redis::start();
    let [mut taker, other] = replicas(&redis.url());
    taker.wait_for_metric("penstock_replicas", &[], 2.0).await;
    taker.obey("grant test tenant=acme --plan pro");
    taker.obey("grant test address=203.0.113.0/24 --block");
    let expected = granted(&taker);
    wait_until_all_know(std::slice::from_ref(&other), &expected);
    taker.process.kill();
    redis.process.kill();

    assert!(!other.passes("address", "203.0.113.9").await);
    assert!(other.passing(20, "tenant", "acme").await > 10);
    let refused = other.order("grant test tenant=late --plan pro");
    assert!(
        refused.code == 1 && refused.stderr.contains("nothing was changed"),
        "{}",
        refused.stderr
    );

    let [latecomer] = replicas(&redis.url());
    redis.restart();
    wait_until_all_know(&[latecomer, other], &expected);
    wait_until_redis_has(&redis.url(), &expected);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_failover_to_a_node_that_is_behind_loses_no_grant_and_brings_none_back() {
    let mut sentinels = Sentinels::start();
    let fleet = replicas::<3>(&sentinels.url());
    fleet[0].obey("grant test tenant=gone --plan pro");
    wait_until("the other node has it", || {
        sentinels
            .replica
            .query::<u64>("LLEN penstock:1{all}grants1")
            > 0
    });
    sentinels.replica.run("CONFIG SET masterauth wrong");
    sentinels.primary.run("CLIENT KILL TYPE replica");
    fleet[1].obey("revoke test tenant=gone");
    fleet[2].obey("grant test tenant=new --plan pro");
    let expected = granted(&fleet[2]);
    assert!(expected.len() == 1 && expected[0].contains("tenant=new"));
    assert_eq!(
        sentinels
            .replica
            .query::<u64>("LLEN penstock:1{all}grants1"),
        2
    );

    sentinels.primary.process.kill();
    wait_until_redis_has(&sentinels.url(), &expected);
    wait_until_all_know(&fleet, &expected);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn the_list_in_redis_is_compacted_and_an_export_restores_it() {
    let redis = Redis::start();
    let fleet = replicas::<2>(&redis.url());
    let file = fleet[0].folder.path().join("grants");
    let import = format!("grants import {}", file.display());
    let length = || redis.query::<u64>("LLEN penstock:1{all}grants1");
    let first = || redis.query::<Vec<u8>>("LINDEX penstock:1{all}grants1 1");
    fleet[0].obey("grant test address=2001:db8::/32 --block --for 1h");
    let oldest = first();
    for round in 0..10 {
        let rows: String = (0..1_000)
            .map(|key| format!("k-{key},pro,{round:0>150}\n"))
            .collect();
        std::fs::write(&file, format!("api_key,plan,label\n{rows}")).unwrap();
        assert_eq!(fleet[round % 2].obey(&import), "Imported 1000 grants\n");
    }
    wait_until("the list has been compacted", || {
        length() > 0 && first() != oldest
    });
    let expected = granted(&fleet[1]);
    assert_eq!(expected.len(), 1_001);
    wait_until_redis_has(&redis.url(), &expected);

    let elsewhere = Redis::start();
    let [restored] = replicas(&elsewhere.url());
    std::fs::write(&file, expected.join("\n")).unwrap();
    restored.obey(&import);
    assert_eq!(granted(&restored), expected);
    assert_eq!(restored.passing(12, "api_key", "k-7").await, 12);
    assert!(!restored.passes("address", "2001:db8::1").await);
}

/// Causes an event of each kind about callers whose values have `hunter2` in them.
pub async fn do_everything_with_secrets(replica: &Penstock) {
    let file = replica.folder.path().join("grants.csv");
    std::fs::write(&file, "api_key,plan\nhunter2-imported,pro").unwrap();
    replica.obey(&format!("grants import {}", file.display()));
    replica.obey("grant test api_key=hunter2 --set quota=5 --label Acme");
    replica.obey("grant test session=hunter2 --block");
    for key in ["api_key", "login", "session"] {
        replica.passing(7, key, "hunter2").await;
    }
    replica.passing(9, "tenant", "open").await;
    let shown = [
        "usage test --limit quota",
        "grants",
        "grants export",
        "top --interval 1ms",
        "reset test api_key=hunter2",
        "revoke test session=hunter2",
    ];
    for command in shown {
        assert!(!replica.obey(command).contains("hunter2"), "{command}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn no_secret_value_reaches_redis_the_log_or_an_event() {
    let redis = Redis::with("rdbcompression no");
    let webhook = Webhook::failing(0).await;
    let settings = [
        ("REDIS", &*redis.url()),
        ("EVENTS_URL", &webhook.url),
        ("LOG_LEVEL", "debug"),
    ];
    let replica = Penstock::serve(POLICY, &settings);
    do_everything_with_secrets(&replica).await;
    eventually("all nine events have arrived", async || {
        webhook.events().len() == 9
    })
    .await;
    let mut dump = String::new();
    wait_until("the replica has reported its refusals", || {
        redis.run("SAVE");
        dump =
            String::from_utf8_lossy(&std::fs::read(redis.folder.path().join("dump.rdb")).unwrap())
                .into_owned();
        dump.contains("refusals")
    });
    let events = json!(webhook.events()).to_string();
    for text in [dump, events, replica.process.log()] {
        assert!(text.contains("Acme") && text.contains("open") && !text.contains("hunter2"));
    }
    for kind in ["ban", "reset", "revoke", "import"] {
        assert_eq!(webhook.of_kind(kind).len(), 1, "{kind}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_event_is_posted_again_with_the_same_id_until_the_webhook_takes_it() {
    let webhook = Webhook::failing(1).await;
    let replica = Penstock::serve(POLICY, &[("EVENTS_URL", &webhook.url)]);
    replica.passing(8, "tenant", "acme").await;
    replica
        .wait_for_metric("penstock_events_total", &[r#"result="delivered""#], 1.0)
        .await;
    let events = webhook.events();
    assert!(events.len() == 2 && events[0] == events[1]);
    let fields = [
        "kind", "text", "caller", "plan", "limit", "share", "used", "capacity",
    ];
    let expected = json!([
        "threshold",
        "tenant=acme has used 8 of 10 on quota",
        "tenant=acme",
        "free",
        "quota",
        0.8,
        8,
        10
    ]);
    assert_eq!(json!(fields.map(|field| &events[0][field])), expected);
    replica
        .process
        .wait_for_log("a restart will reopen the limits of a day or more");
}

const TWO_LIMITS: &str = "domain: test
keys: {tenant: {secret: false}}
plans:
  free: [{name: monthly, unit: month, requests_per_unit: 5}]
  pro: [{name: monthly, unit: month, requests_per_unit: 50}, {name: daily, unit: day, requests_per_unit: 9}]
descriptors: [{key: tenant, plan: free}]";

#[tokio::test]
#[ignore = "needs Redis"]
async fn grants_without_effect_are_marked_and_an_export_keeps_them_and_no_value_that_became_secret()
{
    let redis = Redis::start();
    let first = Penstock::serve(TWO_LIMITS, &[("REDIS", &redis.url())]);
    first.obey("grant test tenant=acme-corporation --plan pro --set daily=70");
    let downgraded = first.obey("grant test tenant=acme-corporation --plan free");
    assert!(
        downgraded.contains("daily set to 70 (the caller has no limit of this name now)"),
        "{downgraded}"
    );
    let misspelt = first.obey("grant test tennant=a --block");
    assert!(
        misspelt.contains("knows no descriptor that starts with this key"),
        "{misspelt}"
    );

    let secret = TWO_LIMITS.replace("secret: false", "secret: true");
    let export = Penstock::serve(&secret, &[("REDIS", &redis.url())]).obey("grants export");
    let file = first.folder.path().join("export");
    std::fs::write(&file, &export).unwrap();
    // Under the first policy, a value that the export had held would be shown.
    let empty = Redis::start();
    let restored = Penstock::serve(TWO_LIMITS, &[("REDIS", &empty.url())]);
    restored.obey(&format!("grants import {}", file.display()));
    let listing = restored.obey("grants");
    assert!(
        listing.contains("daily set to 70") && !listing.contains("acme"),
        "{listing}"
    );
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_revocation_holds_against_a_grant_that_only_a_stalled_replica_knew() {
    let redis = Redis::start();
    let stalled = Penstock::serve(TWO_LIMITS, &[("REDIS", &redis.url())]);
    stalled.obey("grant test tenant=gone --plan pro");
    stalled.obey("grant test tenant=kept --plan pro");
    stalled.process.freeze();
    redis.run("FLUSHALL");
    let newcomer = Penstock::serve(TWO_LIMITS, &[("REDIS", &redis.url())]);
    assert_eq!(newcomer.order("revoke test tenant=gone").code, 3);
    stalled.process.signal(rustix::process::Signal::CONT);
    wait_until("the grants are back", || {
        newcomer.obey("grants").contains("kept")
    });
    for replica in [&newcomer, &stalled] {
        assert!(!replica.obey("grants").contains("gone"));
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn an_import_that_fills_redis_leaves_nothing_there() {
    let redis = Redis::start();
    let replica = Penstock::serve(TWO_LIMITS, &[("REDIS", &redis.url())]);
    replica.obey("grant test tenant=earlier --plan pro");
    let info: String = redis.query("INFO memory");
    let used = info
        .lines()
        .find_map(|line| line.strip_prefix("used_memory:"))
        .unwrap();
    redis.run(&format!(
        "CONFIG SET maxmemory {}",
        used.parse::<u64>().unwrap() + 1_500_000
    ));
    let rows: String = (0..40_000)
        .map(|tenant| format!("{tenant},pro\n"))
        .collect();
    let file = replica.folder.path().join("large.csv");
    std::fs::write(&file, format!("tenant,plan\n{rows}")).unwrap();
    let failed = replica.order(&format!("grants import {}", file.display()));
    assert_eq!(failed.code, 1);
    assert_eq!(
        redis.query::<u64>("LLEN penstock:1{all}grants1"),
        2,
        "{}",
        failed.stderr
    );
    replica.obey("grant test tenant=later --block");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_event_of_a_revocation_has_the_label_that_it_took_away() {
    let (webhook, folder) = (Webhook::failing(0).await, tempfile::tempdir().unwrap());
    let file = folder.path().join("state");
    let settings = [
        ("EVENTS_URL", &*webhook.url),
        ("STATE_FILE", file.to_str().unwrap()),
    ];
    let replica = Penstock::serve(POLICY, &settings);
    replica.obey("grant test tenant=a --plan pro --label Acme");
    replica.obey("revoke test tenant=a");
    eventually("it is posted", async || {
        !webhook.of_kind("revoke").is_empty()
    })
    .await;
    assert_eq!(webhook.of_kind("revoke")[0]["label"], "Acme");
}
