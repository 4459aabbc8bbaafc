//! Random orders of reserving, settling, repeating, expiry and new windows, against a plain model.

use fastrand::Rng;
use penstock::limiter::Verdict;
use penstock::model::clock::{Micros, SECOND};

use crate::rig::{MINUTE, Rig, START, costing, receipt};
use crate::support::Redis;

on_both_stores!(usage_is_the_true_costs_and_the_unsettled_estimates);

const LIMIT: u64 = 300;
const PLACES: usize = 6;
const HOLD_FOR: Micros = 90 * SECOND;
const RULE: &str = "{key: team, rate_limits: [\
    {unit: minute, requests_per_unit: 300, cost: reserved, hold_for: 90s, algorithm: fixed_window}, \
    {unit: minute, requests_per_unit: 9999, cost: reserved, hold_for: 90s, algorithm: sliding_window_log}, \
    {unit: minute, requests_per_unit: 9999, cost: reserved, hold_for: 90s, algorithm: sliding_window_counter}, \
    {period: 10y, requests_per_unit: 1, burst: 99999, cost: reserved, hold_for: 90s}, \
    {concurrent: 6, hold_for: 90s}]}";

struct Admitted {
    verdict: Verdict,
    at: Micros,
    estimate: u64,
    /// The true cost, and when it came.
    settled: Option<(u64, Micros)>,
    is_freed: bool,
}

/// The cost of all that happened at a time that `counts`. What exceeds an estimate happens when it
/// is settled.
fn usage(requests: &[Admitted], counts: impl Fn(Micros) -> bool) -> u64 {
    let cost = |request: &Admitted| {
        let (cost, settled_at) = request.settled.unwrap_or((request.estimate, 0));
        let within = cost.min(request.estimate);
        within * u64::from(counts(request.at)) + (cost - within) * u64::from(counts(settled_at))
    };
    requests.iter().map(cost).sum()
}

/// What each limit of the rule holds.
fn expected(requests: &[Admitted], now: Micros) -> [u64; 5] {
    let this_window = usage(requests, |at| at / MINUTE == now / MINUTE);
    let last_window = usage(requests, |at| at / MINUTE + 1 == now / MINUTE);
    let in_flight = requests
        .iter()
        .filter(|request| !request.is_freed && now < request.at + HOLD_FOR);
    [
        this_window,
        usage(requests, |at| now < at + MINUTE),
        this_window + last_window * (MINUTE - now % MINUTE - 1) / MINUTE,
        usage(requests, |_| true),
        in_flight.count() as u64,
    ]
}

async fn usage_is_the_true_costs_and_the_unsettled_estimates(redis: Option<&Redis>) {
    let rig = Rig::new(redis, &[RULE]).await;
    let mut refusals = 0;
    for seed in 0..40 {
        let rng = &mut Rng::with_seed(seed);
        let team = format!("team={seed}");
        let mut requests = Vec::new();
        rig.clock.set(START + seed * 60 * MINUTE);
        for step in 0..80 {
            let now = rig.clock.now();
            let [used, .., places] = expected(&requests, now);
            match rng.u8(..10) {
                0 | 1 => rig.advance(rng.choice([1, SECOND, 30 * SECOND, MINUTE]).unwrap()),
                2..6 if !requests.is_empty() => {
                    let index = rng.usize(requests.len().saturating_sub(8)..requests.len());
                    let request: &mut Admitted = &mut requests[index];
                    let cost = rng
                        .choice([None, Some(0), Some(rng.clone().u64(..150))])
                        .unwrap();
                    rig.send([receipt(&request.verdict, "team", cost)]).await;
                    request.is_freed = true;
                    if now < request.at + HOLD_FOR {
                        request.settled = request.settled.or(cost.map(|cost| (cost, now)));
                    }
                }
                _ => {
                    let estimate = rng.u64(..100);
                    let verdict = rig.send([costing(&team, estimate)]).await;
                    let fits = used + estimate.max(1) <= LIMIT && places < PLACES as u64;
                    assert_eq!(verdict.is_allowed(), fits, "seed {seed}, step {step}");
                    refusals += usize::from(!fits);
                    requests.extend(fits.then_some(Admitted {
                        verdict,
                        at: now,
                        estimate,
                        settled: None,
                        is_freed: false,
                    }));
                }
            }
            let states = rig.inspect(&team).await.unwrap();
            let found: Vec<_> = states.iter().map(|state| state.used).collect();
            assert_eq!(
                found,
                expected(&requests, rig.clock.now()),
                "seed {seed}, step {step}"
            );
        }
    }
    assert!(refusals > 100, "{refusals}");
}
