//! Replicas on a three-node Redis Cluster.

use std::collections::{BTreeMap, BTreeSet};

use penstock::limiter::Request;

use crate::load::{Load, at_once, request, used, wait_for_shared_limits};
use crate::redis_outages::replicas;
use crate::support::{Cluster, Penstock, Redis, eventually};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn requests_that_span_slots_never_exceed_a_limit_and_refusals_leave_no_charge() {
    let cluster = Cluster::start();
    let replicas: [_; 3] = replicas(&cluster.url(), 40);
    let calls = || {
        (0..3_000).map(|number| {
            [
                ("user", (number % 31).to_string()),
                ("tenant", (number % 5).to_string()),
            ]
        })
    };
    let passed = at_once(
        &replicas,
        calls().map(|entries| request(&entries.each_ref().map(|(key, value)| (*key, &**value)))),
    )
    .await;
    let mut admitted = BTreeMap::new();
    for (entries, passed) in calls().zip(passed) {
        entries
            .into_iter()
            .for_each(|entry| *admitted.entry(entry).or_insert(0) += u64::from(passed));
    }
    for ((key, value), admitted) in admitted {
        assert!(admitted <= 40, "{key} {value} got {admitted}");
        assert_eq!(
            used(&replicas[0], key, &value).await,
            admitted,
            "{key} {value}"
        );
    }
    assert!(
        replicas[0]
            .metric("penstock_give_backs_total", &[r#"result="done""#])
            .await
            > 0.0
    );
    assert!(cluster.nodes.iter().all(|node| node.script_calls() > 0));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn quotas_in_different_slots_refuse_only_together() {
    let cluster = Cluster::start();
    let policy = "domain: test\ndescriptors:
  - {key: small, quota_mode: true, rate_limit: {unit: year, requests_per_unit: 1, burst: 1}}
  - {key: large, quota_mode: true, rate_limit: {unit: year, requests_per_unit: 1, burst: 4}}
  - {key: user, rate_limit: {unit: year, requests_per_unit: 1, burst: 99}}";
    let replicas = [Penstock::serve(policy, &[("REDIS", &cluster.url())])];
    for call in 0..20 {
        assert_eq!(
            at_once(
                &replicas,
                [request(&[("small", "a"), ("large", "a"), ("user", "a")])]
            )
            .await,
            [call < 4]
        );
    }
    assert_eq!(used(&replicas[0], "user", "a").await, 4);
}

/// Moves one slot as `redis-cli --cluster reshard` does, but a key at a time and with traffic in
/// between.
async fn move_slot(cluster: &Cluster, slot: u16, [from, to]: [usize; 2], load: &Load) {
    let (source, target) = (&cluster.nodes[from], &cluster.nodes[to]);
    target.run(&format!(
        "CLUSTER SETSLOT {slot} IMPORTING {}",
        cluster.id(from)
    ));
    source.run(&format!(
        "CLUSTER SETSLOT {slot} MIGRATING {}",
        cluster.id(to)
    ));
    while let [key] = &source.query::<Vec<Vec<u8>>>(&format!("CLUSTER GETKEYSINSLOT {slot} 1"))[..]
    {
        load.advance(10).await;
        source
            .try_query::<()>(
                redis::cmd("MIGRATE")
                    .arg("127.0.0.1")
                    .arg(target.port)
                    .arg(key)
                    .arg(0)
                    .arg(10_000),
            )
            .unwrap();
    }
    load.advance(30).await;
    [target, source]
        .iter()
        .for_each(|node| node.run(&format!("CLUSTER SETSLOT {slot} NODE {}", cluster.id(to))));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn one_script_call_serves_all_the_hash_tags_of_a_node() {
    let cluster = Cluster::start();
    let replicas: [_; 1] = replicas(&cluster.url(), 3);
    let calls = (0..2_000).map(|number| request(&[("user", &(number % 400).to_string())]));
    let passed = at_once(&replicas, calls).await;
    assert_eq!(passed.iter().filter(|passed| **passed).count(), 1_200);
    // A script call asks for the time once, and reads each of its tags on its own.
    for node in &cluster.nodes {
        assert!(node.calls_of("mget") > node.calls_of("time") + 20);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_live_resharding_admits_no_excess_and_charges_nothing_twice() {
    const CALLERS: u64 = 20;
    fn call(number: u64) -> Request {
        // New callers keep coming, so that counters are also created in a slot that is moving.
        let caller = (number % CALLERS + number / 200).to_string();
        request(&[("user", &caller), ("tenant", &caller)])
    }
    let cluster = Cluster::start();
    let policy = "domain: test\ndescriptors:
  - {key: user, rate_limit: {unit: year, requests_per_unit: 1, burst: 60}}
  - {key: tenant, rate_limit: {unit: year, requests_per_unit: 9000, algorithm: sliding_window_log}}";
    let replicas = [(); 2].map(|()| {
        Penstock::serve(
            policy,
            &[("REDIS", &cluster.url()), ("REDIS_HASH_TAGS", "6")],
        )
    });
    let load = Load::start(&replicas, call);
    load.advance(200).await;
    for from in [0, 2] {
        let node = &cluster.nodes[from];
        let slot_of = |key| node.try_query(redis::cmd("CLUSTER").arg("KEYSLOT").arg(key));
        let slots: BTreeSet<u16> = node.keys().into_iter().flat_map(slot_of).collect();
        assert_eq!(slots.len(), 2);
        // The last goes first, since a script call declares only the keys of its first tag.
        for slot in slots.into_iter().rev() {
            move_slot(&cluster, slot, [from, 1], &load).await;
        }
    }
    // This takes the first callers past their limit.
    load.advance(1_000).await;
    let (calls, passed) = load.stop().await;
    assert!(cluster.nodes[0].keys().is_empty());
    assert!((passed.len() as u64) < calls);
    let errors = |node: &Redis| node.query::<String>("INFO errorstats");
    assert!(
        cluster
            .nodes
            .iter()
            .any(|node| errors(node).contains("ELSEWHERE"))
    );
    for caller in 0..CALLERS + calls / 200 - 1 {
        let admitted = passed
            .iter()
            .filter(|number| *number % CALLERS + *number / 200 == caller)
            .count() as u64;
        let counted = [
            used(&replicas[0], "user", &caller.to_string()).await,
            used(&replicas[0], "tenant", &caller.to_string()).await,
        ];
        assert!(
            admitted <= 60 && counted == [admitted; 2],
            "caller {caller}: {admitted} admitted, {counted:?} counted"
        );
    }
    assert_eq!(
        [replicas[0].degraded().await, replicas[1].degraded().await],
        [0.0; 2]
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_failover_needs_no_restart_and_charges_nothing_twice() {
    let mut cluster = Cluster::with_replica();
    let (strict, roomy): ([_; 2], [_; 1]) = (
        replicas(&cluster.url(), 3),
        replicas(&cluster.url(), 1_000_000),
    );
    let load = Load::start(&roomy, |number| {
        request(&[("tenant", &(number % 20).to_string())])
    });
    load.advance(200).await;
    cluster.nodes[0].process.kill();
    eventually("calls reach the promoted node", async || {
        cluster.nodes[3].script_calls() > 50
    })
    .await;
    wait_for_shared_limits(&strict, 3).await;
    let (calls, passed) = load.stop().await;
    assert_eq!(passed.len() as u64, calls);
    for tenant in 0..20 {
        let sent = (calls + 19 - tenant) / 20;
        assert!(
            (1..=sent).contains(&used(&roomy[0], "tenant", &tenant.to_string()).await),
            "tenant {tenant} sent {sent}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_cluster_node_behind_a_plain_url_is_named_as_the_cause() {
    let cluster = Cluster::start();
    let replicas: [_; 1] = replicas(&cluster.nodes[0].url(), 3);
    at_once(
        &replicas,
        (0..20).map(|user| request(&[("user", &user.to_string())])),
    )
    .await;
    replicas[0].process.wait_for_log("redis+cluster://");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_node_that_has_left_the_cluster_is_not_believed() {
    let cluster = Cluster::with_replica();
    let replicas: [_; 2] = replicas(
        &format!("redis+cluster://{}", cluster.nodes[3].address()),
        3,
    );
    cluster.nodes[3].run("CLUSTER RESET");
    replicas
        .iter()
        .for_each(|replica| replica.process.wait_for_log("knows of no slots"));
    wait_for_shared_limits(&replicas, 3).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_part_that_redis_turned_away_has_nothing_to_give_back() {
    let cluster = Cluster::start();
    let replicas: [_; 1] = replicas(&cluster.url(), 1);
    assert!(replicas[0].passes("user", "a").await);
    let others: Vec<_> = cluster
        .nodes
        .iter()
        .filter(|node| node.keys().is_empty())
        .collect();
    others
        .iter()
        .for_each(|node| node.run("CONFIG SET maxmemory 1"));
    // A cost of its own, so that no refusal comes from memory.
    let calls = (0..20).map(|tenant| {
        let mut call = request(&[("user", "a"), ("tenant", &tenant.to_string())]);
        call.descriptors[0].cost = Some(1);
        call
    });
    assert_eq!(at_once(&replicas, calls).await, [false; 20]);
    assert!(replicas[0].degraded().await > 0.0);
    others
        .iter()
        .for_each(|node| node.run("CONFIG SET maxmemory 0"));
    for tenant in 0..20 {
        assert_eq!(used(&replicas[0], "tenant", &tenant.to_string()).await, 0);
    }
    assert_eq!(
        replicas[0].metric("penstock_lost_usage_total", &[]).await,
        0.0
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_descriptor_that_is_given_back_shows_all_its_room() {
    let cluster = Cluster::start();
    for algorithm in penstock::algorithm::Algorithm::ALL {
        let policy = format!(
            "domain: test\ndescriptors:
  - {{key: blocked, rate_limit: {{unit: year, requests_per_unit: 0}}}}
  - {{key: user, rate_limit: {{unit: year, requests_per_unit: 10, algorithm: {algorithm}}}}}"
        );
        let penstock = Penstock::serve(&policy, &[("REDIS", &cluster.url())]);
        let response = penstock
            .call(request(&[("blocked", "a"), ("user", "a")]))
            .await
            .unwrap();
        assert_eq!(response.statuses[1].limit_remaining, 10, "{algorithm}");
        penstock
            .wait_for_metric("penstock_give_backs_total", &[], 1.0)
            .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn reset_follows_counters_whose_slot_is_being_moved() {
    let cluster = Cluster::start();
    let policy = "domain: test\ndescriptors:
  - {key: user, rate_limits: [{unit: year, requests_per_unit: 9}, {period: 2y, requests_per_unit: 9}]}";
    let penstock = Penstock::serve(policy, &[("REDIS", &cluster.url())]);
    // With one key moved the node answers TRYAGAIN, and with both, ASK.
    for (user, moved) in [("a", 1), ("b", 2)] {
        assert!(penstock.passes("user", user).await);
        let from = cluster
            .nodes
            .iter()
            .position(|node| !node.keys().is_empty())
            .unwrap();
        let to = (from + 1) % 3;
        let (source, target) = (&cluster.nodes[from], &cluster.nodes[to]);
        let keys = source.keys();
        let slot: u16 = source
            .try_query(redis::cmd("CLUSTER").arg("KEYSLOT").arg(&keys[0]))
            .unwrap();
        target.run(&format!(
            "CLUSTER SETSLOT {slot} IMPORTING {}",
            cluster.id(from)
        ));
        source.run(&format!(
            "CLUSTER SETSLOT {slot} MIGRATING {}",
            cluster.id(to)
        ));
        for key in &keys[..moved] {
            let mut migrate = redis::cmd("MIGRATE");
            migrate
                .arg("127.0.0.1")
                .arg(target.port)
                .arg(key)
                .arg(0)
                .arg(10_000);
            source.try_query::<()>(&migrate).unwrap();
        }
        let reset = crate::support::run(&[
            "reset",
            "test",
            &format!("user={user}"),
            "--admin",
            &penstock.admin,
        ]);
        assert_eq!(reset.code, 0, "{}", reset.stderr);
        assert!(cluster.nodes.iter().all(|node| node.keys().is_empty()));
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn unreadable_values_under_several_hash_tags_start_afresh() {
    let cluster = Cluster::start();
    let replicas: [_; 1] = replicas(&cluster.url(), 1);
    let calls = || (0..200).map(|user| request(&[("user", &user.to_string())]));
    assert_eq!(at_once(&replicas, calls()).await, [true; 200]);
    for node in &cluster.nodes {
        for key in node.keys() {
            let spoiled = node.try_query::<()>(redis::cmd("SET").arg(key).arg("nonsense"));
            spoiled.unwrap();
        }
    }
    assert_eq!(at_once(&replicas, calls()).await, [true; 200]);
    assert_eq!(at_once(&replicas, calls()).await, [false; 200]);
    assert_eq!(replicas[0].degraded().await, 0.0);
}
