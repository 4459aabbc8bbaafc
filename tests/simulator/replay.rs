//! What a replay decides and reports.

use std::fmt::Write;

use serde_json::json;
use tempfile::TempDir;

use crate::support::{Output, run};
use crate::{assert_fails, assert_has, each};

pub const POLICY: &str = "domain: shop
descriptors: [{key: user, rate_limit: {name: per-user, period: 10s, requests_per_unit: 1, burst: 2}}]";

/// In `options`, `~` stands for a space inside an argument.
pub fn replay(policy: &str, log: impl AsRef<[u8]>, options: &str) -> Output {
    let folder = TempDir::new().unwrap();
    let [policy, log] =
        [("policy.yaml", policy.as_bytes()), ("log", log.as_ref())].map(|(name, contents)| {
            std::fs::write(folder.path().join(name), contents).unwrap();
            folder.path().join(name).display().to_string()
        });
    let options: Vec<_> = options
        .split_whitespace()
        .map(|option| option.replace('~', " "))
        .collect();
    let arguments = ["simulate", "--policy", &policy, "--log", &log]
        .into_iter()
        .chain(options.iter().map(String::as_str));
    run(&arguments.collect::<Vec<_>>())
}

/// A CSV log of `seconds,user` lines.
fn log_of(lines: impl Iterator<Item = (usize, String)>) -> String {
    lines.fold("time,user\n".to_owned(), |mut log, (second, user)| {
        writeln!(log, "{},{user}", 1_800_000_000 + second).unwrap();
        log
    })
}

#[test]
fn reports_each_rule_and_its_most_refused_callers() {
    let policy = "domain: shop
descriptors:
  - {key: user, rate_limit: {name: per-user, unit: hour, requests_per_unit: 2}}
  - {key: user, value: monitor, exempt: true}
  - {key: plan, value: free, descriptors: [{key: path, shadow_mode: true, rate_limit: {name: trial, unit: hour, requests_per_unit: 1}}]}";
    let log = "at,who,path\n0,a,/x\n1,a,/x\n2,a,/x\n3,b,\n4,b,\n5,b,\n6,b,\n7,monitor,/x\n8,monitor,/x\n9,monitor,/x\n10,,\n";
    let options =
        "--time at --descriptor user=who --descriptor plan:=free,path --reveal --format json";
    let findings = replay(policy, log, options).json();
    assert_eq!(
        [
            &findings["requests"],
            &findings["refused"],
            &findings["unmatched"]
        ],
        [11, 3, 1]
    );
    assert_eq!(each(&findings["rules"], "requests"), json!([7, 3]));
    assert_eq!(
        each(&findings["rules"], "callers"),
        json!([
            [{"caller": "user=b", "refused": 2, "line": 7}, {"caller": "user=a", "refused": 1, "line": 4}],
            [{"caller": "plan=free path=/x", "refused": 2, "line": 3}],
        ])
    );
}

#[test]
fn a_cost_field_weighs_each_request() {
    let log = "time,user,units\n0,a,2\n1,a,1\n2,b,1.0\n3,b,\n4,c,3.00E+00\n5,d,\"1,000\"\n";
    let output = replay(POLICY, log, "--cost units --format json");
    assert_eq!(
        [&output.json()["requests"], &output.json()["refused"]],
        [5, 2]
    );
    assert_eq!(
        output.json()["notes"],
        json!(["1 request had no cost, and counted as 1."])
    );
    assert_has(
        &output.stderr,
        "line 7: the cost `1,000` is not a whole number",
    );
}

#[test]
fn any_order_of_the_lines_gives_the_result_of_a_sorted_log() {
    // With a limit on all callers together, even the order within one second matters.
    let policy = format!(
        "{}, {{key: all, rate_limit: {{period: 1s, requests_per_unit: 3}}}}]",
        POLICY.trim_end_matches(']')
    );
    let lines: Vec<_> = (0..220_000)
        .map(|index| (index / 10, format!("user-{}", index * index % 71)))
        .collect();
    let result = |lines: &[(usize, String)], options: &str| {
        let options = format!("--descriptor user {options} --top 70 --reveal --format json");
        let findings = replay(&policy, log_of(lines.iter().cloned()), &options).json();
        let callers = &findings["rules"][0]["callers"];
        (
            findings["refused"].as_u64().unwrap(),
            each(callers, "caller"),
            each(callers, "refused"),
        )
    };
    let reversed: Vec<_> = lines.iter().rev().cloned().collect();
    assert_eq!(
        result(&reversed, "--descriptor all:=x"),
        result(&lines, "--descriptor all:=x")
    );

    let mut lines = lines[..30_000].to_vec();
    let sorted = result(&lines, "");
    assert!(sorted.0 > 5_000);
    let mut random = fastrand::Rng::with_seed(1);
    lines
        .chunks_mut(500)
        .for_each(|within_a_minute| random.shuffle(within_a_minute));
    assert_eq!(result(&lines, ""), sorted);
    let (first_pod, second_pod): (Vec<_>, Vec<_>) = lines.into_iter().partition(|_| random.bool());
    assert_eq!(result(&[first_pod, second_pod].concat(), ""), sorted);
}

#[test]
fn memory_follows_the_live_callers() {
    let most_counters = |lines| {
        let log = log_of((0..lines).map(|index| (index / 100, index.to_string())));
        replay(POLICY, log, "--format json").json()["most_counters"]
            .as_u64()
            .unwrap()
    };
    // Every caller is new, and a thousand are live. The rest have expired since the last sweep.
    let (short, long) = (most_counters(40_000), most_counters(160_000));
    assert!(short < 20_000 && long < short + 200, "{short}, then {long}");
}

#[test]
fn a_heavy_caller_stands_out_among_more_than_can_be_remembered() {
    let policy = "domain: shop
descriptors: [{key: user, value: '*', share_threshold: true, rate_limit: {unit: hour, requests_per_unit: 1}}]";
    let user = |index| {
        if index % 100 == 1 {
            "heavy".to_owned()
        } else {
            format!("{index}")
        }
    };
    let findings = replay(
        policy,
        log_of((0..110_000).map(|index| (0, user(index)))),
        "--reveal --format json",
    )
    .json();
    assert_eq!(
        findings["rules"][0]["callers"][0],
        json!({"caller": "user=heavy", "refused": 1_100, "line": 3})
    );
    assert_has(
        findings["notes"][0].as_str().unwrap(),
        "a caller's count may be too low",
    );
}

#[test]
fn callers_are_shortened_unless_revealed_and_stay_text() {
    let log = log_of((0..3).map(|_| (0, "<script>|`x`\u{1b}[2J-0123456789".to_owned())));
    assert_has(&replay(POLICY, &log, "").stdout, "user=<script>…");
    let shown = [
        ("text", r"user=<script>|`x`\u{1b}[2J-0123456789"),
        (
            "markdown",
            r"| user=\<script\>\|\`x\`\\u{1b}\[2J-0123456789 |",
        ),
        (
            "html",
            r"<td>user=&lt;script&gt;|`x`\u{1b}[2J-0123456789</td>",
        ),
    ];
    for (format, caller) in shown {
        assert_has(
            &replay(POLICY, &log, &format!("--reveal --format {format}")).stdout,
            caller,
        );
    }
}

#[test]
fn a_mapping_that_cannot_work_says_why() {
    let cases = [
        (
            "--descriptor user=client",
            "no field `client`; its fields are `time`, `who`",
        ),
        (
            "",
            "no field `user`; its fields are `time`, `who`. Give each descriptor",
        ),
        (
            "--descriptor usr=who",
            "no rule has the keys `usr`; there are rules for `user`",
        ),
        ("--descriptor user=who --where state=1", "no field `state`"),
        (
            "--descriptor user=who --where who=b",
            "--where leaves out every request",
        ),
        ("--descriptor user=who --where who>=b", "write FIELD=VALUE"),
        (
            "--descriptor user=who --time when",
            "no field with the time",
        ),
        ("--descriptor user=who --cost units", "no field `units`"),
        ("--domain blog", "choose from `shop`"),
        ("--descriptor =who", "KEY=FIELD"),
    ];
    for (options, cause) in cases {
        assert_fails(&replay(POLICY, "time,who\n0,a\n", options), cause);
    }
}
