//! The six algorithms on made-up traffic. Results come in the order GCRA, token, leaky, fixed, log,
//! counter.

use penstock::algorithm::{Algorithm, Period};
use penstock::simulator::{Allowance, Comparison, Preset, Timeline, Traffic};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{assert_fails, assert_has, each, penstock};

fn results(arguments: &str) -> Value {
    penstock(&format!("simulate --format json {arguments}")).json()["results"].take()
}

#[test]
fn a_flash_burst_passes_25_through_buckets_and_20_through_windows() {
    let results = results("--preset flash_burst --limit 20 --period 60s --burst 20");
    assert_eq!(each(&results, "algorithm"), json!(Algorithm::ALL));
    assert_eq!(each(&results, "accepted"), json!([25, 25, 25, 20, 20, 20]));
    assert_eq!(each(&results, "throttled"), json!([55, 55, 55, 60, 60, 60]));
    assert_eq!(
        each(&results, "peak_per_period"),
        json!([25, 25, 20, 20, 20, 20])
    );
    assert_eq!(
        each(&results, "max_delay_seconds"),
        json!([0.0, 0.0, 57.0, 0.0, 0.0, 0.0])
    );
    assert_eq!(
        each(&results, "state_bytes"),
        json!([24, 24, 24, 24, 21 * 24, 24])
    );
    assert_eq!(
        results[0]["explanation"],
        "25 of 80 requests passed: the bucket began with 20 tokens, regained 5.27 in 15.8s at one every 3s, \
         and ended with 0.27."
    );
}

#[test]
fn at_a_boundary_the_fixed_window_admits_twice_its_limit() {
    for (limit, period) in [(20, "60s"), (1, "1s"), (1000, "1d"), (7, "250ms")] {
        let results = results(&format!(
            "--preset boundary --limit {limit} --period {period}"
        ));
        assert_eq!(
            [&results[3]["accepted"], &results[3]["peak_per_period"]],
            [2 * limit; 2]
        );
        assert_eq!(
            [&results[3]["peak_to_limit"], &results[4]["peak_to_limit"]],
            [2.0, 1.0]
        );
        assert_has(
            results[3]["explanation"].as_str().unwrap(),
            "they fell in 2 windows",
        );
    }
}

#[test]
fn steady_traffic_passes_and_overload_is_held_to_the_limit() {
    assert_eq!(
        each(&results("--preset steady"), "throttled"),
        json!([0, 0, 0, 0, 0, 0])
    );
    // Five periods of 20, and for a bucket its capacity less the token that is still on its way.
    let overload = results("--preset overload");
    assert_eq!(
        each(&overload, "accepted").as_array().unwrap()[..5],
        [119, 119, 119, 100, 100]
    );
}

#[test]
fn a_seed_repeats_its_traffic_and_another_changes_it() {
    for preset in ["poisson", "retry"] {
        let seeded = |seed| results(&format!("--preset {preset} --seed {seed}"));
        assert_eq!(seeded(1), seeded(1));
        assert_ne!(seeded(1), seeded(2));
    }
}

#[test]
fn clients_that_obey_retry_after_get_through() {
    // Of three at once, one passes in each of three rounds.
    let results = results("--limit 1 --period 10s --requests 3 --rate 100 --retries 2");
    assert_eq!(each(&results, "accepted"), json!([3, 3, 3, 3, 3, 3]));
    assert_eq!(each(&results, "throttled"), json!([3, 3, 3, 3, 3, 3]));
}

#[test]
fn every_format_holds_the_table_and_the_timeout() {
    let rows = [
        ("text", "fixed_window            20        60         25.0%"),
        ("markdown", "| fixed_window | 20 | 60 | 25.0% |"),
        (
            "html",
            "<td>fixed_window</td><td>20</td><td>60</td><td>25.0%</td>",
        ),
    ];
    for (format, row) in rows {
        let report = penstock(&format!("simulate --format {format}")).stdout;
        assert_has(&report, row);
        assert_has(&report, "leaky_bucket needs an Envoy timeout of 57.025s");
    }
    let html = penstock("simulate --format html").stdout;
    assert_eq!(html.matches(r#"class="timeline""#).count(), 6);
    assert!(
        ["<script", "src=", "href=", "url("]
            .iter()
            .all(|loader| !html.contains(loader))
    );
}

#[test]
fn bad_settings_are_refused_with_their_cause() {
    let cases = [
        ("--limit 0", "the limit must be from 1"),
        ("--burst 0", "the burst is the whole capacity"),
        ("--period 60", "write a number and a unit"),
        ("--rate NaN", "the rate must be a number above 0"),
        ("--rate 1e-30", "over 100 years"),
        ("--requests 0", "at least 1 request"),
        ("--retries 11", "at most 10 times"),
        (
            "--preset overload --requests 1000001",
            "at most 1000000 are simulated",
        ),
        ("--descriptor user", "--log"),
        (
            "--policy p.yaml --log l.csv --limit 5",
            "cannot be used with",
        ),
    ];
    for (arguments, cause) in cases {
        assert_fails(&penstock(&format!("simulate {arguments}")), cause);
    }
}

proptest! {
    #[test]
    fn no_run_passes_more_than_its_algorithm_allows(
        limit in prop_oneof![1..50_u64, Just(1_000_000_000_000_000)],
        burst in prop_oneof![1..50_u64, Just(1_000_000_000_000_000)],
        period in prop_oneof![1_000..100_000_000_u64, Just(315_360_000_000_000)],
        preset in proptest::sample::select(<Preset as clap::ValueEnum>::value_variants()),
        requests in 1..100_u64,
        seed: u64,
    ) {
        let allowance = Allowance { limit, period: Period::from_micros(period).unwrap(), burst: Some(burst) };
        let traffic = Traffic { preset, requests: Some(requests), seed, ..Traffic::default() };
        let comparison = Comparison::new(allowance, &traffic, 1_000);
        prop_assume!(comparison.is_ok());
        let comparison = comparison.unwrap();
        let bounds = [burst + limit - 1, burst + limit - 1, limit, 2 * limit, limit, 2 * limit];
        for ((result, run), bound) in comparison.results.iter().zip(&comparison.runs).zip(bounds) {
            prop_assert!(result.peak_per_period <= bound, "{result:?}");
            prop_assert!(!Timeline::of(run).svg.contains("NaN"));
        }
    }
}
