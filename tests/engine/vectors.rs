//! `tests/data/vectors.jsonl` holds the answers of a separate model of the six algorithms, in exact fractions.

use penstock::algorithm::{Action, Algorithm, Limit, Period, Terms};

use penstock::model::clock::Clock;
use penstock::store::{Charge, CounterKey};
use serde::Deserialize;

use crate::rig::{decide, store};
use crate::support::Redis;

#[derive(Deserialize)]
struct Case {
    name: String,
    algorithm: Algorithm,
    limit: u64,
    period_us: u64,
    burst: u64,
    charge: String,
    cost: Option<String>,
    steps: Vec<Step>,
}

#[derive(Deserialize)]
struct Step {
    at_us: u64,
    cost: u64,
    #[serde(default)]
    own: bool,
    #[serde(default)]
    refund: bool,
    limit: Option<u64>,
    #[serde(flatten)]
    answer: Answer,
}

#[derive(Debug, PartialEq, Deserialize)]
struct Answer {
    allowed: bool,
    remaining: u64,
    reset_us: u64,
    retry_after_us: Option<u64>,
    #[serde(default)]
    delay_us: u64,
}

on_both_stores![every_case_is_exact];

async fn every_case_is_exact(redis: Option<&Redis>) {
    let clock = Clock::manual(0);
    let store = store(redis, &clock);
    let cases: Vec<Case> = include_str!("../data/vectors.jsonl")
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert_eq!(cases.len(), 115);
    for (case, number) in cases.into_iter().zip(0u128..) {
        let asked = case.cost.as_deref() == Some("asked");
        let period = Period::from_micros(case.period_us).unwrap();
        let mut limit = Limit::new(case.algorithm, case.limit, period).with_burst(case.burst);
        for (index, step) in case.steps.into_iter().enumerate() {
            limit = step
                .limit
                .map_or(limit, |count| Limit::new(case.algorithm, count, period));
            let terms = Terms {
                action: if step.refund {
                    Action::Refund
                } else {
                    Action::Spend
                },
                always: case.charge == "always" || (step.own && !asked),
                asked,
                ..Terms::spend(limit.clone(), step.cost)
            };
            clock.set(step.at_us);
            let charge = Charge::new(CounterKey(number.to_le_bytes()), terms.clone());
            let reading = decide(&store, &[charge]).await[0];
            let (snapshot, now) = (reading.snapshot.unwrap(), reading.now);
            let answer = Answer {
                allowed: reading.fits,
                remaining: snapshot.remaining(&limit, now),
                reset_us: snapshot.reset_after(&limit, now),
                retry_after_us: (!reading.fits).then(|| terms.retry_after(snapshot, now)),
                delay_us: if reading.spent {
                    terms.delay(snapshot)
                } else {
                    0
                },
            };
            assert_eq!(
                answer, step.answer,
                "{}, {}, step {index}",
                case.algorithm, case.name
            );
        }
    }
}
