//! The memory store's bound and its sweep.

use penstock::algorithm::{Algorithm, Limit, Terms, Unit};
use penstock::model::Role;
use penstock::model::clock::Micros;
use penstock::store::{Charge, DescriptorHasher, LimitId, MemorySettings, MemoryStore};

use crate::rig::{MINUTE, START};

fn passes(store: &MemoryStore, limit: &Limit, caller: u32, now: Micros) -> bool {
    let key = DescriptorHasher::new(&caller.to_le_bytes())
        .finish()
        .counter(LimitId::of(limit));
    let charge = Charge {
        key,
        terms: Terms::spend(limit.clone(), 1),
        descriptor: 0,
        role: Role::Enforced,
    };
    store.decide(&[charge], now)[0].unwrap().fits
}

#[test]
fn a_flood_of_new_callers_frees_nobody_who_is_refused() {
    // With a capacity of 1, each newcomer's counter is as full as a refused caller's.
    for capacity in [1, 10] {
        let (store, limit) = (
            MemoryStore::new(&MemorySettings {
                max_counters: 4_096,
            }),
            Limit::new(Algorithm::Gcra, capacity, Unit::Hour.into()),
        );
        (0..200).for_each(|caller| while passes(&store, &limit, caller, START) {});
        assert!((200..40_000).all(|caller| passes(&store, &limit, caller, START)));
        assert_eq!(
            (store.table().entries(), store.table().evictions()),
            (4_096, 40_000 - 4_096)
        );
        assert!((0..200).all(|caller| !passes(&store, &limit, caller, START)));
    }
}

#[test]
fn long_logs_count_for_their_size() {
    let store = MemoryStore::new(&MemorySettings {
        max_counters: 1_000,
    });
    let limit = Limit::new(Algorithm::SlidingWindowLog, 1_000, Unit::Hour.into());
    (0..20)
        .for_each(|caller| assert!((0..500).all(|at| passes(&store, &limit, caller, START + at))));
    assert_eq!(store.table().entries(), 9);
}

#[test]
fn a_sweep_drops_exactly_the_counters_that_hold_nothing() {
    let store = MemoryStore::new(&MemorySettings::default());
    for (algorithm, callers) in Algorithm::ALL.into_iter().zip((0..).step_by(1_000)) {
        let limit = Limit::new(algorithm, 1, Unit::Minute.into());
        assert!((callers..callers + 1_000).all(|caller| passes(&store, &limit, caller, START)));
    }
    // The sliding counter carries its count into the next window.
    for (now, left) in [
        (START + MINUTE - 1, 6_000),
        (START + MINUTE, 1_000),
        (START + 2 * MINUTE, 0),
    ] {
        store.table().sweep(now);
        assert_eq!(store.table().entries(), left);
    }
}

#[test]
fn a_caller_who_keeps_trying_outlasts_a_flood_of_others_who_are_refused_once() {
    let (store, limit) = (
        MemoryStore::new(&MemorySettings { max_counters: 200 }),
        Limit::new(Algorithm::Gcra, 1, Unit::Hour.into()),
    );
    assert_eq!(
        [(); 3].map(|()| passes(&store, &limit, 0, START)),
        [true, false, false]
    );
    for caller in 1..5_000 {
        assert_eq!(
            [(); 2].map(|()| passes(&store, &limit, caller, START)),
            [true, false]
        );
    }
    assert!(!passes(&store, &limit, 0, START));
}

#[test]
fn nothing_is_evicted_until_the_whole_store_is_full() {
    let store = MemoryStore::new(&MemorySettings {
        max_counters: 20_000,
    });
    let limit = Limit::new(Algorithm::SlidingWindowLog, 10_000, Unit::Hour.into());
    (0..10).for_each(|caller| {
        assert!((0..8_000).all(|at| passes(&store, &limit, caller, START + at)))
    });
    assert_eq!(
        (store.table().entries(), store.table().evictions()),
        (10, 0)
    );
}
