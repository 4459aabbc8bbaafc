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

#[tokio::test(start_paused = true)]
async fn a_refund_waits_even_for_a_caller_who_keeps_calling() {
    let budget = charge(Algorithm::FixedWindow, 1_000, "1y");
    for trouble in [Trouble::Away, Trouble::Stall] {
        let until = |replica, end| Spell {
            replica: Some(replica),
            ..Spell::new(trouble, 0..end)
        };
        let (world, fleet) = start(2, [until(0, 100), until(1, 300)]);
        let check = with_terms(&budget, Action::Spend, 0);
        fleet[0].passes(&check).await;
        assert!(
            fleet[1]
                .passes(&with_terms(&budget, Action::Spend, 400))
                .await
        );
        fleet[0]
            .passes(&with_terms(&budget, Action::Refund, 400))
            .await;
        for millisecond in (50..2_000).step_by(20) {
            world.wait_until(millisecond).await;
            fleet[0].passes(&check).await;
        }
        assert_eq!(used(&world, &budget), 0, "{trouble:?}");
    }
}

/// A fixed window of 10 a second, and the millisecond in which the first one ends.
fn short_window() -> (Charge, u64) {
    (
        charge(Algorithm::FixedWindow, 10, "1s"),
        1_000 - crate::rig::START / 1_000 % 1_000,
    )
}

#[tokio::test(start_paused = true)]
async fn a_stall_carries_no_usage_into_the_next_window() {
    let (window, ends) = short_window();
    let (world, fleet) = start(1, [Spell::new(Trouble::Stall, 0..ends + 50)]);
    assert_eq!(in_turn(&fleet, 10, &window).await, 10);
    world.wait_until(ends + 50).await;
    world.run(&[with_terms(&window, Action::Spend, 3)]);
    fleet[0].settler.settle_all().await;
    assert_eq!(used(&world, &window), 3);
}

#[tokio::test(start_paused = true)]
async fn a_refund_is_not_used_up_on_usage_of_an_earlier_window() {
    let (window, ends) = short_window();
    let (world, fleet) = start(1, [Spell::new(Trouble::Away, 0..ends + 100)]);
    assert_eq!(in_turn(&fleet, 3, &window).await, 3);
    world.wait_until(ends + 50).await;
    world.run(&[with_terms(&window, Action::Spend, 2)]);
    fleet[0]
        .passes(&with_terms(&window, Action::Refund, 2))
        .await;
    fleet[0].settler.settle_all().await;
    assert_eq!(used(&world, &window), 0);
}

#[tokio::test(start_paused = true)]
async fn a_refund_is_not_used_up_on_debt_beyond_the_ceiling() {
    for algorithm in [
        Algorithm::Gcra,
        Algorithm::SlidingWindowLog,
        Algorithm::SlidingWindowCounter,
    ] {
        let (world, fleet) = start(1, [Spell::new(Trouble::Away, 10..100)]);
        let budget = charge(algorithm, 1_000, "1y");
        assert!(
            fleet[0]
                .passes(&with_terms(&budget, Action::Spend, 900))
                .await
        );
        world.wait_until(10).await;
        let mut report = with_terms(&budget, Action::Spend, 5_000);
        report.terms.always = true;
        fleet[0].passes(&report).await;
        fleet[0]
            .passes(&with_terms(&budget, Action::Refund, 1_500))
            .await;
        fleet[0].settler.settle_all().await;
        assert_eq!(used(&world, &budget), 500, "{algorithm:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_has_spent_only_a_share_is_told_to_retry_in_a_second() {
    let (world, fleet) = start(
        3,
        [
            Spell::new(Trouble::Away, 0..100),
            Spell::new(Trouble::Away, 500..600),
        ],
    );
    let quota = charge(Algorithm::SlidingWindowLog, 30, "1d");
    let wait = async || fleet[0].decide(vec![quota.clone()]).await[0].retry_after(&quota.terms);
    assert_eq!(in_turn(&fleet[..1], 11, &quota).await, 10);
    assert_eq!(wait().await, 1_000_000);
    world.wait_until(200).await;
    assert_eq!(in_turn(&fleet[..1], 21, &quota).await, 20);
    world.wait_until(500).await;
    assert!(wait().await > 86_000_000_000);
}
