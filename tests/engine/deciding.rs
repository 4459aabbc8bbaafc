//! One decision for a whole request, and what it tells the caller.

use std::time::Duration;

use jiff::Timestamp;
use penstock::algorithm::Algorithm;
use penstock::limiter::{Descriptor, EngineSettings, Request, Status};
use penstock::model::clock::{SECOND, whole_seconds};

use crate::rig::{MINUTE, Rig, START, costing, descriptor, retry_after, standing};
use crate::support::Redis;

fn micros(time: &str) -> u64 {
    time.parse::<Timestamp>()
        .unwrap()
        .as_microsecond()
        .try_into()
        .unwrap()
}

on_both_stores![
    different_limits_on_one_counter_spend_its_cost_once,
    a_fixed_window_that_can_never_fit_resets_at_its_end,
    a_refusal_spends_nothing_on_any_descriptor,
    one_request_may_mix_all_algorithms,
    usage_survives_a_change_of_limit_but_not_of_period,
    fractions_of_a_refill_add_up,
    fast_rates_work_and_a_limit_of_zero_refuses,
    a_retry_after_the_stated_wait_passes,
    the_wait_covers_a_limit_that_the_refusal_itself_used_up,
    thirty_billion_a_month_is_enforced_as_written,
    quotas_follow_the_calendar_of_their_time_zone,
    a_clock_that_steps_back_grants_nothing_and_costs_only_the_step,
    the_same_descriptor_twice_is_charged_twice,
    entries_that_read_alike_when_joined_have_separate_counters,
    the_status_shows_the_limit_that_matters,
    a_call_with_too_many_descriptors_is_refused,
    a_leaky_bucket_refuses_a_turn_beyond_the_deadline
];

async fn a_refusal_spends_nothing_on_any_descriptor(redis: Option<&Redis>) {
    let rig = Rig::new(
        redis,
        &[
            "{key: group, rate_limit: {unit: hour, requests_per_unit: 10}}",
            "{key: special, rate_limit: {unit: hour, requests_per_unit: 3}}",
        ],
    )
    .await;
    assert_eq!(rig.passing(5, &["group", "special"]).await, 3);
    assert_eq!(rig.passing(8, &["group"]).await, 7);
}

async fn one_request_may_mix_all_algorithms(redis: Option<&Redis>) {
    let rule = |(index, algorithm)| {
        format!(
            "{{key: {algorithm}, rate_limit: {{period: 1s, requests_per_unit: {}, algorithm: {algorithm}}}}}",
            1000 - index * 199
        )
    };
    let rules: Vec<_> = Algorithm::ALL.into_iter().enumerate().map(rule).collect();
    let rig = Rig::new(redis, &rules.iter().map(String::as_str).collect::<Vec<_>>()).await;
    let all = Algorithm::ALL.map(Algorithm::name);
    assert_eq!(rig.passing(9, &all).await, 5);
    let checks = rig.send(all.map(|key| costing(key, 0))).await;
    assert_eq!(
        [0, 1, 2, 3, 4, 5].map(|index| standing(&checks, index).remaining),
        [995, 796, 597, 398, 199, 0]
    );
}

async fn usage_survives_a_change_of_limit_but_not_of_period(redis: Option<&Redis>) {
    let rig = Rig::new(
        redis,
        &["{key: user, rate_limit: {unit: hour, requests_per_unit: 10}}"],
    )
    .await;
    assert_eq!(rig.passing(50, &["user"]).await, 10);
    rig.reload(&["{key: user, rate_limit: {unit: hour, requests_per_unit: 20}}"]);
    assert_eq!(rig.passing(50, &["user"]).await, 10);
    rig.reload(&["{key: user, rate_limit: {unit: minute, requests_per_unit: 20}}"]);
    assert_eq!(rig.passing(50, &["user"]).await, 20);
}

async fn fractions_of_a_refill_add_up(redis: Option<&Redis>) {
    let rig = Rig::new(
        redis,
        &["{key: user, rate_limit: {period: 30s, requests_per_unit: 10, algorithm: token_bucket}}"],
    )
    .await;
    for remaining in [9, 8, 7, 7, 6] {
        assert_eq!(standing(&rig.ask(&["user"]).await, 0).remaining, remaining);
        rig.advance(SECOND);
    }
}

async fn fast_rates_work_and_a_limit_of_zero_refuses(redis: Option<&Redis>) {
    let rig = Rig::new(
        redis,
        &[
            "{key: fast, rate_limit: {unit: second, requests_per_unit: 1500, burst: 20}}",
            "{key: none, rate_limit: {unit: second, requests_per_unit: 0}}",
        ],
    )
    .await;
    assert_eq!(rig.passing(30, &["fast"]).await, 20);
    rig.advance(10_000);
    assert_eq!(rig.passing(30, &["fast"]).await, 15);
    assert_eq!(rig.passing(3, &["none"]).await, 0);
}

async fn a_retry_after_the_stated_wait_passes(redis: Option<&Redis>) {
    let rig = Rig::new(
        redis,
        &["{key: user, rate_limit: {unit: minute, requests_per_unit: 3, burst: 1}}"],
    )
    .await;
    assert_eq!(rig.passing(1, &["user"]).await, 1);
    rig.advance(SECOND / 2);
    let wait = retry_after(&rig.ask(&["user"]).await);
    assert_eq!((wait, whole_seconds(wait)), (19_500_000, 20));
    rig.advance(wait - 1);
    assert_eq!(rig.passing(1, &["user"]).await, 0);
    rig.advance(1);
    assert_eq!(rig.passing(2, &["user"]).await, 1);
}

async fn the_wait_covers_a_limit_that_the_refusal_itself_used_up(redis: Option<&Redis>) {
    let rig = Rig::new(
        redis,
        &[
            "{key: short, rate_limit: {unit: second, requests_per_unit: 1}}",
            "{key: long, rate_limit: {unit: minute, requests_per_unit: 2, charge: always}}",
        ],
    )
    .await;
    assert_eq!(rig.passing(1, &["short", "long"]).await, 1);
    let refused = rig.ask(&["short", "long"]).await;
    assert_eq!(
        [retry_after(&refused), standing(&refused, 0).reset_after],
        [30 * SECOND; 2]
    );
}

async fn thirty_billion_a_month_is_enforced_as_written(redis: Option<&Redis>) {
    let rig = Rig::new(
        redis,
        &["{key: user, rate_limit: {unit: month, requests_per_unit: 30000000000}}"],
    )
    .await;
    assert_eq!(
        standing(&rig.send([costing("user", 29_999_999_998)]).await, 0).remaining,
        2
    );
    assert_eq!(rig.passing(3, &["user"]).await, 2);
    assert!(!rig.passes(costing("user=other", u64::MAX)).await);
}

async fn quotas_follow_the_calendar_of_their_time_zone(redis: Option<&Redis>) {
    let rig = Rig::new(
        redis,
        &[
            "{key: utc, rate_limit: {unit: month, requests_per_unit: 1}}",
            "{key: paris, rate_limit: {unit: month, requests_per_unit: 1, time_zone: Europe/Paris}}",
            "{key: epoch, rate_limit: {unit: month, requests_per_unit: 1, calendar: false}}",
        ],
    )
    .await;
    let steps = [
        ("2027-08-31T12:00Z", [1, 1, 1]),
        ("2027-08-31T22:00Z", [0, 1, 0]),
        ("2027-09-01T00:00Z", [1, 0, 0]),
    ];
    for (time, expected) in steps {
        rig.clock.set(micros(time));
        assert_eq!(
            [
                rig.passing(2, &["utc"]).await,
                rig.passing(2, &["paris"]).await,
                rig.passing(2, &["epoch"]).await
            ],
            expected,
            "{time}"
        );
    }
    assert_eq!(
        rig.clock.now() + retry_after(&rig.ask(&["paris"]).await),
        micros("2027-09-30T22:00Z")
    );
}

async fn a_clock_that_steps_back_grants_nothing_and_costs_only_the_step(redis: Option<&Redis>) {
    for algorithm in Algorithm::ALL {
        let rig = Rig::new(
            redis,
            &[&format!("{{key: user, rate_limit: {{period: 10ms, requests_per_unit: 2, algorithm: {algorithm}}}}}")],
        )
        .await;
        assert_eq!(rig.passing(2, &["user"]).await, 2);
        let wait = retry_after(&rig.ask(&["user"]).await);
        rig.clock.set(START - MINUTE);
        assert_eq!(
            retry_after(&rig.ask(&["user"]).await),
            wait + MINUTE,
            "{algorithm}"
        );
        rig.clock.set(START + wait);
        assert_eq!(rig.passing(1, &["user"]).await, 1, "{algorithm}");
    }
}

async fn the_same_descriptor_twice_is_charged_twice(redis: Option<&Redis>) {
    let rig = Rig::new(
        redis,
        &["{key: user, rate_limit: {unit: minute, requests_per_unit: 3}}"],
    )
    .await;
    let first = rig.ask(&["user", "user"]).await;
    assert_eq!(
        [0, 1].map(|index| standing(&first, index).remaining),
        [2, 1]
    );
    assert_eq!(retry_after(&rig.ask(&["user", "user"]).await), 20 * SECOND);
    assert_eq!(rig.passing(2, &["user"]).await, 1);
}

async fn entries_that_read_alike_when_joined_have_separate_counters(redis: Option<&Redis>) {
    let limit = "rate_limit: {unit: hour, requests_per_unit: 1}";
    let rig = Rig::new(
        redis,
        &[&format!(
            "{{key: a, {limit}, descriptors: [{{key: b, {limit}}}]}}"
        )],
    )
    .await;
    assert_eq!(
        [
            rig.passing(2, &["a=x_b_y"]).await,
            rig.passing(2, &["a=x b=y"]).await
        ],
        [1, 1]
    );
}

async fn the_status_shows_the_limit_that_matters(redis: Option<&Redis>) {
    let rig = Rig::new(redis, &["{key: user, rate_limits: [{name: spike, period: 1s, requests_per_unit: 2}, {name: plan, period: 1h, requests_per_unit: 4}]}"]).await;
    let shown = async || {
        let verdict = rig.ask(&["user"]).await;
        (
            verdict.headline().unwrap().name.clone(),
            standing(&verdict, 0).remaining,
            verdict.is_allowed(),
        )
    };
    assert_eq!(
        [shown().await, shown().await, shown().await],
        [
            ("spike".into(), 1, true),
            ("spike".into(), 0, true),
            ("spike".into(), 0, false)
        ]
    );
    rig.advance(SECOND);
    assert_eq!(rig.passing(2, &["user"]).await, 2);
    assert_eq!(shown().await, ("plan".into(), 0, false));
}

async fn a_call_with_too_many_descriptors_is_refused(redis: Option<&Redis>) {
    let limits: Vec<_> = (1..=16)
        .map(|hours| format!("{{period: {hours}h, requests_per_unit: 1}}"))
        .collect();
    let rig = Rig::new(
        redis,
        &[&format!(
            "{{key: user, rate_limits: [{}]}}",
            limits.join(", ")
        )],
    )
    .await;
    let many = |count| (0..count).map(|index| descriptor(&format!("user={index}")));
    assert_eq!(rig.send(many(257)).await.refusal.unwrap().retry_after, None);
    assert!(rig.send(many(256)).await.is_allowed());
    assert_eq!(rig.passing(1, &["user=255"]).await, 0);
    assert_eq!(
        rig.ask(&["", "unknown"]).await.statuses[..],
        [Status::NoLimit, Status::NoLimit]
    );
}

async fn a_leaky_bucket_refuses_a_turn_beyond_the_deadline(redis: Option<&Redis>) {
    let rig = Rig::new(
        redis,
        &["{key: user, rate_limit: {unit: second, requests_per_unit: 1, burst: 9, algorithm: leaky_bucket}}"],
    )
    .await;
    let ask = async |milliseconds| {
        rig.limiter
            .decide(
                &Request::new("test", [descriptor("user")]),
                Some(Duration::from_millis(milliseconds)),
            )
            .await
            .unwrap()
    };
    assert_eq!(ask(900).await.delay, 0);
    // Of 900 ms, 25 are kept for the answer.
    assert_eq!(retry_after(&ask(900).await), 125_000);
    rig.advance(999_000);
    assert_eq!(ask(900).await.delay, 1_000);
}

#[tokio::test(start_paused = true)]
async fn a_leaky_bucket_holds_each_answer_until_its_turn_and_only_so_many() {
    let rule = "{key: user, rate_limit: {unit: second, requests_per_unit: 2, burst: 4, algorithm: leaky_bucket}}";
    for (max_held, expected) in [
        (100, [Some(0), Some(500), Some(1000), Some(1500), None]),
        (2, [Some(0), Some(500), Some(1000), None, None]),
    ] {
        let (rig, start) = (
            Rig::with(
                None,
                &[rule],
                EngineSettings {
                    max_held,
                    ..Default::default()
                },
            )
            .await,
            tokio::time::Instant::now(),
        );
        let answered_at = async || {
            rig.ask(&["user"])
                .await
                .is_allowed()
                .then(|| start.elapsed().as_millis())
        };
        assert_eq!(
            futures_util::future::join_all((0..5).map(|_| answered_at())).await,
            expected
        );
    }
}

async fn different_limits_on_one_counter_spend_its_cost_once(redis: Option<&Redis>) {
    for algorithm in [
        "gcra",
        "fixed_window",
        "sliding_window_log",
        "sliding_window_counter",
    ] {
        let rule = format!(
            "{{key: user, rate_limit: {{unit: hour, requests_per_unit: 10, algorithm: {algorithm}}}}}"
        );
        let rig = Rig::new(redis, &[&rule]).await;
        // `None` leaves the rule's own limit in force.
        let pairs = [
            [Some(1_000), Some(10)],
            [Some(10), Some(1_000)],
            [Some(11), None],
            [None, Some(1_000)],
        ];
        for (user, counts) in pairs.into_iter().enumerate() {
            let descriptors = counts.map(|count: Option<u64>| Descriptor {
                limit: count.map(|count| format!("{count}/hour").parse().unwrap()),
                ..descriptor(&format!("user={user}"))
            });
            for spent in 1..=10 {
                let verdict = rig.send(descriptors.clone()).await;
                let remaining = [0, 1].map(|index| standing(&verdict, index).remaining);
                assert!(verdict.is_allowed(), "{algorithm} {counts:?}");
                assert_eq!(remaining, counts.map(|count| count.unwrap_or(10) - spent));
            }
            assert!(!rig.send(descriptors).await.is_allowed());
        }
    }
}

async fn a_fixed_window_that_can_never_fit_resets_at_its_end(redis: Option<&Redis>) {
    let rules = [0, 10].map(|count| format!("{{key: k{count}, rate_limit: {{unit: minute, requests_per_unit: {count}, algorithm: fixed_window}}}}"));
    let rig = Rig::new(redis, &[&rules[0], &rules[1]]).await;
    rig.advance(45 * SECOND);
    for descriptor in [descriptor("k0"), costing("k10", 11)] {
        assert_eq!(retry_after(&rig.send([descriptor]).await), 15 * SECOND);
    }
}

const LOWERED: [&str; 2] = [
    "{key: user, rate_limit: {period: 10s, requests_per_unit: 100}}",
    "{key: user, rate_limit: {period: 10s, requests_per_unit: 2}}",
];

#[tokio::test]
async fn under_a_lowered_limit_a_counter_in_memory_lasts_for_the_wait_that_it_announces() {
    let rig = Rig::new(None, &LOWERED[..1]).await;
    assert!(rig.passes(costing("user", 90)).await);
    rig.reload(&LOWERED[1..]);
    let wait = retry_after(&rig.ask(&["user"]).await);
    for (time, passes) in [(wait - 1, false), (1, true)] {
        rig.advance(time);
        rig.limiter.engine().sweep();
        assert_eq!(rig.passes(descriptor("user")).await, passes);
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn under_a_lowered_limit_a_key_in_redis_lasts_for_the_wait_that_it_announces() {
    let redis = Redis::start();
    let rig = Rig::new(Some(&redis), &LOWERED[..1]).await;
    assert!(rig.passes(costing("user", 90)).await);
    let expiry = || {
        redis
            .try_query::<u64>(redis::cmd("PEXPIRETIME").arg(&redis.keys()[0]))
            .unwrap()
            * 1_000
    };
    // The key was to last for 9 s, which Redis rounds up to a whole second.
    let charged_at = expiry() - 10 * SECOND;
    rig.reload(&LOWERED[1..]);
    let wait = retry_after(&rig.ask(&["user"]).await);
    assert_eq!(wait, 445 * SECOND);
    assert!(expiry() > charged_at + wait);
}

#[tokio::test(start_paused = true)]
async fn neither_one_caller_nor_one_rule_takes_all_the_places_for_held_calls() {
    let rule = |key| {
        format!(
            "{{key: {key}, rate_limit: {{unit: second, requests_per_unit: 1, burst: 20000, algorithm: leaky_bucket}}}}"
        )
    };
    let settings = EngineSettings {
        max_held: 100,
        ..Default::default()
    };
    let rig = Rig::with(None, &[&rule("user"), &rule("other")], settings).await;
    let flood = ["user=a"; 200].into_iter().chain(["user=b"; 4]);
    let many_callers: Vec<_> = (0..400).map(|call| format!("user={}", call / 4)).collect();
    let calls = flood
        .chain(many_callers.iter().map(String::as_str))
        .chain(["other"; 4]);
    let passed =
        futures_util::future::join_all(calls.map(|entries| rig.passes(descriptor(entries)))).await;
    assert_eq!(passed[..200].iter().filter(|passed| **passed).count(), 81);
    assert_eq!([&passed[200..204], &passed[604..]], [[true; 4]; 2]);
}
