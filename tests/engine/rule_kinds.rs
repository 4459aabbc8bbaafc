//! Shadow, quota, replacing, exempt and unlimited rules, and rule metadata.

use penstock::limiter::{EngineSettings, Status};
use penstock::model::clock::SECOND;
use serde_json::json;

use crate::rig::{Rig, retry_after, standing};
use crate::support::Redis;

fn hourly(key: &str, count: u32, more: &str) -> String {
    format!("{{key: {key}, rate_limit: {{unit: hour, requests_per_unit: {count}}}, {more}}}")
}

on_both_stores![
    the_quotas_of_one_back_end_have_room_only_together,
    a_shadow_rule_counts_as_if_enforced_and_affects_nothing,
    global_shadow_mode_passes_everything_and_shows_no_headers,
    quotas_refuse_only_when_all_are_exhausted,
    unmatched_and_shadow_descriptors_do_not_keep_quotas_open,
    a_replaced_limit_is_neither_enforced_nor_charged,
    an_exempt_descriptor_lets_the_whole_request_pass_for_free,
    metadata_of_the_rules_that_pass_is_merged_into_a_copy
];

async fn a_shadow_rule_counts_as_if_enforced_and_affects_nothing(redis: Option<&Redis>) {
    let rig = Rig::new(
        redis,
        &[
            &hourly("shadow", 2, "shadow_mode: true"),
            &hourly("real", 5, ""),
        ],
    )
    .await;
    assert_eq!(rig.passing(4, &["shadow", "real"]).await, 4);
    let last = rig.ask(&["shadow", "real"]).await;
    assert!(standing(&last, 0).exhausted && last.is_allowed());
    assert_eq!(
        (last.headline, standing(&last, 0).reset_after),
        (Some(1), 1_800 * SECOND)
    );
    assert_eq!(rig.passing(1, &["shadow", "real"]).await, 0);
    assert_eq!(rig.ask(&["shadow"]).await.headline, None);
}

async fn global_shadow_mode_passes_everything_and_shows_no_headers(redis: Option<&Redis>) {
    let rig = Rig::with(
        redis,
        &[&hourly("user", 1, "")],
        EngineSettings {
            shadow_mode: true,
            ..Default::default()
        },
    )
    .await;
    assert_eq!(rig.passing(3, &["user"]).await, 3);
    let verdict = rig.ask(&["user"]).await;
    assert_eq!(
        (verdict.headline, standing(&verdict, 0).exhausted),
        (None, true)
    );
    assert_eq!(rig.passing(1, &["user"; 300]).await, 1);
}

async fn quotas_refuse_only_when_all_are_exhausted(redis: Option<&Redis>) {
    let quota = "quota_mode: true";
    let rig = Rig::new(
        redis,
        &[
            &hourly("small", 1, quota),
            &hourly("large", 4, quota),
            &hourly("plain", 6, ""),
        ],
    )
    .await;
    assert_eq!(rig.passing(9, &["small", "large", "plain"]).await, 4);
    assert_eq!(
        retry_after(&rig.ask(&["small", "large"]).await),
        900 * SECOND,
        "the sooner of the two"
    );
    assert_eq!(rig.passing(9, &["plain"]).await, 2);
    assert_eq!(rig.passing(1, &["small", "large=other"]).await, 1);
}

async fn unmatched_and_shadow_descriptors_do_not_keep_quotas_open(redis: Option<&Redis>) {
    let rules = [
        hourly("user", 2, ""),
        hourly("shadow", 99, "shadow_mode: true"),
    ];
    let rig = Rig::with(
        redis,
        &[&rules[0], &rules[1]],
        EngineSettings {
            quota_mode: true,
            ..Default::default()
        },
    )
    .await;
    assert_eq!(rig.passing(5, &["user", "unmatched", "shadow"]).await, 2);
    assert_eq!(rig.passing(5, &["user", "user=other"]).await, 2);
}

async fn a_replaced_limit_is_neither_enforced_nor_charged(redis: Option<&Redis>) {
    let rig = Rig::new(
        redis,
        &[
            "{key: user, rate_limit: {name: basic, unit: hour, requests_per_unit: 2}}",
            "{key: gold, rate_limit: {unit: hour, requests_per_unit: 4, replaces: [{name: basic}]}}",
            "{key: staff, rate_limit: {unlimited: true, replaces: [{name: basic}]}}",
        ],
    )
    .await;
    assert_eq!(rig.passing(9, &["user", "gold"]).await, 4);
    assert_eq!(
        rig.ask(&["user", "staff"]).await.statuses[..],
        [Status::NoLimit, Status::Unlimited]
    );
    assert_eq!(rig.passing(9, &["user"]).await, 2);
}

async fn an_exempt_descriptor_lets_the_whole_request_pass_for_free(redis: Option<&Redis>) {
    let rig = Rig::new(
        redis,
        &[
            &hourly("user", 2, ""),
            "{key: monitor, exempt: true}",
            "{key: trial, exempt: true, shadow_mode: true}",
        ],
    )
    .await;
    assert_eq!(rig.passing(5, &["user", "monitor"]).await, 5);
    assert_eq!(rig.passing(5, &["user", "trial"]).await, 2);
    assert_eq!(rig.passing(1, &["user", "monitor"]).await, 1);
}

async fn metadata_of_the_rules_that_pass_is_merged_into_a_copy(redis: Option<&Redis>) {
    let rig = Rig::new(
        redis,
        &[
            &hourly("a", 2, "quota_mode: true, detailed_metric: true, metadata: {name: a, deep: {x: 1}}"),
            &hourly(
                "b",
                9,
                "quota_mode: true, value_to_metric: true, metadata: {name: b, deep: {x: 2, y: [yes, '3', 1.5]}}",
            ),
        ],
    )
    .await;
    let metadata = async |descriptors| json!(rig.ask(descriptors).await.metadata);
    assert_eq!(
        metadata(&["a", "b"]).await,
        json!({"name": "a", "deep": {"x": 1, "y": [true, "3", 1.5]}})
    );
    assert_eq!(
        metadata(&["a"]).await,
        json!({"name": "a", "deep": {"x": 1}})
    );
    assert_eq!(metadata(&["a", "b"]).await["name"], "b");
}

async fn the_quotas_of_one_back_end_have_room_only_together(redis: Option<&Redis>) {
    let quotas = [
        hourly("tenant", 1, "quota_mode: true"),
        hourly("all", 3, "quota_mode: true"),
    ]
    .join(", ");
    let rig = Rig::new(
        redis,
        &[&format!("{{key: backend_name, descriptors: [{quotas}]}}")],
    )
    .await;
    let descriptors = [
        "backend_name=a tenant",
        "backend_name=b all",
        "backend_name=a all",
    ];
    assert_eq!(rig.passing(9, &descriptors).await, 3);
    // The first back end served one request, and spent nothing on the others.
    assert_eq!(rig.used("backend_name=a all").await, 1);
}
