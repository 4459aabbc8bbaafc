//! The script and the Rust arithmetic give the same readings, to the last number, on seeded random
//! traffic.

use fastrand::Rng;
use futures_util::future::join_all;
use jiff::tz::TimeZone;
use penstock::algorithm::{
    Action, Algorithm, Calendar, Limit, MAX_COUNT, MAX_LOG_COUNT, Period, Stamp, Terms,
};
use penstock::model::Role;
use penstock::model::clock::Clock;
use penstock::store::{Charge, CounterKey};

use crate::rig::{START, decide, store};
use crate::support::Redis;

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

/// Small counts, so that limits are reached, and huge ones, so that products outgrow a double.
fn limit(rng: &mut Rng, algorithm: Algorithm, period: Period) -> Limit {
    let most = if algorithm == Algorithm::SlidingWindowLog {
        MAX_LOG_COUNT
    } else {
        MAX_COUNT
    };
    let mut count = || {
        let top = pick(rng, &[3, 12, 12, 1_000, most]);
        rng.u64(..=top)
    };
    let limit = Limit::new(algorithm, count(), period).with_burst(count());
    let calendar = Calendar::new(period, TimeZone::get("America/Santiago").unwrap());
    Limit {
        calendar: calendar.filter(|_| algorithm == Algorithm::FixedWindow),
        ..limit
    }
}

fn request(rng: &mut Rng, counters: &[(CounterKey, Limit)], most_charges: usize) -> Vec<Charge> {
    let (mut descriptor, mut role) = (0, Role::Enforced);
    let charge = |_| {
        if rng.bool() {
            (descriptor, role) = (
                descriptor + 1,
                pick(
                    rng,
                    &[Role::Enforced, Role::Enforced, Role::Quota, Role::Shadow],
                ),
            );
        }
        let (key, limit) = pick(rng, counters);
        let costs = [
            0,
            1,
            1,
            1,
            2,
            rng.u64(..=limit.capacity),
            limit.capacity / 3,
            u64::MAX,
        ];
        let (cost, refund) = (pick(rng, &costs), rng.u8(..10) == 0);
        let terms = Terms {
            action: if refund {
                Action::Refund
            } else {
                Action::Spend
            },
            asked: rng.bool(),
            always: rng.u8(..4) == 0,
            max_delay: rng.bool().then(|| rng.u64(..=limit.period.micros())),
            ..Terms::spend(limit, cost)
        };
        Charge {
            group: descriptor,
            role,
            ..Charge::new(key, terms)
        }
    };
    let mut charges: Vec<Charge> = (0..most_charges).map(charge).collect();
    charges.truncate(rng.usize(1..=most_charges));
    Charge::line_up(&mut charges);
    charges
}

/// Returns how many charges fit, and how many did not.
async fn compare(
    seeds: std::ops::Range<u64>,
    most_requests: usize,
    most_charges: usize,
    steps_back: bool,
) -> [usize; 2] {
    let (redis, clock, mut verdicts) = (Redis::start(), Clock::manual(START), [0; 2]);
    let (rust, lua) = (store(None, &clock), store(Some(&redis), &clock));
    for seed in seeds {
        let rng = &mut Rng::with_seed(seed);
        let period: Period = pick(rng, &["1ms", "1s", "7s", "1h", "1d", "1mo", "1y"])
            .parse()
            .unwrap();
        let counter = |algorithm| {
            (
                CounterKey(rng.u128(..).to_le_bytes()),
                limit(rng, algorithm, period),
            )
        };
        let (mut counters, mut afterwards) = (Algorithm::ALL.map(counter), Vec::<Charge>::new());
        clock.set(START);
        for round in 0..60 {
            let span = period.micros();
            let steps = [
                0,
                1,
                rng.u64(..span / 100),
                rng.u64(..span / 100),
                rng.u64(..span / 4),
                rng.u64(..span),
                span,
            ];
            let step = pick(rng, &steps);
            clock.set(if steps_back && rng.u8(..4) == 0 {
                clock.now() - step / 2
            } else {
                clock.now() + step
            });
            let mut batch: Vec<Vec<Charge>> = (0..rng.usize(1..=most_requests))
                .map(|_| request(rng, &counters, most_charges))
                .collect();
            batch.extend(afterwards.drain(..).map(|charge| vec![charge]));

            let expected = join_all(batch.iter().map(|charges| decide(&rust, charges))).await;
            let mut found = Vec::new();
            // With the clock behind, a counter that is emptied starts afresh at the end of a script
            // call, not inside it.
            for together in batch.chunks(if steps_back { 1 } else { batch.len() }) {
                found.extend(join_all(together.iter().map(|charges| decide(&lua, charges))).await);
            }
            let readings = expected
                .into_iter()
                .flatten()
                .zip(found.into_iter().flatten());
            for (charge, (expected, found)) in batch.iter().flatten().zip(readings) {
                assert_eq!(found, expected, "seed {seed}, round {round}: {charge:?}");
                verdicts[usize::from(expected.fits)] += 1;
                if charge.terms.needs_room() && expected.spent && rng.u8(..4) == 0 {
                    let snapshot = expected.snapshot.unwrap();
                    let is_bucket = charge.terms.limit.algorithm.is_bucket();
                    let stamp = if is_bucket {
                        Stamp::NOW
                    } else {
                        Stamp(snapshot.0[2])
                    };
                    let action = pick(rng, &[Action::GiveBack(snapshot), Action::Record(stamp)]);
                    let terms = Terms {
                        action,
                        ..charge.terms.clone()
                    };
                    afterwards.push(Charge {
                        terms,
                        ..charge.clone()
                    });
                }
            }
            if afterwards.is_empty() && rng.u8(..4) == 0 {
                let (_, changed) = &mut counters[rng.usize(..6)];
                *changed = limit(rng, changed.algorithm, period);
            }
        }
    }
    verdicts
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn on_mixed_batches() {
    let verdicts = compare(0..100, 12, 4, false).await;
    assert!(verdicts.iter().all(|count| *count > 20_000), "{verdicts:?}");
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn when_the_clock_steps_back() {
    let verdicts = compare(100..160, 4, 1, true).await;
    assert!(verdicts.iter().all(|count| *count > 2_000), "{verdicts:?}");
}
