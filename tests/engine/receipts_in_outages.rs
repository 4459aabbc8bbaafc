//! Reservations, places and bans on a real Redis that stalls or is away, and on a cluster.

use penstock::model::clock::SECOND;

use crate::bans::LOGIN;
use crate::concurrency::STREAMS;
use crate::outages::{fleet, in_turn, settle, stalled, take_away};
use crate::receipts::BUDGET;
use crate::rig::{MINUTE, Rig, costing, descriptor, receipt, retry_after, store_settings};
use crate::support::{Cluster, Redis, eventually};

#[tokio::test]
#[ignore = "needs Redis"]
async fn receipts_that_are_given_or_settled_in_a_stall_count_once_under_any_mode() {
    for mode in ["local", "allow", "deny"] {
        let redis = Redis::start();
        let rule = BUDGET.replace("cost:", &format!("on_store_failure: {mode}, cost:"));
        let fleet = fleet(2, &redis, &[&rule]).await;
        let before = fleet[0].send([costing("team", 100)]).await;
        let during = stalled(&redis, &fleet, async {
            let mut verdicts = Vec::new();
            for _ in 0..3 {
                verdicts.push(fleet[0].send([costing("team", 100)]).await);
            }
            for replica in fleet.iter().cycle().take(3) {
                replica.send([receipt(&before, "team", Some(1))]).await;
                if mode != "deny" {
                    replica
                        .send([receipt(&verdicts[0], "team", Some(20))])
                        .await;
                }
            }
            verdicts
        })
        .await;
        if mode == "deny" {
            assert!(
                during
                    .iter()
                    .all(|verdict| !verdict.is_allowed() && verdict.receipts.is_empty())
            );
        } else {
            fleet[1]
                .send([receipt(&during[1], "team", Some(300))])
                .await;
        }
        settle(&fleet).await;
        let expected = if mode == "deny" {
            1
        } else {
            1 + 20 + 300 + 100
        };
        assert_eq!(fleet[1].used("team").await, expected, "{mode}");
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_receipt_may_reach_redis_before_its_claim() {
    let mut redis = Redis::start();
    let streams = STREAMS.replace("team", "stream");
    let fleet = fleet(2, &redis, &[BUDGET, &streams]).await;
    take_away(&mut redis, &fleet, "team=other").await;
    let verdict = fleet[0]
        .send([costing("team", 100), descriptor("stream")])
        .await;
    redis.restart();
    assert_eq!(fleet[1].used("team").await, 0);
    fleet[1]
        .send([
            receipt(&verdict, "team", Some(30)),
            receipt(&verdict, "stream", None),
        ])
        .await;
    assert_eq!(fleet[1].used("team").await, 30);
    settle(&fleet).await;
    assert_eq!(
        [fleet[1].used("team").await, fleet[1].used("stream").await],
        [30, 0]
    );
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn places_turn_over_while_redis_is_away_and_stay_within_the_limit() {
    let mut redis = Redis::start();
    let fleet = fleet(2, &redis, &[&STREAMS.replace('2', "6")]).await;
    take_away(&mut redis, &fleet, "team=other").await;
    for turn in 0..600 {
        let replica = &fleet[turn % 2];
        let verdict = replica.ask(&["team"]).await;
        for _ in 0..2 {
            replica.send([receipt(&verdict, "team", None)]).await;
        }
        replica.advance(SECOND / 100);
    }
    assert_eq!(in_turn(&fleet, 20, "team").await, 6);
    redis.restart();
    settle(&fleet).await;
    assert_eq!(fleet[0].used("team").await, 6);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn reservations_that_drained_during_a_long_outage_are_not_charged_afterwards() {
    let mut redis = Redis::start();
    let fleet = fleet(1, &redis, &[&BUDGET.replace("day", "minute")]).await;
    take_away(&mut redis, &fleet, "team=other").await;
    for _ in 0..100 {
        let verdict = fleet[0].send([costing("team", 100)]).await;
        fleet[0].send([receipt(&verdict, "team", Some(150))]).await;
        fleet[0].advance(25 * SECOND);
    }
    redis.restart();
    settle(&fleet).await;
    // Only the last minute's two requests count.
    assert_eq!(fleet[0].used("team").await, 300);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_ban_holds_in_a_stall_and_one_that_begins_in_an_outage_is_recorded() {
    let mut redis = Redis::start();
    let fleet = fleet(2, &redis, &[LOGIN]).await;
    assert_eq!(in_turn(&fleet, 6, "login=a").await, 1);
    fleet[0].advance(30 * SECOND);
    assert_eq!(
        stalled(&redis, &fleet, in_turn(&fleet, 4, "login=a")).await,
        0
    );
    settle(&fleet).await;

    assert!(fleet[0].passes(descriptor("login=b")).await);
    take_away(&mut redis, &fleet, "login=other").await;
    assert_eq!(fleet[0].passing(2, &["login=b"]).await, 0);
    assert_eq!(retry_after(&fleet[0].ask(&["login=b"]).await), MINUTE);
    redis.restart();
    settle(&fleet).await;
    fleet[1].used("login=b").await;
    assert_eq!(retry_after(&fleet[1].ask(&["login=b"]).await), MINUTE);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn refusals_for_want_of_redis_lead_to_no_ban() {
    let mut redis = Redis::start();
    let denying = LOGIN
        .replace("key: login", "key: strict")
        .replace("period", "on_store_failure: deny, period");
    let fleet = fleet(2, &redis, &[&LOGIN.replace("unit: 1", "unit: 4"), &denying]).await;
    take_away(&mut redis, &fleet, "login=other").await;
    assert_eq!(fleet[0].passing(9, &["login"]).await, 2);
    assert_eq!(fleet[0].passing(9, &["strict"]).await, 0);
    redis.restart();
    settle(&fleet).await;
    assert_eq!(fleet[0].used("login").await, 2);
    assert!(fleet[0].ask(&["login", "strict"]).await.is_allowed());
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn on_a_cluster_a_refusal_in_one_slot_leaves_no_claim_in_another() {
    let cluster = Cluster::start();
    let streams = STREAMS.replace("team", "stream");
    let fleet = Rig::fleet(
        1,
        store_settings(Some(cluster.url())),
        &[BUDGET, &streams, LOGIN],
    )
    .await;
    let rig = &fleet[0];
    for caller in 0..20 {
        let [team, stream, login] =
            ["team", "stream", "login"].map(|key| format!("{key}={caller}"));
        for entries in [&team, &stream, &login] {
            rig.used(entries).await;
        }
        let ask = async || {
            rig.send([costing(&team, 100), descriptor(&stream), descriptor(&login)])
                .await
        };
        let admitted = ask().await;
        assert_eq!(
            [ask().await, ask().await, ask().await].map(|verdict| retry_after(&verdict)),
            [10 * SECOND, 10 * SECOND, MINUTE]
        );
        assert_eq!([rig.used(&team).await, rig.used(&stream).await], [100, 1]);
        rig.send([
            receipt(&admitted, "team", Some(7)),
            receipt(&admitted, "stream", None),
        ])
        .await;
        assert_eq!([rig.used(&team).await, rig.used(&stream).await], [7, 0]);
    }
    // Of each caller, the budget, the login's counter and its ban are left.
    eventually("every claim is gone", async || {
        cluster
            .nodes
            .iter()
            .map(|node| node.keys().len())
            .sum::<usize>()
            == 3 * 20
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn successes_that_reach_redis_late_count_toward_no_ban() {
    let redis = Redis::start();
    let rule = LOGIN.replace("period", "cost: reserved, period");
    // With a second replica, receipts give up their turn, so Redis gets the reservations first.
    let fleet = fleet(2, &redis, &[&rule]).await;
    let rig = &fleet[0];
    rig.used("login").await;
    let logins = async {
        for _ in 0..8 {
            let success = rig.ask(&["login"]).await;
            rig.send([receipt(&success, "login", Some(0))]).await;
        }
    };
    stalled(&redis, &fleet, logins).await;
    settle(&fleet).await;
    let counter = rig.inspect("login").await.unwrap().remove(0);
    assert_eq!(counter.ban.unwrap().strikes, 0);
    assert!(rig.ask(&["login"]).await.is_allowed());
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn nobody_is_banned_for_reservations_whose_receipts_went_to_another_replica() {
    let redis = Redis::start();
    let fleet = fleet(
        2,
        &redis,
        &[&LOGIN.replace("period", "cost: reserved, period")],
    )
    .await;
    let success = fleet[0].ask(&["login"]).await;
    fleet[1].send([receipt(&success, "login", Some(0))]).await;
    stalled(&redis, &fleet, fleet[0].passing(5, &["login"])).await;
    settle(&fleet).await;
    assert!(fleet[1].ask(&["login"]).await.is_allowed());
}
