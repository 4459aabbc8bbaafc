//! Format 1 in Redis, byte for byte. Every later release must read it, so a failure here calls for
//! a migration.

use penstock::limiter::{EngineSettings, Request};
use penstock::model::clock::{Clock, SECOND};

use crate::rig::{Rig, START, costing, descriptor, limiter, refund, store_settings};
use crate::support::Redis;

/// What the first release stored after two requests, and then a refused cost of 12 for the first
/// and the fifth descriptor. Those two hold a second number for what was reported.
const RELEASED: &str = include_str!("../data/format-1.txt");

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

/// Writes what [`dump`] printed.
fn restore(redis: &Redis, dump: &str) {
    redis.run("FLUSHALL");
    for line in dump.lines() {
        let (key, values) = line.split_once(" = ").unwrap();
        let (head, hash) = key.split_at(key.len() - 32);
        let key = [
            head.as_bytes(),
            &u128::from_str_radix(hash, 16).unwrap().to_be_bytes(),
        ]
        .concat();
        let pack = |value: &str| -> Vec<u8> {
            value
                .split(' ')
                .flat_map(|number| number.parse::<f64>().unwrap().to_le_bytes())
                .collect()
        };
        let values: Vec<_> = values.split(", ").map(pack).collect();
        let verb = if values.len() > 1 { "RPUSH" } else { "SET" };
        redis
            .try_query::<()>(redis::cmd(verb).arg(key).arg(values))
            .unwrap();
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn keys_and_values_are_written_in_the_released_format() {
    let redis = Redis::start();
    let rig = Rig::new(Some(&redis), &RULES).await;
    assert_eq!(rig.passing(2, &DESCRIPTORS).await, 2);
    rig.clock.set(START + SECOND);
    for entries in [DESCRIPTORS[0], DESCRIPTORS[4]] {
        assert!(!rig.passes(costing(entries, 12)).await);
    }
    let found = dump(&redis);
    assert!(
        found == include_str!("../data/format-1-written.txt"),
        "found:\n{found}"
    );
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn released_counters_are_read_by_their_limits_kind_of_cost() {
    let redis = Redis::start();
    // The leaky bucket has drained by now.
    let kinds = [
        ("", [14, 2, 0, 2, 14, 2]),
        ("cost: reported, ", [14, 2, 0, 2, 14, 2]),
        ("cost: asked, ", [2, 2, 0, 2, 2, 2]),
    ];
    for (setting, expected) in kinds {
        restore(&redis, RELEASED);
        let rules = RULES
            .map(|rule| rule.replace("requests_per_unit", &format!("{setting}requests_per_unit")));
        let rig = Rig::new(Some(&redis), &rules.each_ref().map(String::as_str)).await;
        rig.clock.set(START + SECOND);
        for (entries, used) in DESCRIPTORS.into_iter().zip(expected) {
            assert_eq!(rig.used(entries).await, used, "{setting}{entries}");
            rig.send([refund(entries, 1)]).await;
            let passed = rig.passing(1, &[entries]).await as u64;
            assert_eq!(
                rig.used(entries).await,
                used.saturating_sub(1) + passed,
                "{setting}{entries}"
            );
        }
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn by_the_real_clock_every_key_expires_once_it_holds_nothing() {
    let redis = Redis::start();
    let store = store_settings(Some(redis.url()));
    let limiter = limiter(&RULES, &store, EngineSettings::default(), Clock::default()).await;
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

/// A reservation, a place, their claims, a ban and a shadow limit, and then the receipt.
const WITH_CLAIMS: &str = include_str!("../data/format-1-claims.txt");
const RULE_WITH_CLAIMS: &str = "{key: team, rate_limits: [\
    {unit: month, requests_per_unit: 10, cost: reserved, ban: {after: 2, for: [1m, 1h]}}, {concurrent: 5}, \
    {unit: month, requests_per_unit: 9, shadow_mode: true}]}";

#[tokio::test]
#[ignore = "needs Redis"]
async fn claims_places_and_bans_are_written_as_pinned() {
    let redis = Redis::start();
    let rig = Rig::new(Some(&redis), &[RULE_WITH_CLAIMS]).await;
    let asking = |cost| Request {
        cost,
        ..Request::new("test", [descriptor("team")])
    };
    let verdict = rig.limiter.decide(&asking(8), None).await.unwrap();
    for _ in 0..2 {
        rig.limiter.decide(&asking(8), None).await.unwrap();
    }
    let found = dump(&redis);
    // A claim's key has eight random bytes.
    let without_chance = |dump: &str| {
        let mut lines: Vec<_> = dump
            .lines()
            .map(|line| format!("{}{}", &line[..18], &line[34..]))
            .collect();
        lines.sort();
        lines
    };
    let (pinned, _) = WITH_CLAIMS.split_once("receipt ").unwrap();
    assert!(
        without_chance(&found) == without_chance(pinned),
        "found:\n{found}receipt {}",
        verdict.receipts[0].1.to_text()
    );
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn pinned_claims_places_bans_and_receipts_are_read() {
    let redis = Redis::start();
    let (pinned, receipt) = WITH_CLAIMS.split_once("receipt ").unwrap();
    restore(&redis, pinned);
    let rig = Rig::new(Some(&redis), &[RULE_WITH_CLAIMS]).await;
    let look = async || {
        let states = rig.inspect("team").await.unwrap();
        let used: Vec<_> = states.iter().map(|state| state.used).collect();
        (used, states[0].retry_after)
    };
    assert_eq!(look().await, (vec![8, 1, 8], 60 * SECOND));
    rig.send([costing(&format!("penstock.receipt={receipt}"), 3)])
        .await;
    assert_eq!(look().await, (vec![3, 0, 8], 60 * SECOND));
}
