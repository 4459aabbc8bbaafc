//! Logs as people and programs really write them.

use serde_json::{Value, json};

use crate::replay::{POLICY, replay};
use crate::{assert_fails, assert_has, each};

const CLEAN: &str = "time,user
2027-01-31T13:00:00Z,zoë
2027-01-31T13:00:01Z,zoë
2027-01-31T13:00:02Z,zoë
2027-01-31T13:00:15Z,zoë
";

#[track_caller]
fn assert_reads_as_clean(log: impl AsRef<[u8]>, options: &str) {
    let output = replay(POLICY, &log, &format!("--reveal --format json {options}"));
    let findings = output.json();
    let found: Value = ["requests", "starts", "seconds", "unreadable"]
        .map(|name| findings[name].clone())
        .into();
    assert_eq!(
        found,
        json!([4, "2027-01-31T13:00:00Z", 15.0, 0]),
        "{}",
        String::from_utf8_lossy(log.as_ref())
    );
    assert_eq!(
        each(&findings["rules"][0]["callers"], "caller"),
        json!(["user=zoë"])
    );
    assert_eq!(findings["refused"], 1);
    assert_eq!(output.code, 0);
}

/// The clean requests, each written by `line` from its two-digit second.
fn written(header: &str, line: &str) -> String {
    header.to_owned()
        + &["00", "01", "02", "15"]
            .map(|second| line.replace("SS", second) + "\n")
            .concat()
}

#[test]
fn csv_reads_the_same_however_it_was_saved() {
    let logs = [
        CLEAN.to_owned(),
        CLEAN.trim_end().to_owned(),
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace(',', ";"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', " , "),
        CLEAN.replace('\n', ",,\n\n,,,\n"),
        CLEAN.replace("time,user", "Time Stamp,USER"),
        written("Date,Time,User\n", "2027-01-31,1:00:SS PM,zoë"),
        format!("Requests, by time\nExported today\n\n{CLEAN}time,user\n"),
        written(
            "\"user\",note,\"time\"\n",
            "\"zoë\",\"a, \"\"b\"\"\nand c\",\"2027-01-31T13:00:SSZ\"",
        ),
    ];
    logs.iter().for_each(|log| assert_reads_as_clean(log, ""));
    let utf16: Vec<_> = format!("\u{feff}{CLEAN}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    assert_reads_as_clean(utf16, "");
}

#[test]
fn times_read_the_same_however_they_are_spelled() {
    let spellings = [
        ("2027-01-31 13:00:SS", ""),
        ("2027-01-31t14:00:SS,000+01:00", ""),
        ("2027-01-31 08:00:SS", "--time-zone America/New_York"),
        ("2027-01-31 13:00:SS UTC", "--time-zone America/New_York"),
        ("2027/01/31 13:00:SS", ""),
        ("31.01.2027 13:00:SS", ""),
        ("31/Jan/2027:14:00:SS +0100", ""),
        ("Jan 31, 2027 @ 13:00:SS.000", ""),
        ("January 31, 2027 1:00:SS PM", ""),
        ("Sun, 31 Jan 2027 13:00:SS GMT", ""),
        ("18014004SS", ""),
        ("18014004SS,0", ""),
        ("18014004SS000", ""),
        ("18014004SS000000000", ""),
        ("1/31/2027 13:00:SS", "--time-format %m/%d/%Y~%H:%M:%S"),
    ];
    for (time, options) in spellings {
        assert_reads_as_clean(written("time;user\n", &format!("{time};zoë")), options);
    }
}

#[test]
fn a_time_with_two_meanings_is_not_guessed() {
    let cases = [
        (
            "01/02/2027 13:00:SS",
            "line 2: the time `01/02/2027 13:00:00` may have the day or the month first",
        ),
        ("46418.5SS", "is not a Unix time"),
        ("1.8014E+09", "scientific notation"),
        ("2027-01-31", "is not a date and time"),
    ];
    for (time, cause) in cases {
        assert_fails(
            &replay(POLICY, written("time,user\n", &format!("{time},zoë")), ""),
            cause,
        );
    }
}

#[test]
fn reads_json_lines_and_access_logs() {
    assert_reads_as_clean(
        written(
            "",
            r#"{"@timestamp": "2027-01-31T13:00:SSZ", "User": "zoë"}"#,
        ),
        "",
    );
    let nested = written(
        "\u{feff}",
        "{\"ts\": 18014004SS.0, \"auth\": {\"name\": \"zoë\"}}\r\n",
    );
    assert_reads_as_clean(nested, "--descriptor user=auth.name");
    let line = r#"[2027-01-31T13:00:SS.000Z] "GET /a?b HTTP/2" 200 - 0 5 3 2 "10.0.0.1, zoë" "say " "hi"" "id" "zoë" "-""#;
    for field in ["remote_address", ":authority"] {
        assert_reads_as_clean(written("", line), &format!("--descriptor user={field}"));
    }
}

#[test]
fn each_unreadable_line_is_reported_and_the_rest_are_replayed() {
    let long = "x".repeat(2 << 20);
    let csv = format!(
        "time,user\r\n0,a\r\n\r\nnoon,a\r\n1\r\n2,a,b\r\n3,\"a\r\n4,a\r\n,a\r\n5,{long}\r\n6,\"a"
    );
    let output = replay(POLICY, csv, "--format json");
    let findings = output.json();
    assert_eq!((output.code, &findings["requests"]), (3, &json!(2)));
    assert_eq!(
        each(&findings["problems"], "line"),
        json!([4, 5, 6, 7, 9, 10, 11])
    );
    for cause in [
        "4: the time `noon`",
        "6: the header has 2 columns",
        "7: a quote is not closed",
        "10: it is longer",
    ] {
        assert_has(&output.stderr, &format!("line {cause}"));
    }

    let output = replay(
        POLICY,
        "{\"time\": 0, \"user\": 1}\n{\"time\": \n\"secret\"\n{\"time\": 1, \"user\": \"REDACTED\"}",
        "",
    );
    assert_eq!(
        output.stderr,
        "line 2: it is not one JSON object: EOF while parsing a value at column 8\n\
         line 3: it is not a JSON object\nline 4: the proxy has redacted `user`\n"
    );
    assert_has(&output.stdout, "3 lines could not be read");
}

#[test]
fn a_file_that_is_no_log_is_refused_with_its_cause() {
    let other_format = "[2027-01-31T13:00:00Z] \"GET / HTTP/2\" 200 - via_upstream - \"-\" 0 5 3 2 \"-\" \"-\" \"-\" \"-\"\n";
    let cases: [(&[u8], _); 8] = [
        (b"", "it is empty"),
        (&vec![0; 2 << 20], "line 1 is longer than 1 MiB"),
        (b"time,user\n", "no request"),
        (b"PK\x03\x04", "compressed, and not by gzip"),
        (b"[\n{\"time\": 0}]", "one JSON array"),
        (b"2027-01-31T13:00:00Z,zoe\n", "CSV under a header"),
        (
            b"time,user,user\n0,a,b\n",
            "2 of its columns are named `user`",
        ),
        (&other_format.repeat(50).into_bytes(), "--log-format"),
    ];
    for (log, cause) in cases {
        assert_fails(&replay(POLICY, log, ""), cause);
    }
}
