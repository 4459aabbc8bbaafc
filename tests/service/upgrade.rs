//! The last release beside this build, on one Redis. `scripts/test-upgrade` builds the release.

use std::process::Command;

use penstock::algorithm::Algorithm;
use penstock::limiter::Request;

use crate::load::{at_once, request, used};
use crate::support::{Penstock, Redis};

const ALGORITHMS: [Algorithm; 5] = [
    Algorithm::Gcra,
    Algorithm::TokenBucket,
    Algorithm::FixedWindow,
    Algorithm::SlidingWindowLog,
    Algorithm::SlidingWindowCounter,
];

/// A limit of 100 in ten years for each algorithm, under its name.
fn policy(more: &str) -> String {
    let rule = |algorithm| {
        format!(
            "  - {{key: {algorithm}, rate_limit: {{period: 10y, requests_per_unit: 100, algorithm: {algorithm}, {more}}}}}\n"
        )
    };
    format!(
        "domain: test\ndescriptors:\n{}",
        ALGORITHMS.map(rule).concat()
    )
}

fn released(redis: &Redis) -> Penstock {
    let binary =
        std::env::var("RELEASED_PENSTOCK").expect("scripts/test-upgrade names the release");
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("policy.yaml"), policy("")).unwrap();
    let usual = Penstock::command("serve", &[("REDIS", &redis.url())]);
    let variables = usual.get_envs().map(|(name, value)| (name, value.unwrap()));
    let mut command = Command::new(binary);
    command
        .env_clear()
        .envs(variables)
        .args(["serve", "--policy"])
        .arg(folder.path());
    Penstock::start(&mut command, folder)
}

fn costing(key: &str, cost: u64, refund: bool) -> Request {
    let mut call = request(&[(key, "a")]);
    call.descriptors[0].cost = Some(cost);
    call.descriptors[0].refund = refund;
    call
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis and the release"]
async fn both_share_one_limit_exactly() {
    let redis = Redis::start();
    let replicas = [
        released(&redis),
        Penstock::serve(&policy(""), &[("REDIS", &redis.url())]),
    ];
    for key in ALGORITHMS.map(Algorithm::name) {
        let passed = at_once(&replicas, vec![request(&[(key, "a")]); 1_000]).await;
        assert_eq!(
            passed.iter().filter(|passed| **passed).count(),
            100,
            "{key}"
        );
        at_once(&replicas, [costing(key, 10, true), costing(key, 20, true)]).await;
        for replica in &replicas {
            assert_eq!(used(replica, key, "a").await, 70, "{key}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis and the release"]
async fn what_the_release_kept_apart_is_read_by_the_kind_of_cost() {
    let redis = Redis::start();
    let old = released(&redis);
    let [unset, asked] =
        ["", "cost: asked"].map(|more| Penstock::serve(&policy(more), &[("REDIS", &redis.url())]));
    for key in ALGORITHMS.map(Algorithm::name) {
        // The first is admitted, and the second only reported.
        for cost in [60, 70] {
            old.call(costing(key, cost, false)).await.unwrap();
        }
        assert_eq!(
            [used(&unset, key, "a").await, used(&asked, key, "a").await],
            [130, 60],
            "{key}"
        );
        assert_eq!(
            [
                unset.passing(1, key, "a").await,
                asked.passing(50, key, "a").await
            ],
            [0, 40],
            "{key}"
        );
        assert_eq!(old.passing(1, key, "a").await, 0, "{key}");
    }
}
