//! What `generate` writes. `gateways` runs it.

use tempfile::TempDir;

use crate::{assert_fails, assert_has, penstock};

fn generate(arguments: &str) -> String {
    penstock(&format!("generate {arguments}")).stdout
}

#[test]
fn redis_cell_takes_one_less_than_the_capacity_and_whole_seconds() {
    let text = generate("redis-cell --limit 20 --period 60s --burst 20");
    assert_has(&text, "\nCL.THROTTLE caller 19 20 60 1\n");
    let reply: Vec<_> = text
        .lines()
        .filter_map(|line| line.get(3..)?.strip_prefix(") ")?.split(' ').next())
        .collect();
    assert_eq!(reply, ["0", "20", "19", "-1", "3"]);
    assert!(!text.contains("Note"));
    assert_has(
        &generate("redis-cell --limit 3 --period 1500ms --burst 1"),
        "CL.THROTTLE caller 0 6 3 1",
    );
}

#[test]
fn a_target_says_where_it_is_not_exact() {
    let cases = [
        (
            "nginx --limit 20 --period 1m",
            "thousandths of a request a second, so this refills 19.98 per 1m, not 20",
        ),
        (
            "nginx --limit 100 --period 1h",
            "whole requests a second or a minute, so this refills 57.6 per 1h, not 100",
        ),
        (
            "nginx --algorithm fixed_window",
            "has no fixed_window. Its bucket admits up to 39 in one period",
        ),
        ("envoy-local --algorithm leaky_bucket", "cannot delay them"),
        (
            "redis-cell --algorithm sliding_window_log",
            "has no sliding_window_log",
        ),
        (
            "penstock --algorithm fixed_window --burst 5",
            "has no burst",
        ),
        (
            "penstock --algorithm leaky_bucket --period 1h",
            "stream_idle_timeout: 3421s",
        ),
    ];
    for (arguments, note) in cases {
        assert_has(&generate(arguments), note);
    }
    for exact in [
        "nginx --limit 30 --period 1m",
        "nginx --limit 5 --period 500ms",
        "envoy-local",
        "penstock",
    ] {
        assert!(!generate(exact).contains("Not exact"), "{exact}");
    }
}

#[test]
fn a_leaky_bucket_gets_the_timeout_that_its_queue_needs() {
    assert_has(
        &generate("penstock --algorithm leaky_bucket --limit 10 --period 1s --burst 5"),
        "timeout: 0.425s",
    );
    assert_has(&generate("penstock"), "timeout: 0.1s");
    assert_has(
        &generate("nginx --algorithm leaky_bucket --burst 5"),
        "zone=callers burst=4;",
    );
}

#[test]
fn the_policy_of_each_algorithm_is_valid_and_is_never_overwritten() {
    for algorithm in penstock::algorithm::Algorithm::ALL {
        let folder = TempDir::new().unwrap();
        let folder = folder.path().display();
        let command = format!(
            "generate penstock --limit 7 --period 1500ms --algorithm {algorithm} --output {folder}"
        );
        assert_eq!(penstock(&command).code, 0);
        assert_has(
            &penstock(&format!("check {folder}/policy.yaml")).stdout,
            &format!("7 per 1500ms, {algorithm}"),
        );
        assert_fails(&penstock(&command), "exists already");
    }
}

#[test]
fn what_cannot_be_written_is_refused() {
    let cases = [
        ("nginx --header x;}", "only letters, digits and hyphens"),
        (
            "envoy-local --limit 5000000000",
            "counts to 4294967295 at most",
        ),
        (
            "redis-cell --limit 2000000 --period 1s",
            "a million requests a second",
        ),
        (
            "penstock --algorithm sliding_window_log --limit 10001",
            "use sliding_window_counter",
        ),
    ];
    for (arguments, cause) in cases {
        assert_fails(&penstock(&format!("generate {arguments}")), cause);
    }
}

#[test]
fn the_most_that_nginx_admits_is_that_of_its_rounded_rate() {
    let output = penstock("generate nginx --limit 5 --period 15m --algorithm fixed_window");
    assert_has(&output.stdout, "admits up to 19 in one period");
    assert_has(&output.stdout, "refills 14.4 per 15m");
}
