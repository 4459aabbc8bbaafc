//! Format 1 in Redis, byte for byte. Every later release must read it, so a failure here calls for a migration.

use penstock::limiter::{EngineSettings, Request};
use penstock::model::Secret;
use penstock::model::clock::{Clock, SECOND};
use penstock::store::redis::RedisSettings;

use crate::rig::{Rig, START, costing, descriptor, limiter};
use crate::support::{PATIENCE, Redis};

const RULES: [&str; 6] = [
    "{key: gcra, rate_limit: {unit: minute, requests_per_unit: 10}}",
    "{key: token, cidr: [0.0.0.0/0], rate_limit: {unit: minute, requests_per_unit: 10, algorithm: token_bucket}}",
    "{key: leaky, cidr: ['::/0'], rate_limit: {period: 100ms, requests_per_unit: 10, algorithm: leaky_bucket}}",
    "{key: fixed, value: 'a*', share_threshold: true, rate_limit: {unit: month, requests_per_unit: 10}}",
    "{key: log, rate_limit: {unit: minute, requests_per_unit: 10, algorithm: sliding_window_log}}",
    "{key: counter, rate_limit: {unit: minute, requests_per_unit: 10, algorithm: sliding_window_counter}}",
];
const DESCRIPTORS: [&str; 6] = [
    "gcra=secret",
    "token=192.0.2.1",
    "leaky=2001:db8::1",
    "fixed=abc",
    "log=secret",
    "counter=secret",
];

/// Each key, and each of its values as numbers.
fn dump(redis: &Redis) -> String {
    let line = |key: Vec<u8>| {
        let as_string = redis
            .try_query::<Vec<u8>>(redis::cmd("GET").arg(&key))
            .map(|value| vec![value]);
        let values = as_string
            .or_else(|_| redis.try_query(redis::cmd("LRANGE").arg(&key).arg(0).arg(-1)))
            .unwrap();
        let numbers = |value: &Vec<u8>| {
            value
                .as_chunks()
                .0
                .iter()
                .map(|bytes| f64::from_le_bytes(*bytes).to_string())
                .collect::<Vec<_>>()
                .join(" ")
        };
        let (head, hash) = key.split_at(key.len() - 16);
        let hash = u128::from_be_bytes(hash.try_into().unwrap());
        format!(
            "{}{hash:032x} = {}\n",
            head.escape_ascii(),
            values.iter().map(numbers).collect::<Vec<_>>().join(", ")
        )
    };
    let mut lines: Vec<_> = redis.keys().into_iter().map(line).collect();
    lines.sort();
    lines.concat()
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn keys_and_values_are_as_released() {
    let redis = Redis::start();
    let rig = Rig::new(Some(&redis), &RULES).await;
    assert_eq!(rig.passing(2, &DESCRIPTORS).await, 2);
    rig.clock.set(START + SECOND);
    for entries in [DESCRIPTORS[0], DESCRIPTORS[4]] {
        assert!(!rig.passes(costing(entries, 12)).await);
    }
    let found = dump(&redis);
    assert!(
        found == include_str!("../data/format-1.txt"),
        "found:\n{found}"
    );
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn by_the_real_clock_every_key_expires_once_it_holds_nothing() {
    let redis = Redis::start();
    let settings = RedisSettings {
        url: Some(Secret(redis.url())),
        ..RedisSettings::default()
    };
    let settings = EngineSettings {
        redis: settings,
        store_timeout: PATIENCE,
        ..EngineSettings::default()
    };
    let limiter = limiter(&RULES, settings, Clock::default()).await;
    for entries in [0, 3, 4, 5].map(|index| DESCRIPTORS[index]) {
        redis.run("FLUSHALL");
        let before = Clock::default().now();
        let verdict = limiter
            .decide(&Request::new("test", [descriptor(entries)]), None)
            .await
            .unwrap();
        let (lasts, after) = (
            crate::rig::standing(&verdict, 0).reset_after,
            Clock::default().now(),
        );
        let expires: u64 = redis
            .try_query(redis::cmd("PEXPIRETIME").arg(&redis.keys()[0]))
            .unwrap();
        assert!(
            (before + lasts..=after + lasts + SECOND + 1).contains(&(expires * 1_000)),
            "{entries}"
        );
    }
}
