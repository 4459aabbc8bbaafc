//! `penstock test`.

use crate::support::Output;
use crate::{assert_fails, assert_has, with_files};

/// The policy and the cases of the manual.
fn manual() -> [&'static str; 2] {
    let page = include_str!("../../docs/testing.md");
    let mut blocks = page
        .split("```")
        .filter_map(|block| block.strip_prefix("yaml\n"));
    [(); 2].map(|()| blocks.next().unwrap())
}

fn test(cases: &str) -> Output {
    let files = [
        ("policy.yaml", manual()[0].as_bytes()),
        ("cases.yaml", cases.as_bytes()),
    ];
    with_files(&files, "test policy.yaml cases.yaml")
}

#[test]
fn the_manuals_cases_pass_however_they_were_saved() {
    let clean = manual()[1];
    for cases in [
        clean.to_owned(),
        format!("\u{feff}---\n{}", clean.replace('\n', "\r\n\r\n")),
        clean
            .replace("expect: refused", "Expect: Refused")
            .replace("retry_after: 1m", "Retry-After: 60"),
        clean
            .replace("times: 500", "times: '500'")
            .replace("2027-01-31T23:59Z", "31 Jan 2027 23:59"),
        clean.replace("\n- name", "\n---\n- name"),
    ] {
        let output = test(&cases);
        assert_eq!(output.code, 0, "{}{}", output.stdout, output.stderr);
        assert_has(&output.stdout, "3 cases, 0 failed");
    }
}

#[test]
fn a_failure_names_its_line_and_what_happened() {
    for (step, failure) in [
        (
            "send: api_key=k, times: 6",
            "request 6 of 6 should be allowed, but was refused by `free/spike`",
        ),
        (
            "send: api_key=k, expect: refused",
            "the request should be refused, but was allowed, with 4 remaining",
        ),
        (
            "send: api_key=k tokens=k",
            "the request should be allowed, but was unlimited: ",
        ),
        (
            "send: api_key=k, remaining: 3",
            "the request should leave 3 remaining, but left 4",
        ),
        (
            "send: api_key=k, cost: 9, expect: refused, by: monthly",
            "the request should be refused by `monthly`, but was by `free/spike`",
        ),
        (
            "send: api_key=k, retry_after: 2s",
            "the request should have a Retry-After of 2s, but had none",
        ),
        ("grant: api_key=k, plan: gold", "there is no plan `gold`"),
        ("settle: 1", "no request has a receipt"),
    ] {
        let output = test(&format!(
            "- name: wrong\n  steps:\n    - {{{step}}}\n    - send: api_key=z\n- {{name: right, steps: [send: api_key=k]}}"
        ));
        assert_eq!(output.code, 3, "{}", output.stderr);
        assert_has(
            &output.stdout,
            &format!("FAILED  wrong\n  cases.yaml:3: {failure}"),
        );
        assert_has(&output.stdout, "ok      right");
    }
}

#[test]
fn a_file_that_would_test_less_than_it_seems_to_is_an_error() {
    for (cases, cause) in [
        ("", "there is no case"),
        ("name: a", "the file must be a list"),
        ("- {name: a}", "has no `steps`"),
        ("- steps: [wait: 1s]", "sends nothing"),
        (
            "- steps: [{send: api_key=k, expct: refused}]",
            "did you mean `expect`?",
        ),
        (
            "- steps: [{send: api_key=k, send: tokens=k}]",
            "is repeated",
        ),
        (
            "- steps: [{send: api_key=k, wait: 1s}]",
            "`wait` does not belong here",
        ),
        ("- steps: [{send: api_key=k, times: 0}]", "from 1 to"),
        (
            "- steps: [{send: api_key=k, expect: 429}]",
            "write one of allowed, refused, unlimited",
        ),
        (
            "- steps: [send: [api_key=k, tokns=k]]",
            "no key `tokns`; did you mean `tokens`?",
        ),
        (
            "- steps: [{send: api_kye=k, expect: unlimited}]",
            "no key `api_kye`",
        ),
        (
            "- steps: [{grant: api_kye=k, block: true}, send: api_key=k]",
            "no key `api_kye`",
        ),
        (
            "- steps: [send: 'api_key=k,tokens=k']",
            "write a descriptor like",
        ),
        (
            "- steps: [{send: [], expect: unlimited}]",
            "at least one descriptor",
        ),
        (
            "- steps: [{send: api_key=k, expect: allowed, Expect: refused}]",
            "`expect` is given twice",
        ),
        ("- steps: [{send: api_key}]", "write a descriptor like"),
        (
            "- steps: [send: api_key=k, wait: 60]",
            "cases.yaml:1:34: error: `wait` cannot be `60`",
        ),
        (
            "- {at: 02/01/2027, steps: [send: api_key=k]}",
            "with the year first",
        ),
        (
            "- {domain: shops, steps: [send: api_key=k]}",
            "did you mean `shop`?",
        ),
    ] {
        assert_fails(&test(cases), cause);
    }
}
