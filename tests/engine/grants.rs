//! Plans, and what grants do to a caller's limits.

use std::ops::Deref;
use std::sync::Arc;

use penstock::fleet::{Fleet, GrantError, StateSettings};
use penstock::grants::{Change, Revocation, read_end};
use penstock::limiter::{Descriptor, Status};
use penstock::model::clock::{Micros, SECOND};
use penstock::policy::{Defaults, Policy};

use crate::rig::{MINUTE, Rig, START, costing, descriptor, receipt, retry_after, standing, who};
use crate::support::Redis;

on_both_stores!(
    usage_carries_over_a_change_of_plan,
    a_raise_ends_on_time_and_the_plan_outlives_it,
    billing_days_hold_across_short_months_and_time_zones,
    a_new_billing_day_ends_the_month_under_way_and_keeps_its_usage,
    a_block_covers_ranges_and_longer_descriptors_and_beats_all_else,
    a_receipt_is_settled_by_the_limit_that_is_in_force_by_then,
    reset_and_revoke_each_leave_the_others_part,
    a_short_grant_leaves_a_longer_one_in_place,
    a_receipt_is_settled_across_a_new_billing_day,
);

pub const POLICY: &str = "
domain: test
keys: {tenant: {secret: false}}
plans:
  free: [{name: monthly, unit: month, requests_per_unit: 10}]
  pro: [{name: monthly, unit: month, requests_per_unit: 50}]
  tokyo: [{name: monthly, unit: month, requests_per_unit: 10, time_zone: Asia/Tokyo}]
descriptors:
  - {key: api_key, plan: free}
  - {key: tenant, rate_limit: {name: spike, unit: minute, requests_per_unit: 60, cost: reserved}}
  - {key: monitor, exempt: true}
";

/// A rig whose grants can be changed.
pub struct Member {
    rig: Rig,
    pub fleet: Arc<Fleet>,
}

impl Deref for Member {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.rig
    }
}

impl Member {
    pub async fn new(redis: Option<&Redis>) -> Self {
        Self::with(
            redis,
            &StateSettings {
                file: None,
                is_throwaway: true,
            },
        )
        .await
    }

    pub async fn with(redis: Option<&Redis>, state: &StateSettings) -> Self {
        let rig = Rig::new(redis, &["{key: none}"]).await;
        let engine = rig.limiter.engine().clone();
        engine.set_policy(load(POLICY));
        let fleet = Fleet::join(engine, state).await.unwrap();
        Self { rig, fleet }
    }

    pub async fn grant(&self, entries: &str, change: Change) {
        self.fleet.grant(who(entries), change).await.unwrap();
    }

    /// In words, all that the caller has been granted.
    pub fn granted(&self, entries: &str) -> Vec<String> {
        self.explain(entries).limits.remove(0).granted_by
    }

    pub fn capacity(&self, entries: &str) -> u64 {
        self.explain(entries).limits[0].limit.capacity
    }
}

fn load(text: &str) -> Policy {
    Policy::parse(text, &Defaults::default())
        .into_result()
        .unwrap()
}

pub fn plan(name: &str) -> Change {
    Change {
        plan: Some(name.to_owned()),
        ..Change::default()
    }
}

pub fn set(limit: &str, count: u64, until: Option<Micros>) -> Change {
    Change {
        set: [(limit.to_owned(), count)].into(),
        until,
        ..Change::default()
    }
}

fn billing_day(day: u64) -> Change {
    Change {
        resets_on: Some(day),
        ..Change::default()
    }
}

pub fn block(until: Option<Micros>) -> Change {
    Change {
        block: true,
        until,
        ..Change::default()
    }
}

fn at(time: &str) -> Micros {
    read_end(Some(time), None, 0).unwrap().unwrap()
}

async fn usage_carries_over_a_change_of_plan(redis: Option<&Redis>) {
    let member = Member::new(redis).await;
    assert_eq!(member.passing(12, &["api_key=a"]).await, 10);
    member.grant("api_key=a", plan("pro")).await;
    assert_eq!(member.passing(30, &["api_key=a"]).await, 30);
    assert_eq!(member.passing(12, &["api_key=b"]).await, 10);
    member.grant("api_key=a", plan("free")).await;
    assert_eq!(member.passing(1, &["api_key=a"]).await, 0);
    member.grant("api_key=a", plan("pro")).await;
    assert_eq!(member.passing(12, &["api_key=a"]).await, 10);
}

async fn a_raise_ends_on_time_and_the_plan_outlives_it(redis: Option<&Redis>) {
    let member = Member::new(redis).await;
    member.grant("api_key", plan("pro")).await;
    member.grant("api_key", set("monthly", 60, None)).await;
    member
        .grant("api_key", set("monthly", 90, Some(START + MINUTE)))
        .await;
    member.advance(MINUTE - 1);
    assert!(member.passes(costing("api_key", 70)).await);
    assert_eq!(
        member.granted("api_key"),
        ["plan pro", "monthly set to 90 until 2027-01-01T00:01:00Z"]
    );

    member.advance(1);
    assert_eq!(member.passing(1, &["api_key"]).await, 0);
    assert_eq!(member.granted("api_key"), ["plan pro", "monthly set to 60"]);
    let overridden = Descriptor {
        limit: Some("71/month".parse().unwrap()),
        ..descriptor("api_key")
    };
    assert_eq!(
        standing(&member.send([overridden]).await, 0).limit.capacity,
        71
    );
}

async fn billing_days_hold_across_short_months_and_time_zones(redis: Option<&Redis>) {
    let cases = [
        (
            "free",
            17,
            ["2027-01-17", "2027-02-17", "2027-03-17", "2027-04-17"],
            "Z",
        ),
        (
            "free",
            31,
            ["2027-01-31", "2027-02-28", "2027-03-31", "2027-04-30"],
            "Z",
        ),
        (
            "tokyo",
            30,
            ["2028-01-30", "2028-02-29", "2028-03-30", "2028-04-30"],
            "+09:00",
        ),
    ];
    let member = Member::new(redis).await;
    for (name, day, starts, offset) in cases {
        let caller = format!("api_key={day}");
        member
            .grant(
                &caller,
                Change {
                    resets_on: Some(day),
                    ..plan(name)
                },
            )
            .await;
        let starts = starts.map(|date| at(&format!("{date}T00:00{offset}")));
        for month in starts.windows(2) {
            member.clock.set(month[0]);
            assert_eq!(member.passing(10, &[&caller]).await, 10, "{day}");
            assert_eq!(
                retry_after(&member.ask(&[&caller]).await),
                month[1] - month[0],
                "{day}"
            );
            member.clock.set(month[1] - 1);
            assert_eq!(member.passing(1, &[&caller]).await, 0, "{day}");
        }
    }
}

async fn a_new_billing_day_ends_the_month_under_way_and_keeps_its_usage(redis: Option<&Redis>) {
    let member = Member::new(redis).await;
    member.clock.set(at("2027-01-10"));
    for (day, ends) in [(17, "2027-01-17"), (5, "2027-02-05")] {
        let caller = format!("api_key={day}");
        assert_eq!(member.passing(6, &[&caller]).await, 6);
        member.grant(&caller, billing_day(day)).await;
        assert_eq!(member.passing(5, &[&caller]).await, 4);
        assert_eq!(
            retry_after(&member.ask(&[&caller]).await),
            at(ends) - at("2027-01-10")
        );
    }
}

async fn a_block_covers_ranges_and_longer_descriptors_and_beats_all_else(redis: Option<&Redis>) {
    let member = Member::new(redis).await;
    member
        .grant("address=203.0.113.0/24", block(Some(START + MINUTE)))
        .await;
    member.grant("address=2001:db8::/32", block(None)).await;
    member
        .grant(
            "api_key=friend",
            Change {
                allow: true,
                ..Change::default()
            },
        )
        .await;
    let cases = [
        ("address=203.0.113.9", false),
        ("address=203.0.113.9:443 path=/a", false),
        ("address=::ffff:203.0.113.9", false),
        ("address=2001:db8:1::1", false),
        ("address=203.0.114.9", true),
        ("path=/a address=203.0.113.9", true),
    ];
    for (entries, passes) in cases {
        let verdict = member.ask(&["monitor", "api_key=friend", entries]).await;
        assert_eq!(verdict.is_allowed(), passes, "{entries}");
    }
    let blocked = member.ask(&["api_key=other", "address=203.0.113.9"]).await;
    assert_eq!(
        (retry_after(&blocked), &blocked.statuses[1]),
        (MINUTE, &Status::Blocked)
    );
    assert_eq!(
        member
            .passing(20, &["api_key=friend", "api_key=other"])
            .await,
        20
    );
    assert_eq!(
        [
            member.used("api_key=friend").await,
            member.used("api_key=other").await
        ],
        [0, 0]
    );
    member.advance(MINUTE);
    assert!(member.ask(&["address=203.0.113.9"]).await.is_allowed());
}

async fn a_receipt_is_settled_by_the_limit_that_is_in_force_by_then(redis: Option<&Redis>) {
    let member = Member::new(redis).await;
    let early = member.send([costing("tenant", 10)]).await;
    member.grant("tenant", set("spike", 6_000, None)).await;
    assert!(member.passes(costing("tenant", 5_000)).await);
    member.advance(10 * SECOND);
    member.send([receipt(&early, "tenant", Some(510))]).await;
    assert_eq!(member.used("tenant").await, 5_010 - 1_000 + 500);
}

async fn reset_and_revoke_each_leave_the_others_part(redis: Option<&Redis>) {
    let member = Member::new(redis).await;
    member
        .grant(
            "api_key",
            Change {
                plan: Some("pro".to_owned()),
                ..set("monthly", 70, None)
            },
        )
        .await;
    member.passing(20, &["api_key"]).await;
    member.reset("api_key").await.unwrap();
    member.passing(3, &["api_key"]).await;
    assert_eq!(member.capacity("api_key"), 70);

    let only_the_count = Revocation {
        set: vec!["monthly".to_owned()],
        ..Revocation::default()
    };
    for (revocation, lost, capacity) in [
        (only_the_count, vec!["monthly set to 70"], 50),
        (Revocation::default(), vec!["plan pro"], 10),
        (Revocation::default(), vec![], 10),
    ] {
        assert_eq!(
            member
                .fleet
                .revoke(who("api_key"), revocation)
                .await
                .unwrap()
                .1,
            lost
        );
        assert_eq!(
            (member.capacity("api_key"), member.used("api_key").await),
            (capacity, 3)
        );
    }
}

#[tokio::test]
async fn a_grant_that_could_have_no_effect_is_refused_with_its_cause() {
    let member = Member::new(None).await;
    let cases = [
        ("api_key", plan("prp"), "did you mean `pro`?"),
        ("api_key", set("montly", 5, None), "did you mean `monthly`?"),
        ("apikey", plan("pro"), "did you mean `api_key`?"),
        ("tenant", plan("pro"), "has limits of its own"),
        ("monitor", plan("pro"), "it is exempt"),
        ("tenant", billing_day(3), "has no such limit"),
        ("api_key", billing_day(32), "from 1 to 31"),
        ("api_key", set("monthly", u64::MAX, None), "can be at most"),
        ("api_key", block(Some(START)), "which has passed"),
        ("api_key", Change::default(), "grants nothing"),
    ];
    for (entries, change, cause) in cases {
        let refusal = member.fleet.grant(who(entries), change).await.unwrap_err();
        assert!(
            matches!(&refusal, GrantError::Invalid(text) if text.contains(cause)),
            "{refusal}"
        );
    }
    assert!(member.explain("api_key").grants.is_empty());

    let homeless = Member::with(None, &StateSettings::default()).await;
    let refusal = homeless
        .fleet
        .grant(who("api_key"), plan("pro"))
        .await
        .unwrap_err();
    assert!(refusal.to_string().contains("--state-file"), "{refusal}");
}

#[tokio::test]
async fn a_caller_whose_plan_has_left_the_policy_gets_the_rules_own_until_it_is_back() {
    let member = Member::new(None).await;
    member.grant("api_key", plan("pro")).await;
    for (policy, capacity) in [(&*POLICY.replace("pro:", "gold:"), 10), (POLICY, 50)] {
        member.limiter.engine().set_policy(load(policy));
        assert_eq!(
            standing(&member.ask(&["api_key"]).await, 0).limit.capacity,
            capacity
        );
    }
}

async fn a_short_grant_leaves_a_longer_one_in_place(redis: Option<&Redis>) {
    let member = Member::new(redis).await;
    for (name, minutes) in [("pro", 10), ("tokyo", 1)] {
        let until = Some(START + minutes * MINUTE);
        member
            .grant(
                "api_key=k",
                Change {
                    until,
                    ..plan(name)
                },
            )
            .await;
    }
    for (minutes, capacity) in [(0, 10), (2, 50), (9, 10)] {
        member.advance(minutes * MINUTE);
        assert_eq!(member.capacity("api_key=k"), capacity);
    }
}

async fn a_receipt_is_settled_across_a_new_billing_day(redis: Option<&Redis>) {
    let member = Member::new(redis).await;
    member
        .limiter
        .engine()
        .set_policy(load(&POLICY.replace("10}]", "10, cost: reserved}]")));
    let reserved = member.send([costing("api_key=k", 8)]).await;
    member.grant("api_key=k", billing_day(17)).await;
    member.send([receipt(&reserved, "api_key", Some(1))]).await;
    let check = member.send([costing("api_key=k", 0)]).await;
    assert_eq!(check.headline().unwrap().remaining, 9);
}
