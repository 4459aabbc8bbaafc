//! The script and the Rust arithmetic give the same readings, to the last number, on seeded random
//! traffic.

use std::num::NonZeroU64;

use fastrand::Rng;
use futures_util::future::join_all;
use jiff::tz::TimeZone;
use penstock::algorithm::{
    Action, Algorithm, BanTimes, Calendar, Limit, MAX_COUNT, MAX_LOG_COUNT, Period, Stamp, Terms,
};
use penstock::model::Role;
use penstock::model::clock::Clock;
use penstock::store::{Charge, ClaimId, CounterKey, Reading};

use crate::rig::{START, decide, store};
use crate::support::Redis;

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

/// Small counts, so that limits are reached, and huge ones, so that products outgrow a double.
fn limit(rng: &mut Rng, algorithm: Algorithm, period: Period) -> Limit {
    let most = match algorithm {
        Algorithm::SlidingWindowLog => MAX_LOG_COUNT,
        Algorithm::Concurrent => 20,
        _ => MAX_COUNT,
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

fn ban_on(limit: &Limit) -> Limit {
    let times = |periods: u64| Period::from_micros(periods * limit.period.micros()).unwrap();
    Limit::ban(
        2,
        limit.period,
        BanTimes {
            lengths: vec![times(1), times(2)],
            forget_after: times(1),
        },
    )
}

/// What a replica may send some time after this charge, which left this snapshot.
fn follow_up(rng: &mut Rng, charge: &Charge, reading: &Reading) -> Charge {
    let snapshot = reading.snapshot.unwrap();
    let stamp = Stamp::of(&charge.terms.limit, reading.now);
    let mut next = charge.clone();
    let estimate = charge.terms.cost;
    next.terms.action = if charge.terms.limit.algorithm == Algorithm::Ban {
        next.key = pick(
            rng,
            &[charge.key, charge.key.claim(ClaimId(NonZeroU64::MIN))],
        );
        Action::Merge(snapshot)
    } else if charge.claim.is_none() {
        pick(rng, &[Action::GiveBack(snapshot), Action::Record(stamp)])
    } else if rng.u8(..3) == 0 {
        Action::Record(stamp)
    } else {
        next.terms.cost =
            pick(rng, &[0, estimate / 2, estimate, estimate + 2]).min(Terms::MAX_COST);
        Action::Settle {
            estimate,
            stamp: pick(rng, &[stamp, Stamp::NOW]),
            leaves_a_mark: rng.bool(),
            is_current: true,
        }
    };
    next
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
        // Each place takes memory, so only a few are asked for at once.
        let cost = if limit.algorithm == Algorithm::Concurrent {
            cost.min(3)
        } else {
            cost
        };
        let claim =
            (!refund && rng.u8(..3) == 0).then(|| ClaimId(rng.u64(1..).try_into().unwrap()));
        let ban = ban_on(&limit);
        let terms = Terms {
            claim_lasts: claim.map_or(0, |_| rng.u64(1..=3 * limit.period.micros())),
            action: if refund {
                Action::Refund
            } else {
                Action::Spend
            },
            asked: rng.bool(),
            always: claim.is_none() && rng.u8(..4) == 0,
            max_delay: rng.bool().then(|| rng.u64(..=limit.period.micros())),
            ..Terms::spend(limit, cost)
        };
        let charge = Charge {
            group: descriptor,
            role,
            claim,
            ..Charge::new(key, terms)
        };
        let ban = (rng.u8(..4) == 0).then(|| Charge {
            key: key.ban(),
            terms: Terms::new(
                ban,
                pick(rng, &[Action::Strike, Action::Strike, Action::Spend]),
                0,
            ),
            claim: None,
            ..charge.clone()
        });
        [charge].into_iter().chain(ban)
    };
    let mut charges: Vec<Charge> = (0..most_charges).flat_map(charge).collect();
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
        let algorithms = Algorithm::ALL.into_iter().chain([Algorithm::Concurrent]);
        let mut counters: Vec<_> = algorithms.map(counter).collect();
        let mut afterwards = Vec::<Charge>::new();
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
                let has_a_sequel =
                    charge.claim.is_some() || (charge.terms.needs_room() && expected.spent);
                if has_a_sequel && rng.u8(..4) == 0 {
                    afterwards.push(follow_up(rng, charge, &expected));
                }
            }
            if afterwards.is_empty() && rng.u8(..4) == 0 {
                let (_, changed) = &mut counters[rng.usize(..7)];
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
