//! The memory store's bound and its sweep.

use penstock::algorithm::{Algorithm, Limit, Terms, Unit};
use penstock::model::clock::{Clock, Micros};
use penstock::store::{
    Charge, CounterKey, DescriptorHasher, LimitId, MemorySettings, MemoryStore, RuleId,
};

use crate::rig::{MINUTE, START};

fn store(max_counters: usize) -> MemoryStore {
    MemoryStore::new(&MemorySettings { max_counters }, Clock::default())
}

fn passes(store: &MemoryStore, limit: &Limit, caller: u32, now: Micros) -> bool {
    let key = DescriptorHasher::new(&caller.to_le_bytes())
        .finish()
        .counter(LimitId::of(limit));
    let charge = Charge {
        rule: RuleId::of("test", &limit.to_string()),
        ..Charge::new(key, Terms::spend(limit.clone(), 1))
    };
    store.decide_at(&[charge], now)[0].fits
}

#[test]
fn a_flood_of_new_callers_frees_nobody_who_is_refused() {
    // With a capacity of 1, each newcomer's counter is as full as a refused caller's.
    for capacity in [1, 10] {
        let (store, limit) = (
            store(4_096),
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
    let store = store(1_000);
    let limit = Limit::new(Algorithm::SlidingWindowLog, 1_000, Unit::Hour.into());
    (0..20)
        .for_each(|caller| assert!((0..500).all(|at| passes(&store, &limit, caller, START + at))));
    assert_eq!(store.table().entries(), 9);
}

#[test]
fn a_sweep_drops_exactly_the_counters_that_hold_nothing() {
    let store = store(2_000_000);
    for (algorithm, callers) in Algorithm::ALL.into_iter().zip((0..).step_by(1_000)) {
        let limit = Limit::new(algorithm, 1, Unit::Minute.into());
        assert!((callers..callers + 1_000).all(|caller| passes(&store, &limit, caller, START)));
    }
    // A count of 1 is too little for the sliding counter to carry into the next window.
    for (now, left) in [(START + MINUTE - 1, 6_000), (START + MINUTE, 0)] {
        store.table().sweep(now);
        assert_eq!(store.table().entries(), left);
    }
}

#[test]
fn a_caller_who_keeps_trying_outlasts_a_flood_of_others_who_are_refused_once() {
    let (store, limit) = (
        store(200),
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
    let store = store(20_000);
    let limit = Limit::new(Algorithm::SlidingWindowLog, 10_000, Unit::Hour.into());
    (0..10).for_each(|caller| {
        assert!((0..8_000).all(|at| passes(&store, &limit, caller, START + at)))
    });
    assert_eq!(
        (store.table().entries(), store.table().evictions()),
        (10, 0)
    );
}

#[test]
fn a_rules_flood_evicts_its_own_counters() {
    let store = store(8_192);
    let quota = Limit::new(Algorithm::FixedWindow, 100, Unit::Month.into());
    let login = Limit::new(Algorithm::Gcra, 1, Unit::Hour.into());
    for customer in 0..200 {
        assert!((0..19).all(|_| passes(&store, &quota, customer, START)));
    }
    assert!((0..80_000).all(|name| passes(&store, &login, name, START)));
    for customer in 0..200 {
        assert_eq!(
            (0..100)
                .filter(|_| passes(&store, &quota, customer, START))
                .count(),
            81
        );
    }
}

#[test]
fn a_flood_on_several_threads_evicts_no_caller_who_is_being_refused() {
    let store = store(20_000);
    let terms = Terms::spend(Limit::new(Algorithm::Gcra, 1, "1y".parse().unwrap()), 1);
    let passes = |caller: u128| {
        let charge = Charge::new(CounterKey(caller.to_le_bytes()), terms.clone());
        store.decide_at(&[charge], START)[0].fits
    };
    assert!((0..1_000).all(|caller| passes(caller) && !passes(caller)));
    std::thread::scope(|scope| {
        for first in [1 << 32, 2 << 32] {
            scope.spawn(move || assert!((first..first + 50_000).all(passes)));
        }
    });
    assert!(!(0..1_000).any(passes));
}
