//! Costs, checks, late reports, refunds and overrides.

use penstock::algorithm::{Action, Algorithm, Limit, Terms, Unit};
use penstock::limiter::{Descriptor, Override, Request};

use penstock::model::clock::{Clock, SECOND};
use penstock::store::{Charge, CounterKey};

use crate::rig::{MINUTE, Rig, START, costing, decide, descriptor, refund, standing, store};
use crate::support::Redis;

const TEN_AN_HOUR: &str = "{key: user, rate_limit: {unit: hour, requests_per_unit: 10}}";

fn overridden(entries: &str, limit: &str) -> Descriptor {
    Descriptor {
        limit: Some(limit.parse().unwrap()),
        ..descriptor(entries)
    }
}

on_both_stores![
    a_descriptors_own_cost_beats_the_requests,
    an_overspender_is_refused_at_the_next_check,
    weights_get_the_configured_rate_under_lasting_overload,
    an_estimate_and_a_report_share_one_budget,
    a_weight_that_another_limit_refuses_spends_nothing,
    the_cost_key_says_what_a_refusal_records,
    a_fixed_window_records_all_of_its_debt,
    a_sliding_counter_admits_its_whole_limit,
    inspect_and_the_next_call_agree,
    debt_ends_after_two_periods,
    a_refund_lets_a_refused_caller_pass_at_once,
    checks_and_refunds_leave_no_counter_behind,
    an_override_replaces_every_limit_and_needs_no_rule,
    an_override_without_a_unit_leaves_the_rule_in_force,
    a_give_back_returns_only_what_is_still_held_of_its_charge
];

async fn a_descriptors_own_cost_beats_the_requests(redis: Option<&Redis>) {
    let rig = Rig::new(redis, &[TEN_AN_HOUR]).await;
    let request = Request {
        cost: 4,
        ..Request::new(
            "test",
            [
                descriptor("user=a"),
                costing("user=b", 2),
                costing("user=c", 0),
            ],
        )
    };
    let verdict = rig.limiter.decide(&request, None).await.unwrap();
    assert_eq!(
        [0, 1, 2].map(|index| standing(&verdict, index).remaining),
        [6, 8, 10]
    );
}

async fn an_overspender_is_refused_at_the_next_check(redis: Option<&Redis>) {
    let rig = Rig::new(
        redis,
        &["{key: tokens, rate_limit: {unit: hour, requests_per_unit: 1000}}"],
    )
    .await;
    for _ in 0..2 {
        assert!(rig.passes(costing("tokens", 0)).await);
        rig.send([costing("tokens", 600)]).await;
    }
    assert!(!rig.passes(costing("tokens", 0)).await);
}

async fn weights_get_the_configured_rate_under_lasting_overload(redis: Option<&Redis>) {
    let rig = Rig::new(
        redis,
        &["{key: bytes, rate_limit: {unit: minute, requests_per_unit: 600, cost: asked}}"],
    )
    .await;
    let mut admitted = 0;
    for _ in 0..=600 {
        admitted += if rig.passes(costing("bytes", 50)).await {
            50
        } else {
            0
        };
        rig.advance(SECOND);
    }
    assert_eq!(admitted, 600 + 10 * 600);
}

async fn debt_ends_after_two_periods(redis: Option<&Redis>) {
    let rig = Rig::new(
        redis,
        &["{key: user, rate_limit: {unit: minute, requests_per_unit: 10, charge: always}}"],
    )
    .await;
    assert_eq!(rig.passing(100, &["user"]).await, 10);
    rig.advance(MINUTE);
    assert!(!rig.passes(costing("user", 0)).await);
    rig.advance(MINUTE);
    assert_eq!(rig.passing(11, &["user"]).await, 10);
}

async fn a_refund_lets_a_refused_caller_pass_at_once(redis: Option<&Redis>) {
    let rig = Rig::new(redis, &[TEN_AN_HOUR]).await;
    assert_eq!(rig.passing(30, &["user"]).await, 10);
    assert!(rig.passes(refund("user", 1)).await);
    assert_eq!(rig.passing(2, &["user"]).await, 1);
    assert!(rig.passes(refund("user", 99)).await);
    assert_eq!(rig.passing(12, &["user"]).await, 10);
}

async fn checks_and_refunds_leave_no_counter_behind(redis: Option<&Redis>) {
    for algorithm in Algorithm::ALL {
        let rig = Rig::new(
            redis,
            &[&format!("{{key: user, rate_limit: {{unit: hour, requests_per_unit: 5, algorithm: {algorithm}}}}}")],
        )
        .await;
        for descriptor in [
            costing("user=a", 0),
            refund("user=b", 3),
            costing("user=c", 2),
            refund("user=c", 2),
        ] {
            assert!(rig.passes(descriptor).await);
        }
        assert_eq!(
            redis.map_or(0, |redis| redis.keys().len()),
            0,
            "{algorithm}"
        );
    }
}

async fn an_override_replaces_every_limit_and_needs_no_rule(redis: Option<&Redis>) {
    let rig = Rig::new(redis, &["{key: user, rate_limits: [{period: 1s, requests_per_unit: 1, algorithm: sliding_window_log}, {period: 1h, requests_per_unit: 1, burst: 9}]}"]).await;
    let cases = [
        ("user", "3/minute", Algorithm::SlidingWindowLog),
        ("user", "3/hour", Algorithm::Gcra),
        ("other", "3/day", Algorithm::FixedWindow),
    ];
    for (entries, limit, algorithm) in cases {
        for passes in (0..20).map(|call| call < 3) {
            let verdict = rig.send([overridden(entries, limit)]).await;
            assert_eq!(
                (
                    verdict.is_allowed(),
                    verdict.headline().unwrap().limit.algorithm
                ),
                (passes, algorithm),
                "{limit}"
            );
        }
    }
    assert!(
        rig.passes(overridden("other", "4/day")).await,
        "a remembered refusal must not hide a higher override"
    );
    assert!(!rig.passes(overridden("another", "0/second")).await);
    let too_long_for_a_log = rig.send([overridden("user", "20000/second")]).await;
    assert_eq!(
        too_long_for_a_log.headline().unwrap().limit.algorithm,
        Algorithm::SlidingWindowCounter
    );
}

async fn an_override_without_a_unit_leaves_the_rule_in_force(redis: Option<&Redis>) {
    let rig = Rig::new(redis, &[TEN_AN_HOUR]).await;
    let verdict = rig
        .send([Descriptor {
            limit: Some(Override {
                count: 500,
                period: None,
            }),
            ..descriptor("user")
        }])
        .await;
    assert_eq!(standing(&verdict, 0).remaining, 9);
}

async fn a_give_back_returns_only_what_is_still_held_of_its_charge(redis: Option<&Redis>) {
    let clock = Clock::manual(START);
    let store = store(redis, &clock);
    for (algorithm, late) in Algorithm::ALL
        .into_iter()
        .flat_map(|algorithm| [(algorithm, false), (algorithm, true)])
    {
        let (key, limit) = (
            CounterKey([algorithm as u8 + 10 * u8::from(late); 16]),
            Limit::new(algorithm, 10, Unit::Minute.into()),
        );
        let send = async |terms| decide(&store, &[Charge::new(key, terms)]).await[0];
        let undone = Terms::spend(limit.clone(), 4);
        let charged = send(undone.clone()).await.snapshot.unwrap();
        clock.set(clock.now() + if late { MINUTE } else { 1 });
        send(Terms::spend(limit.clone(), 3)).await;
        let after = send(Terms {
            action: Action::GiveBack(charged),
            ..undone
        })
        .await;
        assert_eq!(
            after.snapshot.unwrap().held(&limit, after.now),
            3,
            "{algorithm}, late: {late}"
        );
    }
}

async fn an_estimate_and_a_report_share_one_budget(redis: Option<&Redis>) {
    let rig = Rig::new(
        redis,
        &["{key: tokens, rate_limit: {unit: hour, requests_per_unit: 1000}}"],
    )
    .await;
    let mut passed = 0;
    for _ in 0..400 {
        if rig.passes(costing("tokens", 1)).await {
            passed += 1;
            rig.send([costing("tokens", 600)]).await;
        }
    }
    assert_eq!(passed, 2);
}

async fn a_weight_that_another_limit_refuses_spends_nothing(redis: Option<&Redis>) {
    let rule = "{key: user, rate_limits: [
        {unit: month, requests_per_unit: 10000, cost: asked},
        {unit: second, requests_per_unit: 60, cost: asked}]}";
    let rig = Rig::new(redis, &[rule]).await;
    let mut passed = 0;
    for _ in 0..1_050 {
        passed += usize::from(rig.passes(costing("user", 10)).await);
    }
    assert_eq!((passed, 10_000 - rig.used("user").await), (6, 9_940));
}

async fn the_cost_key_says_what_a_refusal_records(redis: Option<&Redis>) {
    // What is recorded of a refused call with no cost, with the request's 3, and with its own 5.
    let kinds = [
        ("", [0, 0, 5]),
        ("cost: asked", [0, 0, 0]),
        ("cost: reported", [0, 3, 5]),
        ("charge: always", [1, 3, 5]),
    ];
    for (number, (setting, expected)) in kinds.into_iter().enumerate() {
        let rule = format!(
            "{{key: k{number}, rate_limit: {{unit: day, requests_per_unit: 0, {setting}}}}}"
        );
        let rig = Rig::new(redis, &[&rule]).await;
        let mut recorded = Vec::new();
        for (caller, shared, own) in [("a", 0, None), ("b", 3, None), ("c", 0, Some(5))] {
            let entries = format!("k{number}={caller}");
            let descriptors = [Descriptor {
                cost: own,
                ..descriptor(&entries)
            }];
            let request = Request {
                cost: shared,
                ..Request::new("test", descriptors)
            };
            assert!(
                !rig.limiter
                    .decide(&request, None)
                    .await
                    .unwrap()
                    .is_allowed()
            );
            recorded.push(rig.used(&entries).await);
        }
        assert_eq!(recorded, expected, "{setting}");
    }
}

async fn a_fixed_window_records_all_of_its_debt(redis: Option<&Redis>) {
    let rig = Rig::new(
        redis,
        &["{key: tokens, rate_limit: {unit: day, requests_per_unit: 10}}"],
    )
    .await;
    rig.send([costing("tokens", 5_000)]).await;
    assert_eq!(rig.used("tokens").await, 5_000);
    rig.advance(24 * 60 * MINUTE);
    assert_eq!(rig.passing(11, &["tokens"]).await, 10);
}

async fn a_sliding_counter_admits_its_whole_limit(redis: Option<&Redis>) {
    let rules = [
        "{key: busy, rate_limit: {unit: second, requests_per_unit: 2, algorithm: sliding_window_counter}}",
        "{key: rare, rate_limit: {period: 10s, requests_per_unit: 1, algorithm: sliding_window_counter}}",
    ];
    let rig = Rig::new(redis, &rules).await;
    let mut passed = [0, 0];
    for (index, (key, calls, gap)) in [("busy", 100, SECOND / 10), ("rare", 10, 15 * SECOND)]
        .into_iter()
        .enumerate()
    {
        for _ in 0..calls {
            passed[index] += rig.passing(1, &[key]).await;
            rig.advance(gap);
        }
    }
    assert_eq!(passed, [2 * 10, 10]);
}

async fn inspect_and_the_next_call_agree(redis: Option<&Redis>) {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut blocked = 0;
    let algorithms = Algorithm::ALL
        .into_iter()
        .filter(|algorithm| *algorithm != Algorithm::LeakyBucket);
    for algorithm in algorithms {
        for (number, setting) in ["", "cost: asked", "cost: reported"]
            .into_iter()
            .enumerate()
        {
            let key = format!("{algorithm}{number}");
            let limit = format!(
                "{{unit: minute, requests_per_unit: 10, algorithm: {algorithm}, {setting}}}"
            );
            let rig = Rig::new(redis, &[&format!("{{key: {key}, rate_limit: {limit}}}")]).await;
            for step in 0..60 {
                let history = [
                    costing(&key, rng.u64(..12)),
                    descriptor(&key),
                    refund(&key, 2),
                ];
                rig.send(rng.choice(history)).await;
                rig.advance(rng.u64(..10 * SECOND));
                let state = rig.inspect(&key).await.unwrap().remove(0);
                let next = rng
                    .choice([descriptor(&key), costing(&key, 1), costing(&key, 0)])
                    .unwrap();
                assert_eq!(
                    rig.passes(next).await,
                    state.retry_after == 0,
                    "{limit}, step {step}"
                );
                blocked += usize::from(state.retry_after > 0);
            }
        }
    }
    assert!((100..800).contains(&blocked), "{blocked}");
}
