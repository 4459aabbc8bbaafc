//! Floods, and what each failure mode answers while Redis is away.

use penstock::limiter::{Request, Undecided};
use penstock::model::clock::SECOND;

use crate::rig::{MINUTE, Rig, costing, descriptor, refund, retry_after};
use crate::support::Redis;

const LOGIN: &str =
    "{key: login, rate_limit: {period: 15m, requests_per_unit: 2, algorithm: sliding_window_log}}";
const USER: &str = "{key: user, rate_limit: {unit: minute, requests_per_unit: 3}}";

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_refused_flood_reaches_redis_once_in_fifty_milliseconds() {
    let redis = Redis::start();
    let rig = Rig::new(Some(&redis), &[USER]).await;
    assert_eq!(rig.passing(20, &["user"]).await, 3);
    let before = redis.script_calls();
    for elapsed in (1_000..=SECOND).step_by(1_000) {
        rig.advance(1_000);
        assert_eq!(
            retry_after(&rig.ask(&["user"]).await),
            20 * SECOND - elapsed
        );
    }
    assert_eq!(redis.script_calls() - before, 20);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_remembered_refusal_hides_nothing_that_matters() {
    let redis = Redis::start();
    let [here, elsewhere] = [
        Rig::new(Some(&redis), &[USER]).await,
        Rig::new(Some(&redis), &[USER]).await,
    ];
    let heavy = Request {
        cost: 2,
        ..Request::new("test", [descriptor("user")])
    };
    for call in 0..20 {
        assert_eq!(
            here.limiter
                .decide(&heavy, None)
                .await
                .unwrap()
                .is_allowed(),
            call == 0
        );
    }
    assert_eq!(here.passing(20, &["user"]).await, 1, "a smaller cost");

    elsewhere.send([refund("user", 1)]).await;
    here.advance(100_000);
    assert_eq!(
        here.passing(20, &["user"]).await,
        1,
        "another replica's refund, after 100 ms"
    );

    here.reset("user").await.unwrap();
    here.advance(1);
    assert_eq!(here.passing(20, &["user"]).await, 3, "a reset");

    here.send([costing("user", 2)]).await;
    assert_eq!(
        here.inspect("user").await.unwrap()[0].used,
        5,
        "a reported cost"
    );
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn each_rule_has_its_own_failure_mode() {
    let mut redis = Redis::start();
    redis.process.kill();
    let rule = |key, mode, more| {
        format!(
            "{{key: {key}, rate_limit: {{unit: hour, requests_per_unit: 2, on_store_failure: {mode}}}, {more}}}"
        )
    };
    let shadow = "shadow_mode: true";
    let rules = [
        rule("local", "local", ""),
        rule("allow", "allow", ""),
        rule("deny", "deny", ""),
        rule("error", "error", ""),
        rule("trial", "error", shadow),
        rule("trial2", "deny", shadow),
    ];
    let rig = Rig::new(Some(&redis), &rules.each_ref().map(String::as_str)).await;
    assert_eq!(rig.passing(5, &["allow", "trial", "trial2"]).await, 5);
    assert_eq!(rig.passing(5, &["deny", "local"]).await, 0);
    let failing = Request::new("test", [descriptor("error"), descriptor("local")]);
    assert_eq!(
        rig.limiter.decide(&failing, None).await,
        Err(Undecided::StoreFailed)
    );
    assert_eq!(
        rig.passing(5, &["local", "allow"]).await,
        1,
        "Envoy let the failed call through, so it counts"
    );
    assert_eq!(
        rig.passing(1, &["error", "local"]).await,
        0,
        "a certain refusal comes before an error"
    );
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn every_kind_of_refusal_outlasts_an_outage() {
    for algorithm in [
        "gcra",
        "fixed_window",
        "sliding_window_log",
        "sliding_window_counter",
    ] {
        let mut redis = Redis::start();
        let rule = |key, more| {
            format!(
                "{{key: {key}, rate_limit: {{unit: day, requests_per_unit: 10, algorithm: {algorithm}, {more}}}}}"
            )
        };
        let rig = Rig::new(
            Some(&redis),
            &[&rule("user", ""), &rule("always", "charge: always")],
        )
        .await;
        let heavy = Request {
            cost: 2,
            ..Request::new("test", [descriptor("user=heavy")])
        };
        let histories = [
            vec![costing("user=heavy", 10)],
            vec![costing("user=reported", 6), costing("user=reported", 6)],
            vec![costing("user=checked", 10), costing("user=checked", 0)],
            vec![
                costing("user=unrefunded", 10),
                descriptor("user=unrefunded"),
                refund("user=unrefunded", 0),
            ],
            vec![costing("user=refunded", 10), descriptor("user=refunded")],
            vec![
                costing("always", 10),
                descriptor("always"),
                refund("always", 1),
            ],
        ];
        for descriptor in histories.concat() {
            rig.send([descriptor]).await;
            rig.advance(1);
        }
        rig.limiter.decide(&heavy, None).await.unwrap();
        redis.process.kill();
        rig.advance(MINUTE);

        let probes = [
            descriptor("user=heavy"),
            costing("user=reported", 0),
            costing("user=checked", 9),
            descriptor("user=unrefunded"),
            descriptor("always"),
        ];
        for probe in probes {
            assert!(!rig.passes(probe.clone()).await, "{algorithm}: {probe:?}");
        }
        rig.send([refund("always", 1), refund("user=refunded", 1)])
            .await;
        assert_eq!(
            [
                rig.passes(descriptor("always")).await,
                rig.passes(descriptor("user=refunded")).await
            ],
            [false, true],
            "{algorithm}"
        );
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_flood_of_larger_costs_is_shielded_too_and_keeps_the_longest_known_wait() {
    let redis = Redis::start();
    let rig = Rig::new(Some(&redis), &[USER, LOGIN]).await;
    assert_eq!(
        [
            rig.passing(4, &["user"]).await,
            rig.passing(3, &["login"]).await
        ],
        [3, 2]
    );
    let (before, heavy) = (
        redis.script_calls(),
        Request {
            cost: 2,
            ..Request::new("test", [descriptor("user")])
        },
    );
    for _ in 0..100 {
        rig.limiter.decide(&heavy, None).await.unwrap();
    }
    let both = Request {
        cost: 2,
        ..Request::new("test", [descriptor("user"), descriptor("login")])
    };
    assert_eq!(
        retry_after(&rig.limiter.decide(&both, None).await.unwrap()),
        15 * MINUTE
    );
    assert_eq!(redis.script_calls() - before, 7);
}
