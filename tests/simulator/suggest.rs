//! What `suggest` finds, and that a replay bears it out.

use std::fmt::Write;

use serde_json::json;

use crate::replay::replay;
use crate::support::Output;
use crate::{assert_fails, assert_has, each, with_files};

fn suggest(log: &str, options: &str) -> Output {
    with_files(
        &[("log", log.as_bytes())],
        &format!("suggest --log log {options}"),
    )
}

#[test]
fn percentiles_are_those_of_callers_peaks() {
    let mut log = "time,user\n".to_owned();
    // Caller N sends N requests in a minute, one each 0.5 s.
    for caller in 1..=100 {
        for request in 0..caller {
            writeln!(
                log,
                "{},user-{caller}",
                1_800_000_000.0 + f64::from(request) / 2.0
            )
            .unwrap();
        }
    }
    let found = suggest(&log, "--descriptor user --format json").json();
    assert_eq!(found["callers"], 100);
    assert_eq!(
        each(&found["peaks"], "within"),
        json!(["1s", "10s", "1m", "1h"])
    );
    assert_eq!(found["peaks"][0]["percentiles"], json!([2, 2, 2, 2, 2]));
    assert_eq!(
        found["peaks"][2]["percentiles"],
        json!([50, 90, 99, 100, 100])
    );
    assert_has(
        found["policy"].as_str().unwrap(),
        "period: 1m, requests_per_unit: 100,",
    );
}

#[test]
fn each_candidate_refuses_what_a_replay_of_its_policy_does() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut log = "time,client_ip,tenant,size\n".to_owned();
    for _ in 0..20_000 {
        let most = rng.u32(1..1_500);
        let caller = rng.u32(..most) * rng.u32(..most) / most;
        let address = match caller % 9 {
            0 => format!("[2001:db8:{caller:x}::{:x}]:1", rng.u16(..)),
            1 => "unknown".to_owned(),
            _ => format!("10.0.{}.{}:{}", caller / 256, caller % 256, rng.u16(..)),
        };
        writeln!(
            log,
            "{},{address},t{},{}",
            1_800_000_000_000 + rng.u64(..600_000),
            rng.u8(..2),
            rng.u8(..20)
        )
        .unwrap();
    }
    for (mapping, period) in [
        ("--descriptor remote_address", "1m"),
        (
            "--descriptor api:=v~1,tenant,ip=client_ip --cost size",
            "10s",
        ),
    ] {
        let mapping = mapping.replace('~', ":");
        let found = suggest(&log, &format!("{mapping} --period {period} --format json")).json();
        let candidates = found["candidates"].as_array().unwrap();
        assert!(
            candidates.len() >= 3 && candidates[0]["refused"] != 0,
            "{found}"
        );
        assert_eq!(candidates.last().unwrap()["refused"], 0);
        for candidate in candidates {
            let replayed = replay(
                candidate["policy"].as_str().unwrap(),
                &log,
                &format!("{mapping} --top 9999 --format json"),
            )
            .json();
            assert_eq!(replayed["refused"], candidate["refused"]);
            assert_eq!(replayed["unmatched"], found["unmatched"]);
            assert_eq!(
                candidate["refused_callers"],
                replayed["rules"][0]["callers"].as_array().unwrap().len()
            );
        }
    }
}

#[test]
fn the_policy_has_the_conditions_on_the_route_and_others_are_named() {
    let mut log = "time,remote_address,path,status\n0,192.0.2.1,/login,401\n".to_owned();
    log += &"1,192.0.2.1,/search,200\n".repeat(30);
    let found = suggest(
        &log,
        "--descriptor remote_address --where path=/login --format json",
    )
    .json();
    let replayed = replay(found["policy"].as_str().unwrap(), &log, "--format json").json();
    assert_eq!(replayed["refused"], 0);
    assert_eq!(each(&replayed["rules"], "requests"), json!([1]));

    let report = suggest(&log, "--descriptor remote_address --where status=401").stdout;
    assert_has(&report, "The policy has no condition on `status`.");
}

#[test]
fn the_report_has_a_plot_and_keeps_text_as_text() {
    let html = suggest(
        "time,<b>\n0,secret\n1,secret\n",
        "--descriptor <b> --format html",
    )
    .stdout;
    assert_has(&html, "<polyline");
    assert_has(&html, "- key: \"&lt;b&gt;\"");
    assert!(!html.contains("<b>") && !html.contains("secret"));
    assert_fails(
        &suggest("time,a,b\n0,1,2\n", "--descriptor a --descriptor b"),
        "give one --descriptor",
    );
    assert_fails(&suggest("time,a\n0,1\n", ""), "--descriptor");
}
