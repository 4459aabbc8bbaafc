//! `cost: reserved`: an estimate before the work, and the true cost after it.

use penstock::algorithm::Algorithm;
use penstock::limiter::{Descriptor, Override, Status};
use penstock::model::clock::SECOND;

use crate::rig::{MINUTE, Rig, costing, descriptor, receipt, refund};
use crate::support::Redis;

on_both_stores!(
    the_true_cost_takes_the_place_of_the_estimate_once,
    a_refused_request_spends_nothing_and_has_no_receipt,
    without_a_cost_the_estimate_stays_until_one_comes,
    nothing_comes_back_from_the_next_window,
    a_receipt_lasts_for_hold_for,
    a_damaged_receipt_changes_nothing,
    each_first_key_has_one_receipt,
    a_receipt_outlives_its_rule_and_makes_room_for_its_own_call,
    overrides_reserve_like_their_rule,
    the_largest_request_is_reserved_and_settled,
);

pub const BUDGET: &str =
    "{key: team, rate_limit: {unit: day, requests_per_unit: 1000, cost: reserved}}";

async fn the_true_cost_takes_the_place_of_the_estimate_once(redis: Option<&Redis>) {
    for algorithm in Algorithm::ALL {
        let rule = BUDGET.replace("unit: day", &format!("period: 1ms, algorithm: {algorithm}"));
        let rig = Rig::new(redis, &[&rule]).await;
        let mut used = 0;
        for (estimate, cost) in [(100, 30), (100, 0), (100, 100), (0, 70), (100, 1_500)] {
            let verdict = rig.send([costing("team", estimate)]).await;
            assert_eq!(rig.used("team").await, used + estimate);
            used += cost;
            for sent in [cost, cost, 0] {
                let answer = rig.send([receipt(&verdict, "team", Some(sent))]).await;
                assert!(answer.is_allowed() && answer.statuses == [Status::NoLimit]);
                assert_eq!(rig.used("team").await, used, "{algorithm}");
            }
        }
    }
}

async fn a_refused_request_spends_nothing_and_has_no_receipt(redis: Option<&Redis>) {
    let closed = "{key: closed, rate_limit: {unit: day, requests_per_unit: 0}}";
    let rig = Rig::new(redis, &[BUDGET, closed]).await;
    for descriptors in [
        vec![costing("team", 1_001)],
        vec![costing("team", 5), descriptor("closed")],
    ] {
        let verdict = rig.send(descriptors).await;
        assert!(!verdict.is_allowed() && verdict.receipts.is_empty());
        assert_eq!(rig.used("team").await, 0);
    }
    assert_eq!(rig.send([refund("team", 5)]).await.receipts, []);
}

async fn without_a_cost_the_estimate_stays_until_one_comes(redis: Option<&Redis>) {
    let rig = Rig::new(redis, &[BUDGET]).await;
    let verdict = rig.send([costing("team", 100)]).await;
    let bare = receipt(&verdict, "team", None);
    rig.send([bare.clone()]).await;
    assert_eq!(rig.used("team").await, 100);
    rig.send([bare, receipt(&verdict, "team", Some(7))]).await;
    assert_eq!(rig.used("team").await, 7);
}

async fn nothing_comes_back_from_the_next_window(redis: Option<&Redis>) {
    let rule = BUDGET.replace("unit: day", "unit: minute, algorithm: fixed_window");
    let rig = Rig::new(redis, &[&rule]).await;
    let cheap = rig.send([costing("team", 400)]).await;
    let dear = rig.send([costing("team", 400)]).await;
    rig.advance(MINUTE);
    rig.send([costing("team", 500)]).await;
    rig.send([receipt(&cheap, "team", Some(0))]).await;
    assert_eq!(rig.used("team").await, 500);
    rig.send([receipt(&dear, "team", Some(450))]).await;
    assert_eq!(rig.used("team").await, 550);
}

async fn a_receipt_lasts_for_hold_for(redis: Option<&Redis>) {
    let rig = Rig::new(redis, &[&BUDGET.replace("cost:", "hold_for: 10s, cost:")]).await;
    let first = rig.send([costing("team", 100)]).await;
    let second = rig.send([costing("team", 100)]).await;
    rig.advance(10 * SECOND - 1);
    rig.send([receipt(&first, "team", Some(0))]).await;
    rig.advance(1);
    rig.send([receipt(&second, "team", Some(0))]).await;
    assert_eq!(rig.used("team").await, 100);
}

async fn a_damaged_receipt_changes_nothing(redis: Option<&Redis>) {
    let rig = Rig::new(redis, &[BUDGET]).await;
    let verdict = rig.send([costing("team", 100)]).await;
    let text = verdict.receipts[0].1.to_text().into_bytes();
    for index in 0..text.len() {
        let mut changed = text.clone();
        changed[index] ^= 1;
        for damaged in [&changed[..], &text[..index]] {
            let sent = Descriptor::new([(Descriptor::RECEIPT_KEY, damaged)]);
            assert!(
                rig.passes(Descriptor {
                    cost: Some(0),
                    ..sent
                })
                .await
            );
        }
    }
    assert_eq!(rig.used("team").await, 100);
}

async fn each_first_key_has_one_receipt(redis: Option<&Redis>) {
    let nested = "{key: tokens, rate_limit: {unit: day, requests_per_unit: 99, cost: reserved}, descriptors: [\
                  {key: model, rate_limit: {unit: month, requests_per_unit: 99, cost: reserved, time_zone: Asia/Tokyo}}]}";
    let rig = Rig::new(redis, &[BUDGET, nested]).await;
    let all = ["team", "tokens", "tokens model"];
    let verdict = rig.send(all.map(|entries| costing(entries, 50))).await;
    assert_eq!(verdict.receipts.len(), 2);
    rig.send([
        receipt(&verdict, "team", Some(3)),
        receipt(&verdict, "tokens", Some(60)),
    ])
    .await;
    for (entries, used) in all.into_iter().zip([3, 60, 60]) {
        assert_eq!(rig.used(entries).await, used);
    }
}

async fn a_receipt_outlives_its_rule_and_makes_room_for_its_own_call(redis: Option<&Redis>) {
    let rig = Rig::new(redis, &[BUDGET]).await;
    let verdict = rig.send([costing("team", 1_000)]).await;
    rig.reload(&[&BUDGET.replace("reserved", "asked")]);
    let next = rig
        .send([costing("team", 900), receipt(&verdict, "team", Some(100))])
        .await;
    assert!(next.is_allowed() && next.receipts.is_empty());
    assert_eq!(rig.used("team").await, 1_000);
}

async fn overrides_reserve_like_their_rule(redis: Option<&Redis>) {
    let rig = Rig::new(redis, &[BUDGET]).await;
    let with_limit = |limit: &str| Descriptor {
        limit: Some(limit.parse::<Override>().unwrap()),
        ..costing("team", 40)
    };
    let verdict = rig.send([with_limit("50/day"), with_limit("90/day")]).await;
    rig.send([receipt(&verdict, "team", Some(45))]).await;
    assert_eq!(rig.used("team").await, 45);
}

async fn the_largest_request_is_reserved_and_settled(redis: Option<&Redis>) {
    let limit = |days| {
        format!(
            "{{period: {days}d, requests_per_unit: 9, cost: reserved, ban: {{after: 1, for: 1m}}}}"
        )
    };
    let limits: Vec<_> = (1..=16).map(limit).collect();
    let rig = Rig::new(
        redis,
        &[&format!(
            "{{key: team, rate_limits: [{}]}}",
            limits.join(", ")
        )],
    )
    .await;
    let verdict = rig
        .send((0..256).map(|team| costing(&format!("team={team}"), 5)))
        .await;
    rig.send([receipt(&verdict, "team", Some(2))]).await;
    let states = rig.inspect("team=255").await.unwrap();
    assert_eq!(
        states.iter().map(|state| state.used).collect::<Vec<_>>(),
        [2; 16]
    );
}
