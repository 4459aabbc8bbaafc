//! Matching and the algorithms, without any I/O: `cargo bench --bench micro`.
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

#[path = "matrix/policies.rs"]
#[allow(dead_code, reason = "it needs only a part")]
mod policies;

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use penstock::algorithm::{Algorithm, Counter, Limit, Terms, Unit};
use penstock::limiter::{Descriptor, Plan, Request};
use penstock::policy::{Defaults, Policy};

use self::policies::RuleKind;

fn matching(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("plan a request");
    for (kind, rules) in RuleKind::ALL
        .into_iter()
        .flat_map(|kind| [(kind, 10), (kind, 100_000)])
    {
        let policy = Policy::parse(&kind.policy(rules), &Defaults::default())
            .into_result()
            .unwrap();
        let request = |_| {
            Request::new(
                "bench",
                [Descriptor::new([(
                    "user",
                    kind.value(fastrand::u32(..100_000)),
                )])],
            )
        };
        let requests: Vec<_> = (0..50_000).map(request).collect();
        let mut requests = requests.iter().cycle();
        group.bench_function(BenchmarkId::new(kind.name(), rules), |bencher| {
            bencher.iter(|| Plan::new(&policy, requests.next().unwrap()).charges.len());
        });
    }
}

fn algorithms(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("decide at twice the limit");
    for algorithm in Algorithm::ALL {
        let terms = Terms::spend(Limit::new(algorithm, 1_000, Unit::Second.into()), 1);
        let (mut counter, mut now) = (Counter::new(algorithm), 1_800_000_000_000_000);
        group.bench_function(algorithm.name(), |bencher| {
            bencher.iter(|| {
                now += 500;
                let fits = terms.fit(counter.snapshot(black_box(&terms), now), now);
                counter.record(&terms, fits, now)
            });
        });
    }
}

criterion_group!(benches, matching, algorithms);
criterion_main!(benches);
