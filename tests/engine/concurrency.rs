//! `concurrent`: so many requests at once.

use penstock::model::clock::SECOND;

use crate::rig::{MINUTE, Rig, costing, receipt, refund, retry_after, standing};
use crate::support::Redis;

on_both_stores!(
    a_receipt_frees_its_own_place_once,
    a_place_ends_after_hold_for_and_its_receipt_then_frees_no_other,
    only_a_request_that_passes_takes_a_place_whatever_it_costs,
    places_outlast_a_new_limit_and_end_with_a_reset,
);

pub const STREAMS: &str = "{key: team, rate_limit: {concurrent: 2}}";

async fn a_receipt_frees_its_own_place_once(redis: Option<&Redis>) {
    let rig = Rig::new(redis, &[STREAMS]).await;
    let first = rig.ask(&["team"]).await;
    assert_eq!(standing(&first, 0).remaining, 1);
    assert_eq!(rig.passing(3, &["team"]).await, 1);
    assert_eq!(retry_after(&rig.ask(&["team"]).await), SECOND);
    for cost in [None, Some(5), None] {
        rig.send([receipt(&first, "team", cost)]).await;
    }
    assert_eq!(rig.passing(3, &["team"]).await, 1);
}

async fn a_place_ends_after_hold_for_and_its_receipt_then_frees_no_other(redis: Option<&Redis>) {
    let rig = Rig::new(redis, &[STREAMS]).await;
    let first = rig.ask(&["team"]).await;
    rig.advance(MINUTE);
    rig.ask(&["team"]).await;
    rig.advance(9 * MINUTE - 1);
    assert_eq!(retry_after(&rig.ask(&["team"]).await), 1);
    rig.advance(1);
    assert_eq!(rig.passing(3, &["team"]).await, 1);
    rig.send([receipt(&first, "team", None)]).await;
    assert_eq!(rig.used("team").await, 2);
}

async fn only_a_request_that_passes_takes_a_place_whatever_it_costs(redis: Option<&Redis>) {
    let rules = [
        "{key: team, rate_limits: [{concurrent: 9}, {unit: day, requests_per_unit: 100, cost: asked}]}",
        "{key: chat, rate_limits: [{concurrent: 9}, {unit: day, requests_per_unit: 100, cost: reported}]}",
    ];
    let rig = Rig::new(redis, &rules).await;
    for sent in [
        costing("team", 0),
        costing("team", 60),
        costing("team", 60),
        refund("team", 1),
    ] {
        rig.send([sent]).await;
    }
    assert_eq!(rig.used("team").await, 2);

    // The status shows the rate, though fewer places are left than units.
    let checked = rig.send([costing("chat", 0)]).await;
    assert_eq!(standing(&checked, 0).remaining, 100);
    assert_eq!(rig.send([costing("chat", 30)]).await.receipts, []);
    assert_eq!(rig.used("chat").await, 1);
}

async fn places_outlast_a_new_limit_and_end_with_a_reset(redis: Option<&Redis>) {
    let rig = Rig::new(redis, &[STREAMS]).await;
    let first = rig.ask(&["team"]).await;
    rig.reload(&["{key: team, rate_limit: {concurrent: 3, hold_for: 1h}}"]);
    assert_eq!(rig.passing(5, &["team"]).await, 2);
    rig.reset("team").await.unwrap();
    rig.advance(1);
    assert_eq!(rig.passing(5, &["team"]).await, 3);
    rig.send([receipt(&first, "team", None)]).await;
    assert_eq!(rig.used("team").await, 3);
}

#[tokio::test]
async fn a_shadow_limit_that_takes_reports_leaves_the_places_as_they_are() {
    let rule = "{key: team, rate_limits: [{concurrent: 1}, {unit: day, requests_per_unit: 9, cost: reported, shadow_mode: true}]}";
    let rig = Rig::new(None, &[rule]).await;
    assert!(rig.passes(costing("team", 2)).await);
    assert!(!rig.passes(costing("team", 2)).await);
}
