//! `bench` counts what the service counts.

use serde_json::{Value, json};

use crate::support::{Penstock, Pki, free_port, run};
use crate::yearly;

fn bench(more: &[&str]) -> Value {
    run(&[
        &[
            "bench",
            "--domain",
            "test",
            "--duration",
            "1m",
            "--timeout",
            "1m",
            "--format",
            "json",
        ],
        more,
    ]
    .concat())
    .json()
}

fn counts(report: &Value) -> Value {
    json!([
        report["allowed"],
        report["denied"],
        report["errors"],
        report["unsent"]
    ])
}

#[tokio::test]
async fn over_grpc_json_and_at_a_fixed_rate() {
    let penstock = Penstock::serve(&yearly(3), &[]);
    let runs = [
        (
            &[
                "--grpc",
                &penstock.grpc,
                "--threads",
                "2",
                "--distribution",
                "sequential",
            ][..],
            30,
        ),
        (
            &[
                "--json",
                &penstock.http,
                "--descriptor",
                "tenant={ip}",
                "--descriptor",
                "other={}",
            ],
            30,
        ),
        (
            &[
                "--grpc",
                &penstock.grpc,
                "--rate",
                "1000",
                "--descriptor",
                "user=a{}",
                "--distribution",
                "single",
            ],
            3,
        ),
    ];
    for (arguments, allowed) in runs {
        let report = bench(&[arguments, &["--calls", "300", "--callers", "10"]].concat());
        assert_eq!(
            counts(&report),
            json!([allowed, 300 - allowed, 0, 0]),
            "{arguments:?}"
        );
        assert!(
            report["p50_us"].as_u64() > Some(0)
                && report["p50_us"].as_u64() <= report["max_us"].as_u64()
        );
    }
    assert_eq!(
        penstock
            .metric("penstock_calls_total", &[r#"result="allowed""#])
            .await,
        63.0
    );
}

#[test]
fn over_mutual_tls() {
    let pki = Pki::new();
    let ((cert, key), ca) = (pki.issue("127.0.0.1"), pki.ca());
    let penstock = Penstock::serve(
        &yearly(3),
        &[
            ("GRPC_TLS_CERT_FILE", &cert),
            ("GRPC_TLS_KEY_FILE", &key),
            ("GRPC_TLS_CLIENT_CA_FILE", &ca),
        ],
    );
    let report = bench(&[
        "--grpc",
        &penstock.grpc,
        "--ca",
        &ca,
        "--cert",
        &cert,
        "--key",
        &key,
        "--calls",
        "20",
        "--callers",
        "1",
    ]);
    assert_eq!(counts(&report), json!([3, 17, 0, 0]));
}

#[test]
fn failures_are_counted_and_named() {
    let nowhere = format!("127.0.0.1:{}", free_port());
    let penstock = Penstock::serve(
        &yearly(3),
        &[
            ("REDIS", &format!("redis://{nowhere}")),
            ("ON_STORE_FAILURE", "error"),
        ],
    );
    let report = bench(&["--grpc", &penstock.grpc, "--calls", "20"]);
    assert_eq!(
        (counts(&report), &report["first_error"]),
        (
            json!([0, 0, 20, 0]),
            &json!("Unavailable: the rate-limit store is unavailable")
        )
    );
    assert!(
        run(&["bench", "--grpc", &penstock.grpc, "--calls", "5"])
            .stderr
            .contains("5 calls matched no limit")
    );
    assert!(
        run(&["bench", "--grpc", &nowhere])
            .stderr
            .contains("cannot reach")
    );
}
