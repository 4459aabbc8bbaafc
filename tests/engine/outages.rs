//! Replicas on a real Redis that stalls, fails or holds nonsense.
//!
//! Only calls that are made during a stall carry a timeout, so a busy machine changes no result.

use std::time::Duration;

use futures_util::future::join_all;
use penstock::algorithm::Algorithm;
use penstock::model::clock::SECOND;
use penstock::store::{MemorySettings, StoreSettings};

use crate::rig::{MINUTE, Rig, costing, descriptor, refund, retry_after, standing, store_settings};
use crate::support::{Cluster, Redis};

const LOGIN: &str =
    "{key: login, rate_limit: {period: 15m, requests_per_unit: 5, algorithm: sliding_window_log}}";
const QUOTA: &str = "{key: quota, rate_limit: {unit: month, requests_per_unit: 1000}}";

pub async fn fleet(replicas: u16, redis: &Redis, rules: &[&str]) -> Vec<Rig> {
    Rig::fleet(replicas, store_settings(Some(redis.url())), rules).await
}

/// Does `work` while the server is frozen.
pub async fn stalled<T>(redis: &Redis, fleet: &[Rig], work: impl Future<Output = T>) -> T {
    redis.freeze();
    fleet
        .iter()
        .for_each(|replica| replica.timeout.set(Some(Duration::from_millis(4))));
    let result = work.await;
    fleet.iter().for_each(|replica| replica.timeout.set(None));
    redis.thaw();
    result
}

/// How many of so many calls pass, when they go to the replicas in turn.
pub async fn in_turn(fleet: &[Rig], calls: usize, entries: &str) -> usize {
    let mut passed = 0;
    for replica in fleet.iter().cycle().take(calls) {
        passed += replica.passing(1, &[entries]).await;
    }
    passed
}

pub async fn settle(fleet: &[Rig]) {
    join_all(fleet.iter().map(Rig::settle)).await;
}

/// Kills Redis, and returns once every replica has noticed.
pub async fn take_away(redis: &mut Redis, fleet: &[Rig], entries: &str) {
    redis.process.kill();
    for replica in fleet {
        replica.send([costing(entries, 0)]).await;
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_stall_does_not_unlock_a_login() {
    for replicas in [1, 3, 10] {
        let redis = Redis::start();
        let fleet = fleet(replicas, &redis, &[LOGIN]).await;
        assert_eq!(in_turn(&fleet, 5, "login").await, 5);
        let passed = stalled(&redis, &fleet, in_turn(&fleet, 10 * fleet.len(), "login")).await;
        assert_eq!(passed, fleet.len() - 1);
        settle(&fleet).await;
        // A log's debt stops at twice its limit.
        assert_eq!(fleet[0].used("login").await, (5 + passed as u64).min(10));
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_stall_does_not_reopen_a_quota() {
    for replicas in [1, 3] {
        let redis = Redis::start();
        let fleet = fleet(replicas, &redis, &[QUOTA]).await;
        fleet[0]
            .send([costing("quota", 990 - u64::from(replicas))])
            .await;
        in_turn(&fleet, fleet.len(), "quota").await;
        let hundred_calls = async |replica: &Rig| {
            let mut passed = 0;
            for _ in 0..100 {
                let verdict = replica.ask(&["quota"]).await;
                assert!(standing(&verdict, 0).remaining < 12);
                passed += usize::from(verdict.is_allowed());
            }
            passed
        };
        let passed: usize = stalled(&redis, &fleet, join_all(fleet.iter().map(hundred_calls)))
            .await
            .iter()
            .sum();
        assert!((10..=10 + fleet.len()).contains(&passed), "{passed}");
        settle(&fleet).await;
        assert_eq!(fleet[0].used("quota").await, 990 + passed as u64);
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn reports_during_a_long_stall_are_all_recorded() {
    let redis = Redis::start();
    let fleet = fleet(1, &redis, &[QUOTA]).await;
    assert_eq!(fleet[0].used("quota").await, 0);
    let report = async |count| {
        for _ in 0..count {
            fleet[0].send([costing("quota", 1_000)]).await;
        }
    };
    let reports = async {
        // The first of these is in flight when the breaker opens, and the others are queued.
        report(50).await;
        let storage = &fleet[0].limiter.engine().storage;
        crate::support::eventually("the breaker opens", async || storage.is_failing()).await;
        report(50).await;
    };
    stalled(&redis, &fleet, reports).await;
    settle(&fleet).await;
    assert_eq!(fleet[0].used("quota").await, 100_000);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn somebody_elses_stall_locks_nobody_out() {
    let redis = Redis::start();
    let fleet = fleet(1, &redis, &[LOGIN]).await;
    for round in 0..8 {
        stalled(
            &redis,
            &fleet,
            fleet[0].ask(&[&format!("login=other-{round}")]),
        )
        .await;
        assert!(
            fleet[0].passes(descriptor("login=alice")).await,
            "round {round}"
        );
        fleet[0].send([refund("login=alice", 1)]).await;
    }
    assert_eq!(fleet[0].used("login=alice").await, 0);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_stalled_node_keeps_nothing_of_requests_that_another_node_refused() {
    let cluster = Cluster::start();
    let rules = [
        "{key: user, rate_limit: {unit: month, requests_per_unit: 1}}",
        QUOTA,
    ];
    let fleet = Rig::fleet(1, store_settings(Some(cluster.url())), &rules).await;
    let rig = &fleet[0];
    assert!(rig.passes(descriptor("user")).await);
    let node = cluster
        .nodes
        .iter()
        .find(|node| node.keys().is_empty())
        .unwrap();
    let mut tenant = String::new();
    for number in 0.. {
        tenant = format!("quota={number}");
        rig.ask(&[&tenant]).await;
        if !node.keys().is_empty() {
            break;
        }
    }
    assert_eq!(
        stalled(node, &fleet, rig.passing(20, &["user", &tenant])).await,
        0
    );
    settle(&fleet).await;
    assert_eq!(rig.used(&tenant).await, 1);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_redis_that_fails_every_other_call_gives_one_limit() {
    let redis = Redis::start();
    let kinds = [("", None), ("", Some(1)), ("charge: always", None)];
    for (number, (setting, cost)) in kinds.into_iter().enumerate() {
        let rule = format!(
            "{{key: k{number}, rate_limit: {{unit: hour, requests_per_unit: 10, {setting}}}}}"
        );
        let rig = Rig::new(Some(&redis), &[&rule]).await;
        let call = penstock::limiter::Descriptor {
            cost,
            ..descriptor(&format!("k{number}"))
        };
        let mut passed = 0;
        for memory in ["1", "0"].repeat(20) {
            redis.run(&format!("CONFIG SET maxmemory {memory}"));
            passed += usize::from(rig.passes(call.clone()).await);
        }
        assert_eq!(passed, 10, "{setting} {cost:?}");
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn spends_and_refunds_that_redis_turns_away_leave_nothing_behind() {
    let redis = Redis::start();
    let rig = Rig::new(Some(&redis), &[LOGIN]).await;
    redis.run("CONFIG SET maxmemory 1");
    for round in 0..20 {
        assert!(rig.passes(descriptor("login")).await, "round {round}");
        rig.send([refund("login", 1)]).await;
    }
    redis.run("CONFIG SET maxmemory 0");
    rig.settle().await;
    assert_eq!(rig.used("login").await, 0);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn the_other_deployment_being_down_changes_nothing() {
    let (main, mut per_second) = (Redis::start(), Redis::start());
    per_second.process.kill();
    let settings = StoreSettings {
        per_second_redis: store_settings(Some(per_second.url())).redis,
        ..store_settings(Some(main.url()))
    };
    let rules = [
        "{key: hourly, rate_limit: {unit: hour, requests_per_unit: 3}}",
        "{key: spike, rate_limit: {unit: second, requests_per_unit: 100}}",
    ];
    let rig = Rig::fleet(1, settings, &rules).await.remove(0);
    assert_eq!(rig.passing(4, &["hourly", "spike"]).await, 3);
    rig.send([refund("hourly", 3)]).await;
    assert_eq!(rig.passing(4, &["hourly"]).await, 3);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_dead_primary_reopens_no_quota() {
    let mut cluster = Cluster::with_replica();
    let rule = "{key: user, rate_limit: {unit: month, requests_per_unit: 2}}";
    let rig = Rig::fleet(1, store_settings(Some(cluster.url())), &[rule])
        .await
        .remove(0);
    let everyone_passing = async |calls| {
        let mut passed = 0;
        for user in 0..30 {
            passed += rig.passing(calls, &[&format!("user={user}")]).await;
        }
        passed
    };
    assert_eq!(everyone_passing(2).await, 60);
    // It has no replica, so in the end the other nodes stop serving too.
    cluster.nodes[1].process.kill();
    assert_eq!(everyone_passing(1).await, 0);
    crate::support::wait_until("the cluster is down", || {
        cluster.nodes[2]
            .query::<String>("CLUSTER INFO")
            .contains("cluster_state:fail")
    });
    rig.advance(16 * SECOND);
    assert_eq!(everyone_passing(2).await, 0);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_value_that_cannot_be_read_harms_only_its_own_caller() {
    let redis = Redis::start();
    let numbers = |numbers: [f64; 3]| numbers.map(f64::to_le_bytes).concat();
    let sound = numbers([0.0; 3]);
    let junk: [(&str, Vec<Vec<u8>>); 8] = [
        ("SET", vec![b"junk".into()]),
        ("SET", vec![b"exactly twenty-four long".into()]),
        ("SET", vec![numbers([f64::NAN, 0.0, 0.0])]),
        ("SET", vec![numbers([-5.0, 0.0, 9e15])]),
        ("HSET", vec![b"a".into(), b"b".into()]),
        ("RPUSH", vec![b"junk".into()]),
        (
            "RPUSH",
            vec![sound.clone(), numbers([1.0, 1.0, 9e15]), b"junk".into()],
        ),
        (
            "RPUSH",
            vec![numbers([9.0, 9.0, 0.0]), numbers([1.0, 1.0, 9e15])],
        ),
    ];
    for algorithm in [
        Algorithm::Gcra,
        Algorithm::FixedWindow,
        Algorithm::SlidingWindowLog,
        Algorithm::SlidingWindowCounter,
    ] {
        let rule = format!(
            "{{key: user, rate_limit: {{unit: hour, requests_per_unit: 20, algorithm: {algorithm}}}}}"
        );
        for (verb, values) in &junk {
            redis.run("FLUSHALL");
            let rig = Rig::new(Some(&redis), &[&rule]).await;
            rig.ask(&["user=spoilt"]).await;
            let key = redis.keys().remove(0);
            let spoil = || {
                redis.try_query::<()>(redis::cmd("DEL").arg(&key)).unwrap();
                redis
                    .try_query::<()>(redis::cmd(verb).arg(&key).arg(values))
                    .unwrap();
            };
            spoil();
            let mut passed = [0, 0];
            for _ in 0..30 {
                let (other, spoilt) = tokio::join!(
                    rig.passing(1, &["user=other"]),
                    rig.passing(1, &["user=spoilt"])
                );
                passed = [passed[0] + other, passed[1] + spoilt];
            }
            assert_eq!(
                (passed, rig.used("user=other").await),
                ([20, 20], 20),
                "{algorithm}: {verb} {values:?}"
            );
            spoil();
            rig.reset("user=spoilt").await.unwrap();
            assert_eq!(redis.keys().len(), 1);
        }
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn each_replica_admits_its_share_of_what_was_left_and_of_the_refill() {
    for algorithm in [
        "gcra",
        "fixed_window",
        "sliding_window_log",
        "sliding_window_counter",
    ] {
        let mut redis = Redis::start();
        let rule = format!(
            "{{key: user, rate_limit: {{unit: minute, requests_per_unit: 60, algorithm: {algorithm}}}}}"
        );
        let fleet = fleet(3, &redis, &[&rule]).await;
        let rig = &fleet[0];
        assert!(rig.passes(costing("user=seen", 29)).await);
        take_away(&mut redis, &fleet, "user=seen").await;
        let passed = [
            rig.passing(60, &["user=seen"]).await,
            rig.passing(60, &["user=unseen"]).await,
        ];
        assert_eq!(
            passed,
            [11, 20],
            "{algorithm}: a third of 31, rounded up, and of 60"
        );

        assert_eq!(retry_after(&rig.ask(&["user=unseen"]).await), SECOND);
        while !rig.passes(costing("user=unseen", 0)).await {
            rig.advance(SECOND);
        }
        let mut passed = 0;
        for _ in 0..600 {
            passed += rig.passing(2, &["user=unseen"]).await;
            rig.advance(SECOND);
        }
        assert_eq!(passed, 200, "{algorithm}: a third of ten minutes' refill");
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn usage_that_no_longer_counts_is_not_recorded() {
    // 40 pass, and 30 s later 10 more. After another 35 s, so much of that still counts.
    let still_counting = [
        ("gcra", 0),
        ("fixed_window", 0),
        ("sliding_window_log", 10),
        ("sliding_window_counter", 45),
    ];
    for (algorithm, expected) in still_counting {
        let mut redis = Redis::start();
        let rule = format!(
            "{{key: user, rate_limit: {{unit: minute, requests_per_unit: 60, algorithm: {algorithm}}}}}"
        );
        let fleet = fleet(1, &redis, &[&rule]).await;
        let rig = &fleet[0];
        take_away(&mut redis, &fleet, "user").await;
        assert_eq!(rig.passing(40, &["user"]).await, 40);
        rig.advance(30 * SECOND);
        assert_eq!(rig.passing(10, &["user"]).await, 10);
        rig.advance(35 * SECOND);
        assert_eq!(rig.passing(7, &["user=recent"]).await, 7);
        redis.restart();
        rig.settle().await;
        assert_eq!(
            [rig.used("user").await, rig.used("user=recent").await],
            [expected, 7],
            "{algorithm}"
        );
        rig.advance(55 * SECOND);
        assert_eq!(
            rig.used("user").await,
            0,
            "{algorithm}: it was recorded at its own time"
        );
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn each_failure_mode_records_what_it_admitted() {
    let mut redis = Redis::start();
    let rule = |mode| {
        format!(
            "{{key: {mode}, rate_limit: {{unit: day, requests_per_unit: 3, on_store_failure: {mode}}}}}"
        )
    };
    let modes = ["local", "allow", "deny", "error"];
    let fleet = fleet(1, &redis, &modes.map(rule).each_ref().map(String::as_str)).await;
    let rig = &fleet[0];
    take_away(&mut redis, &fleet, "local").await;
    for mode in modes {
        let plain = std::iter::repeat_n(descriptor(mode), 5);
        for call in plain.chain([costing(mode, 100)]) {
            let _ = rig
                .limiter
                .decide(&penstock::limiter::Request::new("test", [call]), None)
                .await;
        }
    }
    redis.restart();
    rig.settle().await;
    assert_eq!(
        join_all(modes.map(|mode| rig.used(mode))).await,
        [103, 105, 100, 100]
    );
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_call_on_a_connection_that_has_closed_already_is_not_lost() {
    let redis = Redis::start();
    let rig = Rig::new(Some(&redis), &[QUOTA]).await;
    assert_eq!(rig.passing(4, &["quota"]).await, 4);
    redis.run("CLIENT KILL TYPE normal");
    // The connections' tasks see the close when the runtime next looks at its sockets.
    tokio::time::sleep(Duration::from_millis(1)).await;
    assert_eq!(rig.passing(4, &["quota"]).await, 4);
    rig.settle().await;
    assert_eq!(rig.used("quota").await, 8);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_reset_forgets_what_this_replica_knew() {
    let mut redis = Redis::start();
    let fleet = fleet(1, &redis, &[LOGIN]).await;
    let rig = &fleet[0];
    assert_eq!(rig.passing(6, &["login"]).await, 5);
    rig.reset("login").await.unwrap();
    take_away(&mut redis, &fleet, "login").await;
    assert_eq!(rig.passing(6, &["login"]).await, 5);
    assert_eq!(retry_after(&rig.ask(&["login"]).await), 15 * MINUTE);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn one_rules_flood_pushes_out_neither_the_sightings_nor_the_tabs_of_another() {
    let mut redis = Redis::start();
    let settings = StoreSettings {
        memory: MemorySettings {
            max_counters: 1_000,
        },
        ..store_settings(Some(redis.url()))
    };
    let fleet = Rig::fleet(1, settings, &[LOGIN, QUOTA]).await;
    let rig = &fleet[0];
    let flood = async || {
        for name in 0..3_000 {
            rig.ask(&[&format!("login={name}")]).await;
        }
    };
    let customers: Vec<_> = (0..50)
        .map(|customer| format!("quota={customer}"))
        .collect();
    for customer in &customers {
        rig.send([costing(customer, 998)]).await;
    }
    flood().await;
    take_away(&mut redis, &fleet, "quota").await;
    for customer in &customers {
        assert_eq!(rig.passing(3, &[customer]).await, 2);
    }
    flood().await;
    assert_eq!(rig.limiter.engine().storage.unrecorded(), 500);
    redis.restart();
    rig.settle().await;
    for customer in &customers {
        assert_eq!(rig.used(customer).await, 2);
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_shadow_limit_whose_failure_mode_is_error_loses_no_usage() {
    let redis = Redis::start();
    let trial = "{key: trial, shadow_mode: true, rate_limit: {unit: month, requests_per_unit: 9, on_store_failure: error}}";
    let fleet = fleet(1, &redis, &[trial]).await;
    assert_eq!(in_turn(&fleet, 1, "trial").await, 1);
    assert_eq!(
        stalled(&redis, &fleet, in_turn(&fleet, 4, "trial")).await,
        4
    );
    settle(&fleet).await;
    assert_eq!(fleet[0].used("trial").await, 5);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_check_does_not_overtake_a_report_that_a_full_redis_keeps_refusing() {
    let redis = Redis::start();
    let fleet = fleet(1, &redis, &[QUOTA]).await;
    redis.run("CONFIG SET maxmemory 1");
    fleet[0].send([costing("quota", 5_000)]).await;
    let checks = async {
        for _ in 0..300 {
            assert!(!fleet[0].passes(costing("quota", 0)).await);
            tokio::task::yield_now().await;
        }
        redis.run("CONFIG SET maxmemory 0");
    };
    tokio::join!(checks, settle(&fleet));
    assert_eq!(fleet[0].used("quota").await, 5_000);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn usage_from_before_a_limit_was_lowered_does_not_cut_its_counters_life_short() {
    let rule =
        |count| format!("{{key: user, rate_limit: {{unit: hour, requests_per_unit: {count}}}}}");
    let redis = Redis::start();
    let fleet = fleet(2, &redis, &[&rule(3_600)]).await;
    redis.run("CONFIG SET maxmemory 1");
    assert_eq!(fleet[0].passing(4, &["user"]).await, 4);
    redis.run("CONFIG SET maxmemory 0");
    fleet[1].reload(&[&rule(10)]);
    assert_eq!(fleet[1].passing(5, &["user"]).await, 5);
    let expiry = || {
        redis
            .try_query::<u64>(redis::cmd("PEXPIRETIME").arg(&redis.keys()[0]))
            .unwrap()
    };
    let before = expiry();
    settle(&fleet).await;
    assert_eq!((fleet[1].used("user").await, expiry()), (9, before));
}
