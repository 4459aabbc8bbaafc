//! Redis away, and more calls than can be decided.

use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::flood::{Call, Flood};
use crate::policies::{ROOMY, with_user_limit};
use crate::stage::{Stage, Store};
use crate::{Matrix, median, rounded, row, table};

/// Nothing drains from this limit, so all that is admitted has to be recorded.
const QUOTA: &str = "{unit: year, requests_per_unit: 1000000}";

const FOUR_LIMITS: &str = "domain: bench
descriptors:
  - key: user
    rate_limits:
      - {unit: hour, requests_per_unit: 1, burst: 1000000}
      - {unit: day, requests_per_unit: 1, burst: 1000000}
      - {unit: week, requests_per_unit: 1, burst: 1000000}
      - {unit: year, requests_per_unit: 1, burst: 1000000}";

fn percent(calls: &[Call], test: fn(&Call) -> bool) -> f64 {
    100.0 * calls.iter().filter(|call| test(call)).count() as f64 / calls.len() as f64
}

fn p99_ms(calls: &[Call]) -> f64 {
    let mut latencies: Vec<_> = calls.iter().map(Call::latency).collect();
    latencies.sort_unstable();
    1e3 * latencies[latencies.len() * 99 / 100].as_secs_f64()
}

fn last_answer(calls: &[Call]) -> f64 {
    let last = calls.iter().map(|call| call.answered).max();
    last.unwrap().as_secs_f64()
}

/// The median of each figure, with two decimals.
fn medians<const N: usize>(runs: usize, run: impl Fn() -> [f64; N]) -> [String; N] {
    let runs: Vec<_> = (0..runs).map(|_| run()).collect();
    std::array::from_fn(|index| format!("{:.2}", median(runs.iter().map(|run| run[index]))))
}

pub fn outage(matrix: &Matrix) {
    let note = "Calls have a 20 ms deadline. Redis fails after the first second, and the calls go \
        on for 6 s after it returns. The last row is one run.";
    let columns = [
        "Redis is",
        "Calls/s",
        "Callers",
        "Decided in time (%)",
        "p99 (ms)",
        "All recorded after (s)",
        "Usage lost",
        "Resident memory (MB)",
    ];
    table("Redis outages", note, &[&columns]);
    for (name, signal, away, rate, callers, runs) in [
        (
            "Frozen for 3 s",
            Signal::STOP,
            3,
            10e3,
            100_000,
            matrix.runs,
        ),
        (
            "Frozen for 3 s",
            Signal::STOP,
            3,
            80e3,
            100_000,
            matrix.runs,
        ),
        ("Dead for 3 s", Signal::KILL, 3, 10e3, 100_000, matrix.runs),
        ("Frozen for a minute", Signal::STOP, 60, 17e3, 1_000_000, 1),
    ] {
        let flood = Flood {
            callers,
            ..Flood::new(rate, f64::from(1 + away + 6))
        };
        let figures = medians(runs, || one_outage(flood, signal, away));
        row(&[name, &rounded(rate), &callers.to_string()], &figures);
    }
}

fn one_outage(flood: Flood, signal: Signal, seconds_away: u32) -> [f64; 5] {
    let mut stage = Stage::penstock(Store::Redis, &with_user_limit(QUOTA), &[]);
    let address = stage.replicas[0].grpc.clone();
    scope(|scope| {
        let calls = scope.spawn(|| flood.run(&address));
        sleep(Duration::from_secs(1));
        stage.redis[0].process.signal(signal);
        sleep(Duration::from_secs(seconds_away.into()));
        if signal == Signal::STOP {
            stage.redis[0].process.signal(Signal::CONT);
        } else {
            stage.redis[0].restart();
        }
        let back = Instant::now();
        while stage.metric("penstock_unrecorded_counters") > 0.0 {
            sleep(Duration::from_millis(200));
        }
        let recorded_after = back.elapsed().as_secs_f64();
        let calls = calls.join().unwrap();
        [
            percent(&calls, Call::is_in_time),
            p99_ms(&calls),
            recorded_after,
            stage.metric("penstock_lost_usage_total"),
            stage.resident_bytes() / 1e6,
        ]
    })
}

pub fn overload(matrix: &Matrix) {
    let note = "Four connections flood for 5 s with a 20 ms deadline, while a quiet one makes 500 \
        calls a second. The capacity is the rate at which the same calls are decided with no \
        deadline. The flood never slows down or cancels a call, but leaves one out while 10,000 \
        are open on its connection. Where Redis is the bottleneck, each call has four limits.";
    let columns = [
        "Bottleneck",
        "Times the capacity",
        "Offered/s",
        "Flood decided in time (%)",
        "Flood shed or left out (%)",
        "Flood decided without Redis (%)",
        "Quiet decided in time (%)",
        "Backlog gone after (s)",
    ];
    table("Overload", note, &[&columns]);
    for (bottleneck, store, policy) in [
        ("The machine's cores", Store::Redis, with_user_limit(ROOMY)),
        (
            "Redis, 4 ms away",
            Store::DistantRedis(4),
            FOUR_LIMITS.to_owned(),
        ),
    ] {
        let stage = || Stage::penstock(store, &policy, &[]);
        let capacity = median((0..matrix.runs).map(|_| capacity_of(&stage())));
        for times in [1.25, 2.0] {
            let rate = times * capacity;
            let figures = medians(matrix.runs, || one_overload(&stage(), rate));
            row(&[bottleneck, &times.to_string(), &rounded(rate)], &figures);
        }
    }
}

fn capacity_of(stage: &Stage) -> f64 {
    // The store's own timeout runs from a call's arrival, so a short burst stays within it.
    let burst = Flood {
        timeout: Duration::from_secs(3_600),
        ..Flood::new(1e7, 0.001)
    };
    let rate = |_| {
        let calls = burst.run(&stage.replicas[0].grpc);
        calls.len() as f64 / last_answer(&calls)
    };
    let capacity = median((0..25).map(rate));
    assert_eq!(stage.metric("penstock_degraded_answers_total"), 0.0);
    capacity
}

fn one_overload(stage: &Stage, rate: f64) -> [f64; 5] {
    let address = &stage.replicas[0].grpc;
    let flood = Flood::new(rate, 5.0);
    let quiet = Flood {
        connections: 1,
        ..Flood::new(500.0, flood.seconds)
    };
    let (flooded, quiet) = scope(|scope| {
        let quiet = scope.spawn(|| quiet.run(address));
        (flood.run(address), quiet.join().unwrap())
    });
    let degraded = stage.metric("penstock_degraded_answers_total");
    [
        percent(&flooded, Call::is_in_time),
        percent(&flooded, |call| !call.is_decided),
        100.0 * degraded / (flooded.len() + quiet.len()) as f64,
        percent(&quiet, Call::is_in_time),
        last_answer(&flooded) - flood.seconds,
    ]
}
