//! Proxies' logs, as containers and log shippers deliver them.

use std::io::Write;

use serde_json::json;

use crate::replay::replay;
use crate::{assert_fails, assert_has, each, penstock, with_files};

const POLICY: &str = "domain: shop
descriptors:
  - key: method
    value: POST
    descriptors:
      - key: path
        value: /login
        descriptors: [{key: remote_address, rate_limit: {unit: minute, requests_per_unit: 2}}]";

const ENVOY: &str = r#"[2027-01-01T13:00:0N.000Z] "POST /login?n=N HTTP/1.1" 401 - 0 12 3 2 "10.0.0.N, 203.0.113.7" "a "b" c" "id" "shop" "-""#;
const COMBINED: &str = r#"203.0.113.7 - Ann Lee [01/Jan/2027:14:00:0N +0100] "POST //login?n=N HTTP/1.1" 401 12 "-" "a \"b\" \x22c""#;
const CADDY: &str = r#"{"level":"info","ts":179880841N.5,"logger":"http.log.access.log0","msg":"handled request","request":{"remote_ip":"203.0.113.7","remote_port":"4N","method":"POST","uri":"/login?n=N","headers":{"User-Agent":["a"]}},"duration":10.5,"status":401}"#;
/// Each has the same request, with `N` for its second.
const FORMATS: [&str; 11] = [
    ENVOY,
    COMBINED,
    CADDY,
    r#"[2027-01-01T13:00:0N.000Z] "POST /login HTTP/2" 401 - via_upstream - "-" 0 12 3 2 "-" "a" "id" "shop" "192.0.2.50:80" outbound|80||shop 192.0.2.9:41000 192.0.2.9:8080 203.0.113.7:5000N - default"#,
    r#"203.0.113.7 - - [01/Jan/2027:13:00:0N +0000] "POST /login HTTP/1.1" 401 12 "-" "a" 90 0.002 [shop-80] [] 192.0.2.50:80, 192.0.2.51:80 0, 12 0.001, 0.001 502, 401 abc"#,
    r#"shop.example:443 203.0.113.7 - - [01/Jan/2027:13:00:0N +0000] "POST /login HTTP/1.1" 401 12 "-" "a""#,
    r#"::ffff:203.0.113.7 - - [01/Jan/2027:13:00:0N +0000] "POST /login HTTP/1.1" 401 -"#,
    r#"https 2027-01-01T13:09:00.000000Z app/shop/50dc 203.0.113.7:281N 10.0.0.1:80 0.086 0.048 0.037 401 401 0 57 "POST https://shop.example:443/login?n=N HTTP/1.1" "curl/8" ECDHE TLSv1.2 arn:aws:x "Root=1" "shop.example" "arn:aws:y" 1 2027-01-01T13:00:0N.000000Z "forward" "-" "-" "10.0.0.1:80" "401" "-" "-" TID_1"#,
    r#"{":authority":"shop","downstream_remote_address":"203.0.113.7:4000N","method":"POST","response_code":401,"start_time":"2027-01-01T13:00:0N.000Z","x-envoy-origin-path":"/login?n=N","x-forwarded-for":null}"#,
    r#"{"path":"/login","start_time":"2027-01-01T13:00:0N.000Z","method":"POST","downstream_remote_address":"203.0.113.7:4000N","response_code":401}"#,
    r#"{"ClientAddr":"203.0.113.7:4000N","ClientHost":"203.0.113.7","DownstreamStatus":401,"RequestMethod":"POST","RequestPath":"/login?n=N","StartUTC":"2027-01-01T13:00:0N.000000000Z","level":"info","msg":"","time":"2027-01-01T13:09:00Z"}"#,
];
const MESSAGES: &str = r#"[2027-01-01 12:59:00.000][1][info][main] [source/server/server.cc:1] "starting"
2027-01-01T12:59:00.000000Z	info	Envoy proxy is ready
/docker-entrypoint.sh: Configuration complete; ready for start up
2027/01/01 12:59:00 [error] 7#7: *1 open() failed, client: 192.0.2.1, request: "GET /a HTTP/1.1"
I0101 12:59:00.000000       7 main.go:1] "Creating API client"
{"level":"info","ts":1798808340.1,"msg":"serving initial configuration"}
"#;

fn five(format: &str) -> String {
    // No other capital N in these formats follows a digit, a dot or an equals sign.
    let line = |second: u8| {
        ["0", "1", "4", ".", "="]
            .iter()
            .fold(format.to_owned(), |line, before| {
                line.replace(&format!("{before}N"), &format!("{before}{second}"))
            })
    };
    (0..5).map(|second| line(second) + "\n").collect()
}

#[track_caller]
fn assert_three_of_five_are_refused(log: impl AsRef<[u8]>, options: &str) {
    let output = replay(
        POLICY,
        &log,
        &format!("--reveal --format json --where status=4* {options}"),
    );
    let shown = String::from_utf8_lossy(log.as_ref());
    assert_eq!(output.code, 0, "{shown}{}", output.stderr);
    let findings = output.json();
    let found = json!([
        findings["requests"],
        findings["refused"],
        findings["starts"],
        findings["seconds"]
    ]);
    assert_eq!(found, json!([5, 3, "2027-01-01T13:00:00Z", 4.0]), "{shown}");
    assert_eq!(
        each(&findings["rules"][0]["callers"], "caller"),
        json!(["method=POST path=/login remote_address=203.0.113.7"])
    );
}

#[test]
fn each_format_is_read_however_a_container_delivers_it() {
    let wrappers: [fn(&str) -> String; 7] = [
        |line| format!("{line}\r\n\r\n"),
        |line| format!("2027-01-01T13:09:00.000000001Z stdout F {line}\n"),
        |line| {
            format!(
                "2027-01-01T13:09:00Z stdout P {}\n2027-01-01T13:09:00Z stdout F {}\n",
                &line[..30],
                &line[30..]
            )
        },
        |line| format!("[pod/gateway-7d/proxy] 2027-01-01T13:09:00.000000001Z {line}\n"),
        |line| format!("gateway-1  | {line}\n"),
        |line| {
            format!(
                "{}\n",
                json!({"log": format!("{line}\n"), "stream": "stdout", "time": "2027-01-01T13:09:00Z"})
            )
        },
        |line| format!("{line}\n"),
    ];
    for format in FORMATS {
        let lines = format!("{MESSAGES}{}", five(format));
        for wrap in wrappers {
            assert_three_of_five_are_refused(lines.lines().map(wrap).collect::<String>(), "");
        }
    }
}

#[test]
fn what_was_no_request_is_passed_over_and_a_broken_request_is_reported() {
    for (format, other) in [
        (
            COMBINED,
            r#"192.0.2.1 - - [01/Jan/2027:13:00:09 +0000] "\x16\x03\x01" 400 0 "-" "-""#.to_owned(),
        ),
        (
            ENVOY,
            r#"[2027-01-01T13:00:09.000Z] "- - -" 0 UF 0 0 1 - "-" "-" "-" "-" "-""#.to_owned(),
        ),
        (
            CADDY,
            five(CADDY).replace("http.log.access", "http.log.error"),
        ),
    ] {
        assert_three_of_five_are_refused(five(format) + &other, "");
        let cut_off = replay(POLICY, five(format) + &five(format)[..70], "");
        assert_eq!(cut_off.code, 3);
        assert_has(&cut_off.stderr, "line 6: it is not");
    }
}

#[test]
fn a_format_string_of_envoy_or_nginx_reads_any_other() {
    for (format, line) in [
        (
            r#"%START_TIME(%s)%~%DOWNSTREAM_REMOTE_ADDRESS%~"%REQ(:METHOD)%~%REQ(X-ENVOY-ORIGINAL-PATH?:PATH):256%"~%RESPONSE_CODE%\n"#,
            r#"179880840N [::ffff:203.0.113.7]:4N "POST /login" 401"#,
        ),
        (
            "$msec|$request_time|${remote_addr}|$request_method|$request_uri|$status",
            "179880841N.250|10.250|203.0.113.7|POST|/login|401",
        ),
        (
            "$time_iso8601~$remote_addr~\"$request\"~$status",
            r#"2027-01-01T13:00:0N+00:00 203.0.113.7 "POST /login HTTP/1.1" 401"#,
        ),
    ] {
        assert_three_of_five_are_refused(five(line), &format!("--log-format {format}"));
        assert_fails(&replay(POLICY, five(line), ""), "--log-format");
    }
    assert_fails(
        &replay(POLICY, five(ENVOY), "--log-format combined"),
        "none of its first lines fits",
    );
    assert_fails(
        &replay(POLICY, five(COMBINED), "--log-format %h~%l"),
        "no field such as",
    );
}

#[test]
fn several_files_are_one_log_whether_gzipped_or_empty() {
    let mut older = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    older.write_all(five(ENVOY).as_bytes()).unwrap();
    let (older, newer) = (
        older.finish().unwrap(),
        five(COMBINED).replace("14:00:0", "14:00:1"),
    );
    let files = [
        ("policy.yaml", POLICY.as_bytes()),
        ("new", newer.as_bytes()),
        ("empty", b""),
        ("old.gz", &older),
        ("copy", newer.as_bytes()),
        ("cut.gz", &older[..60]),
    ];
    let replay = |logs: &str| {
        with_files(
            &files,
            &format!("simulate --policy policy.yaml --log {logs}"),
        )
    };
    let report = replay("new empty old.gz").stdout;
    for part in [
        "10 requests over 14s",
        "8 (80.0%) would",
        "3 of old.gz",
        "Read as Envoy's access log",
        "Read as a combined log",
    ] {
        assert_has(&report, part);
    }
    assert_fails(&replay("new cut.gz"), "cannot read cut.gz");
    assert_fails(&replay("new ./new"), "given twice");
    assert_fails(&replay("new old.gz copy"), "it has the same lines as new");
}

#[test]
fn the_keys_of_the_policy_find_their_fields_and_their_costs() {
    let policy = r#"domain: shop
keys:
  agent: {from: "header:user-agent", true_cost: failure}
  page: {from: "query:n"}
descriptors:
  - {key: agent, rate_limit: {unit: hour, requests_per_unit: 2, cost: reserved}}
  - {key: page, value: "3", exempt: true}"#;
    for format in [ENVOY, COMBINED, CADDY] {
        // The first is a success, and the fourth is exempt.
        let findings = replay(
            policy,
            five(format).replacen("401", "200", 1),
            "--format json",
        )
        .json();
        assert_eq!(each(&findings["rules"][0]["callers"], "line"), json!([5]));
        assert_eq!(findings["refused"], 1);
    }
}

#[test]
fn the_report_names_its_time_and_its_mapping_or_there_is_none() {
    let replay = |arguments: &str| {
        penstock(&format!(
            "simulate --policy tests/data/logs/policy.yaml --log tests/data/logs/{arguments}"
        ))
    };
    for log in [
        "istio.log",
        "combined.log",
        "cri.log",
        "startup.log",
        "gateway.jsonl",
        "gateway.jsonl --descriptor remote_address=downstream_remote_address",
    ] {
        assert_has(&replay(log).stdout, "3 (60.0%) would have been refused");
    }
    let shipped = replay("shipped.jsonl").stdout;
    assert_has(&shipped, "0 (0.0%) would");
    assert_has(
        &shipped,
        "with the time from `start_time`, and `remote_address=remote_address`",
    );
    let misspelt = replay("gateway.jsonl --descriptor remote_address=downstream_remote_adress");
    assert_eq!(misspelt.code, 1);
    assert_fails(
        &misspelt,
        "its fields are `start_time`, `downstream_remote_address`, `x-forwarded-for`",
    );
}

#[test]
fn two_times_that_differ_ask_for_a_choice() {
    let log = five(
        r#"{"@timestamp": "2027-01-01T13:05:00Z", "ts": 179880840N, "client_ip": "203.0.113.7", "request": "POST /login HTTP/1.1", "status": 401}"#,
    );
    assert_fails(
        &replay(POLICY, &log, ""),
        "`@timestamp` and `ts` are different times; say with --time",
    );
    assert_three_of_five_are_refused(log, "--time ts");
}

#[test]
fn requests_in_another_format_are_never_taken_for_messages() {
    let mut gzipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzipped.write_all(five(COMBINED).as_bytes()).unwrap();
    let traefik = FORMATS[10].replace(r#""level""#, r#""RequestProtocol":"HTTP/1.1","level""#);
    for (format, other) in [
        (COMBINED, gzipped.finish().unwrap()),
        (COMBINED, five(&traefik).into_bytes()),
        (CADDY, five(&traefik).into_bytes()),
    ] {
        let log = [five(format).into_bytes(), other].concat();
        assert_eq!(replay(POLICY, log, "").code, 3, "{format}");
    }
}

#[test]
fn each_line_of_json_is_read_by_the_fields_that_it_has() {
    let [older, newer] = [five(CADDY), five(CADDY).replace("remote_ip", "client_ip")];
    for log in [format!("{older}{newer}"), format!("{newer}{older}")] {
        assert_eq!(replay(POLICY, log, "--format json").json()["refused"], 8);
    }
}

#[test]
fn an_applications_own_json_loses_no_line_and_no_port() {
    let policy =
        "domain: a\ndescriptors: [{key: host, rate_limit: {unit: hour, requests_per_unit: 1}}]";
    let log = five(
        r#"{"ts":179880840N,"logger":"http.access","method":"/shop.Orders/Get","host":"db:4N"}"#,
    );
    let findings = replay(policy, log, "--format json").json();
    assert_eq!(
        json!([findings["requests"], findings["refused"]]),
        json!([5, 0])
    );
}

#[test]
fn behind_a_load_balancer_the_report_says_how_to_find_the_caller() {
    let main = r#"10.0.0.9 - - [01/Jan/2027:13:00:0N +0000] "POST /login HTTP/1.1" 401 12 "-" "a" "192.0.2.N, 203.0.113.7, 10.0.0.N""#;
    assert_has(
        &replay(POLICY, five(main), "").stdout,
        "addresses are all private",
    );
    let options = "--descriptor method,path,remote_address=x_forwarded_for --trusted-hops 1";
    assert_three_of_five_are_refused(five(main), options);
}

#[test]
fn an_address_is_not_mixed_up_with_its_neighbours() {
    let with_an_address_for_a_host = FORMATS[5].replace("shop.example", "10.0.0.1");
    assert_three_of_five_are_refused(five(&with_an_address_for_a_host), "");
    let with_ipv6 = FORMATS[7].replace("203.0.113.7", "2001:db8::1");
    assert_eq!(
        replay(POLICY, five(&with_ipv6), "--format json").json()["refused"],
        3
    );
}

#[test]
fn further_fields_do_not_become_part_of_the_last_one() {
    let log = five("179880840N POST /login 203.0.113.7 0.00N");
    for format in [
        "$msec~$method~$path~$client_ip",
        "%START_TIME%~%REQ(:METHOD)%~%REQ(:PATH)%~%DOWNSTREAM_REMOTE_ADDRESS%",
    ] {
        assert_fails(
            &replay(POLICY, &log, &format!("--log-format {format}")),
            "all the fields of a line",
        );
    }
}

#[test]
fn one_of_several_files_may_have_no_requests_but_not_requests_without_addresses() {
    let (good, nameless) = (five(CADDY), five(CADDY).replace("remote_ip", "peer"));
    let idle = MESSAGES.lines().take(4).collect::<Vec<_>>().join("\n");
    let files = [
        ("policy.yaml", POLICY.as_bytes()),
        ("good", good.as_bytes()),
        ("nameless", nameless.as_bytes()),
        ("idle", idle.as_bytes()),
        ("blank", b"\n"),
    ];
    let replay = |logs: &str| {
        with_files(
            &files,
            &format!("simulate --policy policy.yaml --log {logs}"),
        )
    };
    assert_has(&replay("good idle blank").stdout, "3 (60.0%) would");
    assert_fails(&replay("good nameless"), "cannot read nameless");
}

#[test]
fn a_duration_that_is_not_in_seconds_moves_no_time() {
    let in_nanoseconds = CADDY
        .replace("179880841N.5", "179880840N")
        .replace("10.5", "1200000");
    assert_three_of_five_are_refused(five(&in_nanoseconds), "");
}
