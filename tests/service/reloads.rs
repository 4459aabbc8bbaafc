//! What reloading the policy costs in memory, series and threads.

use penstock::limiter::Request;
use rustix::process::Signal;

use crate::load::{Load, at_once, request};
use crate::support::{Penstock, eventually};

const LARGE: u64 = 100_000;
/// The chart's default limit.
const MOST_MEMORY: u64 = 512 << 20;

/// A rule for each of so many users, whose names start with `generation`.
fn policy(rules: u64, generation: u64) -> String {
    let rule = |user| {
        format!(
            "  - key: user\n    value: {generation}-customer-{user:08}\n    rate_limit:\n      unit: minute\n      requests_per_unit: 600\n"
        )
    };
    "domain: test\ndescriptors:\n".to_owned() + &(0..rules).map(rule).collect::<String>()
}

fn call_of(generation: u64, user: u64) -> Request {
    request(&[("user", &format!("{generation}-customer-{user:08}"))])
}

fn loads(penstock: &Penstock) -> usize {
    penstock.process.log().matches("loaded the policy").count()
}

async fn reload(penstock: &Penstock, policy: &str) {
    let before = loads(penstock);
    let draft = penstock.folder.path().join("draft");
    std::fs::write(&draft, policy).unwrap();
    std::fs::rename(draft, penstock.policy_file()).unwrap();
    penstock.process.signal(Signal::HUP);
    eventually("the policy is loaded", async || loads(penstock) > before).await;
}

#[test]
fn loading_peaks_under_600_bytes_a_rule() {
    let baseline = Penstock::serve(&policy(1, 0), &[]).process.peak_memory();
    let flat = policy(LARGE, 0);
    let nested = flat.replace("\n ", "\n     ").replace(
        "descriptors:",
        "descriptors:\n  - key: tenant\n    descriptors:",
    );
    for policy in [flat, nested] {
        let penstock = Penstock::serve(&policy, &[]);
        let bytes = (penstock.process.peak_memory() - baseline) / LARGE;
        assert!(bytes < 600, "{bytes} bytes a rule");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_policy_is_reloaded_under_traffic_within_the_charts_memory() {
    let text = policy(LARGE, 0);
    let replicas = [Penstock::serve(&text, &[])];
    let load = Load::start(&replicas, |number| call_of(0, number % LARGE));
    for reload_number in 0..3 {
        reload(&replicas[0], &format!("{text}# {reload_number}\n")).await;
        assert!(replicas[0].metric("penstock_decisions_total", &[]).await > 0.0);
    }
    load.stop().await;
    // Half of the limit is left for counters.
    assert!(replicas[0].process.peak_memory() < MOST_MEMORY / 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_series_of_a_rule_go_with_it_and_the_others_count_on() {
    let steady = "  - {key: steady, detailed_metric: true, rate_limit: {unit: year, requests_per_unit: 999}}\n";
    let text = |generation| policy(900, generation) + steady;
    let replicas = [Penstock::serve(
        &text(0),
        &[("METRICS_UPSTREAM_NAMES", "true")],
    )];
    let penstock = &replicas[0];
    let series_of_rules = async || penstock.metrics().await.matches("-customer-").count();
    let at_first = series_of_rules().await;
    for generation in 1..=20 {
        at_once(
            &replicas,
            [call_of(generation - 1, 7), request(&[("steady", "a")])],
        )
        .await;
        reload(penstock, &text(generation)).await;
        let new_rule = format!("={generation}-customer-");
        eventually("only the new rules have series", async || {
            penstock.metrics().await.contains(&new_rule) && series_of_rules().await == at_first
        })
        .await;
    }
    assert_eq!(
        penstock
            .metric("penstock_decisions_total", &[r#"rule="steady=a""#])
            .await,
        20.0
    );
    assert_eq!(
        penstock
            .metric("ratelimit_service_rate_limit_total_hits", &[])
            .await,
        20.0
    );

    reload(penstock, &text(20).replace("detailed_metric: true, ", "")).await;
    eventually("the series with values are gone", async || {
        !penstock.metrics().await.contains("steady=a")
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_on_hold_are_counted_at_once_and_keep_no_thread_across_reloads() {
    let text = "domain: test\ndescriptors: [{key: user, rate_limit: {unit: hour, requests_per_unit: 1, burst: 99, algorithm: leaky_bucket}}]\n";
    let penstock = Penstock::serve(text, &[]);
    assert!(penstock.passes("user", "a").await);
    let sender = crate::connections::connect(&penstock).await;
    let mut held = Vec::new();
    for reloads in 1..=5 {
        for _ in 0..10 {
            let (response, mut stream) = crate::connections::open(&sender, &[]).await;
            stream
                .send_data(crate::connections::framed(request(&[("user", "a")])), true)
                .unwrap();
            held.push((response, stream));
        }
        let calls = f64::from(10 * reloads + 1);
        penstock
            .wait_for_metric("penstock_calls_total", &[], calls)
            .await;
        reload(&penstock, &format!("{text}# {reloads}")).await;
        penstock
            .wait_for_metric("penstock_decisions_total", &[], calls)
            .await;
    }
    let threads = std::fs::read_dir(format!("/proc/{}/task", penstock.process.id())).unwrap();
    let names =
        threads.filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("comm")).ok());
    let names: Vec<_> = names.filter(|name| !name.starts_with("decider")).collect();
    assert!(names.len() < 6, "{names:?}");
}
