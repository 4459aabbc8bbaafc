//! Seeded schedules of trouble, in which claims are made through one replica and settled through any.

use std::cell::Cell;
use std::sync::Arc;

use fastrand::Rng;
use futures_util::future::join_all;
use penstock::algorithm::{Action, Algorithm, Limit, Stamp, Terms};
use penstock::model::Role;
use penstock::store::{Charge, ClaimId, CounterKey, DecidedBy, Reading};

use super::schedules::spell;
use super::world::World;
use crate::rig::MINUTE;

fn claim(counter: &Charge, estimate: u64, rng: &mut Rng) -> Charge {
    let mut charge = counter.clone();
    charge.claim = Some(ClaimId(rng.u64(1..).try_into().unwrap()));
    charge.terms.cost = estimate;
    charge.terms.claim_lasts = 10 * MINUTE;
    charge
}

/// What a receipt for this claim asks of the store.
fn settling(claim: &Charge, reading: &Reading, cost: u64) -> Vec<Charge> {
    let leaves_a_mark = reading.decided_by != DecidedBy::Store;
    let with = |action, cost| Charge {
        terms: Terms {
            action,
            cost,
            ..claim.terms.clone()
        },
        role: Role::Shadow,
        ..claim.clone()
    };
    let estimate = claim.terms.cost;
    let record = with(
        Action::Record(Stamp::of(&claim.terms.limit, reading.now)),
        estimate,
    );
    let settle = Action::Settle {
        estimate,
        stamp: Stamp::NOW,
        leaves_a_mark,
        is_current: true,
    };
    leaves_a_mark
        .then_some(record)
        .into_iter()
        .chain([with(settle, cost)])
        .collect()
}

/// Returns how many requests were admitted without the store.
async fn play(seed: u64) -> usize {
    let rng = &mut Rng::with_seed(seed);
    let replicas = rng.u16(1..=3);
    let spells = (0..rng.usize(1..5)).map(|_| spell(rng, replicas.into()));
    let world = Arc::new(World::new(spells.collect()));
    let fleet: Vec<_> = (0..replicas)
        .map(|number| world.replica(number.into(), replicas))
        .collect();
    let algorithm = rng
        .choice([
            Algorithm::FixedWindow,
            Algorithm::SlidingWindowCounter,
            Algorithm::SlidingWindowLog,
        ])
        .unwrap();
    let limits = [(algorithm, 1_500), (Algorithm::Concurrent, 8)];
    // The two lie in different shards.
    let [budget, places] = [0, 1].map(|number: u8| {
        let (algorithm, count) = limits[usize::from(number)];
        let limit = Limit::new(algorithm, count, "1y".parse().unwrap());
        Charge {
            group: number.into(),
            ..Charge::new(CounterKey([number; 16]), Terms::spend(limit, 0))
        }
    });

    let [owed, in_flight, unconfirmed] = [0; 3].map(Cell::new);
    let request = async |mut rng: Rng| {
        let sent = rng.u64(..400);
        world.wait_until(sent).await;
        let claims = [
            claim(&budget, rng.u64(..60), &mut rng),
            claim(&places, 1, &mut rng),
        ];
        let readings = rng.choice(&fleet).unwrap().decide(claims.to_vec()).await;
        if !readings[0].spent {
            return;
        }
        unconfirmed.set(unconfirmed.get() + u64::from(readings[0].decided_by != DecidedBy::Store));
        let (cost, times) = (
            rng.u64(..60),
            rng.choice([0, 1, 1, 1, 1, 1, 1, 2, 3]).unwrap(),
        );
        owed.set(
            owed.get()
                + if times == 0 {
                    claims[0].terms.cost
                } else {
                    cost
                },
        );
        in_flight.set(in_flight.get() + u64::from(times == 0));
        for _ in 0..times {
            world.wait_until(world.millisecond() + rng.u64(..40)).await;
            let charges = [
                settling(&claims[0], &readings[0], cost),
                settling(&claims[1], &readings[1], 0),
            ];
            rng.choice(&fleet).unwrap().decide(charges.concat()).await;
        }
    };
    join_all((0..40).map(|_| request(rng.fork()))).await;
    join_all(fleet.iter().map(|replica| replica.settler.settle_all())).await;

    let held = |counter: &Charge| world.run(std::slice::from_ref(counter))[0].held(&counter.terms);
    assert_eq!(
        [held(&budget), held(&places)],
        [owed.get(), in_flight.get()],
        "seed {seed}"
    );
    assert!(
        fleet
            .iter()
            .all(|replica| replica.knowledge.usage_lost() == [0, 0])
    );
    unconfirmed.get().try_into().unwrap()
}

#[test]
fn nothing_is_lost_or_counted_twice_even_when_connections_break() {
    let run = |seed| {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build();
        runtime.unwrap().block_on(play(seed))
    };
    let unconfirmed: usize = (0..1_000).map(run).sum();
    assert!(unconfirmed > 3_000, "{unconfirmed}");
}
