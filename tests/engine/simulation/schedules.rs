//! Thousands of seeded schedules of trouble and traffic, each held to the promises of the manual.

use std::cell::RefCell;
use std::sync::Arc;

use fastrand::Rng;
use futures_util::future::join_all;
use penstock::algorithm::{Action, Algorithm, Limit, Terms};
use penstock::model::FailureMode;
use penstock::store::{Charge, CounterKey, DecidedBy, Reading, Readings, Store};

use super::world::{Exchange, PATIENCE, Replica, SHARDS, Spell, Trouble, World};

const TRAFFIC_ENDS: u64 = 400;
const REQUESTS: usize = 60;
/// A counter with refunds starts with this much in use, so that none of them stops at zero.
const BASE: u64 = 500;

/// What happens to a counter besides being spent.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Plain,
    Refunded,
    Reset,
    /// Its bucket drains while the schedule runs. The others' periods are too long for that.
    Refilled,
}

struct Counter {
    kind: Kind,
    /// It asks for nothing.
    check: Charge,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    /// Every replica believes that it is the only one.
    NoShares,
    /// Calls that may have run are sent again.
    Resends,
}

/// One request, and how its replica answered.
struct Answered {
    replica: usize,
    sent: u64,
    charges: Vec<Charge>,
    readings: Readings,
    /// How many exchanges the replicas had heard of by then, and the time.
    heard: usize,
    at: u64,
}

struct Run {
    world: Arc<World>,
    fleet: Vec<Replica>,
    counters: Vec<Counter>,
    answers: Vec<Answered>,
    /// When the counter of that kind was reset, if it was, and through which replica.
    reset: Option<(u64, usize)>,
}

pub fn spell(rng: &mut Rng, replicas: usize) -> Spell {
    let troubles = [
        Trouble::Stall,
        Trouble::Stall,
        Trouble::Slow(rng.u64(10..40)),
        Trouble::Away,
        Trouble::Errors,
        Trouble::Moving,
        Trouble::Breaks {
            after_running: rng.bool(),
        },
    ];
    let starts = rng.u64(..TRAFFIC_ENDS + 50);
    Spell {
        trouble: rng.choice(troubles).unwrap(),
        during: starts..starts + rng.choice([5, 30, 100, 300]).unwrap(),
        replica: (rng.u8(..3) == 0).then(|| rng.usize(..replicas)),
        shard: (rng.u8(..3) == 0).then(|| rng.usize(..SHARDS)),
    }
}

fn counter(rng: &mut Rng, number: u8, kind: Kind) -> Counter {
    let mut algorithms = vec![
        Algorithm::Gcra,
        Algorithm::FixedWindow,
        Algorithm::SlidingWindowCounter,
    ];
    // In a log, a refund may take the very entry that a give-back is for.
    algorithms.extend((kind != Kind::Refunded).then_some(Algorithm::SlidingWindowLog));
    let algorithm = rng.choice(algorithms).unwrap();
    let room = rng.u64(3..40);
    let limit = match kind {
        Kind::Plain | Kind::Reset => Limit::new(algorithm, room, "1y".parse().unwrap()),
        Kind::Refunded => Limit::new(algorithm, BASE + room, "1y".parse().unwrap()),
        Kind::Refilled => Limit::new(Algorithm::Gcra, room, "1s".parse().unwrap()).with_burst(5),
    };
    let mut check = Charge::new(CounterKey([number; 16]), Terms::spend(limit, 0));
    if rng.u8(..6) == 0 {
        check.on_store_failure = rng.choice([FailureMode::Allow, FailureMode::Deny]).unwrap();
    }
    Counter { kind, check }
}

/// Its charges carry its `number` as their descriptors', so that they can be found again.
fn request(rng: &mut Rng, number: usize, counters: &[Counter]) -> Vec<Charge> {
    let count = rng.choice([1, 1, 2]).unwrap();
    let chosen = rng.choose_multiple(counters, count);
    let charge = |(index, counter): (usize, &Counter)| {
        let is_refund = counter.kind == Kind::Refunded && rng.u8(..4) == 0;
        let action = if is_refund {
            Action::Refund
        } else {
            Action::Spend
        };
        let mut terms = Terms::new(
            counter.check.terms.limit.clone(),
            action,
            rng.choice([0, 1, 1, 1, 1, 3]).unwrap(),
        );
        terms.always = rng.u8(..10) == 0;
        Charge {
            terms,
            group: 2 * (number + 1) + index,
            ..counter.check.clone()
        }
    };
    chosen.into_iter().enumerate().map(charge).collect()
}

async fn play(seed: u64, fault: Fault) -> Run {
    let rng = &mut Rng::with_seed(seed);
    let replicas = rng.usize(1..=4);
    let mut world = World::new((0..rng.usize(1..5)).map(|_| spell(rng, replicas)).collect());
    world.denies_broken_calls_ran = fault == Fault::Resends;
    let world = Arc::new(world);
    let believed = if fault == Fault::NoShares {
        1
    } else {
        replicas.try_into().unwrap()
    };
    let fleet: Vec<_> = (0..replicas)
        .map(|number| world.replica(number, believed))
        .collect();
    let kinds = [Kind::Plain, Kind::Refunded, Kind::Reset, Kind::Refilled];
    let counters: Vec<_> = (0..)
        .zip(kinds)
        .map(|(number, kind)| counter(rng, number, kind))
        .collect();
    let mut base = counters[1].check.clone();
    base.terms.cost = BASE;
    world.run(&[base]);

    let answers = RefCell::new(Vec::new());
    let call = async |(sent, replica, charges): (u64, usize, Vec<Charge>)| {
        world.wait_until(sent).await;
        let readings = fleet[replica].decide(charges.clone()).await;
        let heard = world.exchanges.lock().len();
        answers.borrow_mut().push(Answered {
            replica,
            sent,
            charges,
            readings,
            heard,
            at: world.millisecond(),
        });
    };
    let requests = (0..REQUESTS).map(|number| {
        (
            rng.u64(..TRAFFIC_ENDS),
            rng.usize(..replicas),
            request(rng, number, &counters),
        )
    });
    let traffic = join_all(requests.map(call));
    let (reset_at, through) = (rng.u64(..TRAFFIC_ENDS), rng.usize(..replicas));
    let reset = async {
        world.wait_until(reset_at).await;
        let done = fleet[through]
            .fallback
            .reset(&[counters[2].check.key])
            .await;
        done.ok().map(|()| (reset_at, through))
    };
    let (_, reset) = tokio::join!(traffic, reset);
    join_all(fleet.iter().map(|replica| replica.settler.settle_all())).await;
    Run {
        world,
        fleet,
        counters,
        answers: answers.into_inner(),
        reset,
    }
}

/// The change that terms make to a counter, given whether they are spent.
fn effect(terms: &Terms, spent: bool) -> i64 {
    let cost = if terms.takes_effect(spent) {
        terms.cost.cast_signed()
    } else {
        0
    };
    match terms.action {
        Action::Spend | Action::Record(_) => cost,
        Action::Refund | Action::GiveBack(_) => -cost,
        _ => unreachable!(),
    }
}

macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(format!($($message)+));
        }
    };
}

impl Run {
    /// Each charge on the counter, with its request and the reading that its caller got.
    fn charges_on(&self, key: CounterKey) -> impl Iterator<Item = (&Answered, &Charge, &Reading)> {
        let all = self.answers.iter().flat_map(|answer| {
            let charges = answer.charges.iter().zip(&answer.readings);
            charges.map(move |(charge, reading)| (answer, charge, reading))
        });
        all.filter(move |(_, charge, _)| charge.key == key)
    }

    /// Every call is answered in time, and sent unless it is part of a flood. A reply that comes in
    /// time is what the caller gets.
    fn redis_has_the_last_word(
        &self,
        exchanges: &[Exchange],
        counter: &Counter,
    ) -> Result<(), String> {
        let patience = u64::try_from(PATIENCE.as_millis()).unwrap();
        for (answer, charge, reading) in self.charges_on(counter.check.key) {
            ensure!(answer.at <= answer.sent + patience, "late: {charge:?}");
            let Some(exchange) = exchanges
                .iter()
                .find(|exchange| exchange.charge.group == charge.group)
            else {
                ensure!(
                    reading.decided_by == DecidedBy::RecentRefusals,
                    "not sent: {charge:?}"
                );
                continue;
            };
            if exchange.told.decided_by == DecidedBy::Store && exchange.at < answer.sent + patience
            {
                let mut told = exchange.told;
                if told.spent && !reading.spent {
                    told.spent = false;
                    told.take_back(&charge.terms, &charge.terms);
                }
                ensure!(*reading == told, "overruled: {exchange:?} by {reading:?}");
            }
        }
        Ok(())
    }

    /// Since it last saw a counter, a replica admits no more than its share of what was left and of
    /// the refill, rounded up to a whole request. So all together stay within the fleet's bound.
    fn each_takes_only_its_share(
        &self,
        exchanges: &[Exchange],
        counter: &Counter,
    ) -> Result<(), String> {
        let Charge { key, terms, .. } = &counter.check;
        let replicas = self.fleet.len() as u64;
        let is_local =
            |reading: &Reading| reading.decided_by == DecidedBy::FailureMode(FailureMode::Local);
        let admitted_here = |(_, charge, reading): &(&Answered, &Charge, &Reading)| {
            is_local(reading) && reading.spent && charge.terms.needs_room() && charge.terms.cost > 0
        };
        let admitted: Vec<_> = self.charges_on(*key).filter(admitted_here).collect();
        for (index, (answer, charge, _)) in admitted.iter().enumerate() {
            let is_ours = |exchange: &Exchange| {
                exchange.replica == answer.replica && exchange.charge.key == *key
            };
            let heard = &exchanges[..answer.heard];
            let last_seen = heard
                .iter()
                .rposition(|exchange| is_ours(exchange) && exchange.told.snapshot.is_some());
            let (mut left, mut seen_at) = (terms.limit.capacity.cast_signed(), 0);
            if let Some(seen) = last_seen.map(|position| &heard[position]) {
                left -= seen.told.held(terms).cast_signed();
                seen_at = (seen.told.now - crate::rig::START) / 1_000;
            }
            if counter.kind == Kind::Refilled {
                // What was seen in use had been rounded up.
                left += 1
                    + ((answer.at - seen_at) * terms.limit.count)
                        .div_ceil(1_000)
                        .cast_signed();
            }
            let was_reset_here = self.reset.is_some_and(|(at, through)| {
                through == answer.replica && (seen_at.saturating_sub(1)..=answer.at).contains(&at)
            });
            if counter.kind == Kind::Reset && was_reset_here {
                continue;
            }
            // The replica alone knows of the refunds that it took, and of the charges that it owes
            // back.
            let ours = self
                .charges_on(*key)
                .filter(|(other, ..)| other.replica == answer.replica);
            let refunds =
                ours.filter(|(_, charge, reading)| !charge.terms.needs_room() && is_local(reading));
            left += refunds
                .map(|(_, charge, _)| (replicas * charge.terms.cost).cast_signed())
                .sum::<i64>();
            let give_backs = exchanges[last_seen.unwrap_or(0)..]
                .iter()
                .filter(|exchange| {
                    is_ours(exchange) && matches!(exchange.charge.terms.action, Action::GiveBack(_))
                });
            left += give_backs
                .map(|exchange| exchange.charge.terms.cost.cast_signed())
                .sum::<i64>();

            let earlier = admitted[..index].iter().filter(|(other, ..)| {
                other.replica == answer.replica
                    && last_seen.is_none_or(|position| other.heard > position)
            });
            let taken: u64 = earlier.map(|(_, charge, _)| charge.terms.cost).sum();
            let is_within_share = (taken * replicas + charge.terms.cost).cast_signed() <= left;
            ensure!(
                is_within_share,
                "past its share: {taken} of {left} for {replicas}, then {charge:?}"
            );
        }
        Ok(())
    }

    /// Afterwards a counter holds what its callers were told, give or take exactly what went wrong
    /// with the calls whose connections broke. So nothing else is lost, or charged twice.
    fn usage_is_what_was_admitted(
        &self,
        exchanges: &[Exchange],
        counter: &Counter,
    ) -> Result<(), String> {
        let Charge { key, terms, .. } = &counter.check;
        let exchanges: Vec<_> = exchanges
            .iter()
            .filter(|exchange| exchange.charge.key == *key)
            .collect();
        let mut expected = if counter.kind == Kind::Refunded {
            BASE.cast_signed()
        } else {
            0
        };
        let mut since_reset = 0;
        for (answer, charge, reading) in self.charges_on(*key) {
            expected += effect(&charge.terms, reading.spent);
            if self.reset.is_some_and(|(at, _)| answer.sent > at) {
                since_reset += effect(&charge.terms, reading.spent);
            }
        }
        for lost in exchanges
            .iter()
            .filter(|exchange| exchange.told.decided_by == DecidedBy::Unknown)
        {
            let request = self
                .charges_on(*key)
                .find(|(_, charge, _)| charge.group == lost.charge.group);
            let meant = effect(
                &lost.charge.terms,
                request.is_none_or(|(.., reading)| reading.spent),
            );
            let done = lost
                .ran
                .map_or(0, |ran| effect(&lost.charge.terms, ran.spent));
            expected += done - meant;
            since_reset += (done - meant).min(0);
        }

        let held = self.world.run(std::slice::from_ref(&counter.check))[0]
            .held(terms)
            .cast_signed();
        // Debt stops at a ceiling, and a bucket that drains holds less by now.
        let most_held = exchanges
            .iter()
            .filter_map(|exchange| Some(exchange.ran?.held(terms)))
            .max();
        let has_ceiling = terms.limit.algorithm != Algorithm::FixedWindow;
        let may_hold_less = counter.kind == Kind::Refilled
            || (has_ceiling && most_held >= Some(2 * terms.limit.count));
        let least = if may_hold_less {
            0
        } else if counter.kind == Kind::Reset && self.reset.is_some() {
            // A give-back may come after the reset that took its charge away already.
            since_reset
                + exchanges
                    .iter()
                    .map(|exchange| effect(&exchange.charge.terms, true).min(0))
                    .sum::<i64>()
        } else {
            expected
        };
        ensure!(
            (least..=expected).contains(&held),
            "wrong usage: {held} is not {least} to {expected} under {}",
            terms.limit
        );
        Ok(())
    }

    /// A request is spent on all of its counters or on none, whoever decided each of them.
    fn requests_are_whole(&self) -> Result<(), String> {
        for Answered { readings, .. } in &self.answers {
            let all_fit = readings.iter().all(|reading| reading.fits);
            let is_whole = readings.iter().all(|reading| reading.spent == all_fit);
            ensure!(is_whole, "spent in part: {readings:?}");
        }
        Ok(())
    }

    fn losses_are_counted(&self, exchanges: &[Exchange]) -> Result<(), String> {
        let lost = exchanges
            .iter()
            .filter(|exchange| exchange.told.decided_by == DecidedBy::Unknown);
        let lost: u64 = lost.map(|exchange| exchange.charge.terms.cost).sum();
        let counted: u64 = self
            .fleet
            .iter()
            .flat_map(|replica| replica.knowledge.usage_lost())
            .sum();
        ensure!(counted == lost, "uncounted losses: {counted} of {lost}");
        Ok(())
    }
}

/// Returns what the replicas sent, or the first promise that was broken.
fn check(seed: u64, fault: Fault) -> Result<Vec<Exchange>, String> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build();
    runtime.unwrap().block_on(async {
        let run = play(seed, fault).await;
        let exchanges = run.world.exchanges.lock().clone();
        for counter in &run.counters {
            run.redis_has_the_last_word(&exchanges, counter)?;
            run.each_takes_only_its_share(&exchanges, counter)?;
            run.usage_is_what_was_admitted(&exchanges, counter)?;
        }
        run.requests_are_whole()?;
        run.losses_are_counted(&exchanges)?;
        Ok(exchanges)
    })
}

#[test]
fn every_promise_holds() {
    let (mut recorded, mut given_back, mut lost) = (0, 0, 0);
    for seed in 0..3_000 {
        for exchange in
            check(seed, Fault::None).unwrap_or_else(|broken| panic!("seed {seed}: {broken}"))
        {
            recorded += usize::from(matches!(exchange.charge.terms.action, Action::Record(_)));
            given_back += usize::from(matches!(exchange.charge.terms.action, Action::GiveBack(_)));
            lost += usize::from(exchange.told.decided_by == DecidedBy::Unknown);
        }
    }
    assert!(
        recorded > 3_000 && given_back > 3_000 && lost > 3_000,
        "{recorded} {given_back} {lost}"
    );
}

#[test]
fn planted_faults_are_caught() {
    for (fault, finding) in [
        (Fault::NoShares, "past its share"),
        (Fault::Resends, "wrong usage"),
    ] {
        let broken = (0..100).find_map(|seed| check(seed, fault).err());
        assert!(
            broken
                .as_ref()
                .is_some_and(|broken| broken.starts_with(finding)),
            "{fault:?}: {broken:?}"
        );
    }
}
