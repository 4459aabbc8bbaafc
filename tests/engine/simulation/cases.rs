//! Failures that depend on exact timing.

use std::sync::Arc;

use futures_util::future::join_all;
use penstock::algorithm::{Action, Algorithm, Limit, Terms};
use penstock::model::FailureMode;
use penstock::store::{Charge, CounterKey, DecidedBy};

use super::world::{Replica, Spell, Trouble, World};

fn charge(algorithm: Algorithm, count: u64, period: &str) -> Charge {
    let limit = Limit::new(algorithm, count, period.parse().unwrap());
    Charge::new(CounterKey([0; 16]), Terms::spend(limit, 1))
}

fn login() -> Charge {
    charge(Algorithm::SlidingWindowLog, 5, "15m")
}

fn with_terms(charge: &Charge, action: Action, cost: u64) -> Charge {
    Charge {
        terms: Terms::new(charge.terms.limit.clone(), action, cost),
        ..charge.clone()
    }
}

fn start(replicas: u16, spells: impl Into<Vec<Spell>>) -> (Arc<World>, Vec<Replica>) {
    let world = Arc::new(World::new(spells.into()));
    let fleet = (0..replicas.into())
        .map(|number| world.replica(number, replicas))
        .collect();
    (world, fleet)
}

fn used(world: &World, charge: &Charge) -> u64 {
    world.run(&[with_terms(charge, Action::Spend, 0)])[0].held(&charge.terms)
}

async fn in_turn(fleet: &[Replica], calls: usize, charge: &Charge) -> usize {
    let mut passed = 0;
    for replica in fleet.iter().cycle().take(calls) {
        passed += usize::from(replica.passes(charge).await);
    }
    passed
}

#[tokio::test(start_paused = true)]
async fn replies_that_all_come_too_late_still_teach() {
    for replicas in [1, 3, 10] {
        let (_, fleet) = start(replicas, [Spell::new(Trouble::Slow(17), 0..60_000)]);
        let passed = in_turn(&fleet, 10 * fleet.len(), &login()).await;
        assert!(
            (5..=5 + fleet.len()).contains(&passed),
            "{passed} passed with {replicas}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn what_was_denied_here_and_charged_there_is_given_back() {
    let (world, fleet) = start(1, [Spell::new(Trouble::Slow(17), 0..75)]);
    let login = Charge {
        on_store_failure: FailureMode::Deny,
        ..login()
    };
    assert_eq!(in_turn(&fleet, 5, &login).await, 0);
    assert!(fleet[0].passes(&login).await);
    fleet[0].settler.settle_all().await;
    assert_eq!(used(&world, &login), 1);
}

#[tokio::test(start_paused = true)]
async fn one_slow_round_trip_takes_no_later_call_from_redis() {
    let (world, fleet) = start(1, [Spell::new(Trouble::Slow(55), 0..1)]);
    let quota = charge(Algorithm::FixedWindow, 11, "1mo");
    assert!(fleet[0].passes(&quota).await);
    world.wait_until(56).await;
    let readings = join_all((0..400).map(|_| fleet[0].decide(vec![quota.clone()]))).await;
    assert_eq!(
        readings.iter().filter(|readings| readings[0].fits).count(),
        10
    );
    assert!(
        readings
            .iter()
            .all(|readings| readings[0].decided_by == DecidedBy::Store)
    );
}

#[tokio::test(start_paused = true)]
async fn traffic_that_goes_on_across_the_end_of_a_stall_gets_one_limit() {
    for trouble in [
        Trouble::Stall,
        Trouble::Away,
        Trouble::Errors,
        Trouble::Slow(40),
    ] {
        let (world, fleet) = start(1, [Spell::new(trouble, 0..100)]);
        let quota = charge(Algorithm::FixedWindow, 110, "1mo");
        let call = async |millisecond| {
            world.wait_until(millisecond).await;
            fleet[0].passes(&quota).await
        };
        let passed = join_all((0..300).map(call))
            .await
            .into_iter()
            .filter(|passed| *passed)
            .count();
        fleet[0].settler.settle_all().await;
        assert_eq!((passed, used(&world, &quota)), (110, 110), "{trouble:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refund_through_another_replica_waits_for_the_usage_that_it_is_for() {
    // The replica with the refund has Redis back a moment before the one with the usage.
    let longer = Spell {
        replica: Some(0),
        ..Spell::new(Trouble::Away, 0..3_200)
    };
    let (world, fleet) = start(2, [Spell::new(Trouble::Away, 0..3_000), longer]);
    assert!(fleet[0].passes(&login()).await);
    fleet[1]
        .passes(&with_terms(&login(), Action::Refund, 1))
        .await;
    world.wait_until(5_000).await;
    assert_eq!(
        [
            fleet[0].knowledge.unrecorded(),
            fleet[1].knowledge.unrecorded()
        ],
        [0, 0]
    );
    assert_eq!(used(&world, &login()), 0);
}

#[tokio::test(start_paused = true)]
async fn a_refund_lapses_with_its_window() {
    let (world, fleet) = start(1, [Spell::new(Trouble::Away, 0..1_100)]);
    let quota = charge(Algorithm::FixedWindow, 10, "1s");
    fleet[0]
        .passes(&with_terms(&quota, Action::Refund, 4))
        .await;
    world.wait_until(1_100).await;
    world.run(&[with_terms(&quota, Action::Spend, 6)]);
    fleet[0].settler.settle_all().await;
    assert_eq!(used(&world, &quota), 6);
}

#[tokio::test(start_paused = true)]
async fn a_dead_shard_holds_up_no_other_shards_tabs() {
    let dead = Spell {
        shard: Some(0),
        ..Spell::new(Trouble::Stall, 100..60_000)
    };
    let (world, fleet) = start(1, [Spell::new(Trouble::Away, 0..100), dead]);
    let on_shard = |shard| Charge {
        key: CounterKey([shard; 16]),
        ..login()
    };
    assert!(fleet[0].passes(&on_shard(0)).await && fleet[0].passes(&on_shard(1)).await);
    world.wait_until(500).await;
    assert_eq!(
        [used(&world, &on_shard(0)), used(&world, &on_shard(1))],
        [0, 1]
    );
}

#[tokio::test(start_paused = true)]
async fn usage_on_tabs_that_there_is_no_room_for_is_counted_as_lost() {
    let (world, fleet) = start(1, [Spell::new(Trouble::Away, 0..100)]);
    let quota = with_terms(&charge(Algorithm::FixedWindow, 10, "1mo"), Action::Spend, 3);
    let callers: Vec<_> = (0..600_u128)
        .map(|caller| Charge {
            key: CounterKey(caller.to_le_bytes()),
            ..quota.clone()
        })
        .collect();
    join_all(callers.iter().map(|caller| fleet[0].passes(caller))).await;
    fleet[0].settler.settle_all().await;
    let recorded: u64 = callers.iter().map(|caller| used(&world, caller)).sum();
    assert_eq!(
        (recorded, fleet[0].knowledge.usage_lost()),
        (3 * 500, [0, 3 * 100])
    );
}
