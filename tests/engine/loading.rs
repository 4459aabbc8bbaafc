//! What a policy file may say, and what its author is told.

use penstock::policy::{Defaults, Diagnostics, Loaded, Policy, Severity, Source, SourceFile, spec};

use crate::rig::policy_text;

fn load(text: &str) -> Loaded {
    Policy::parse(text, &Defaults::default())
}

/// Each limit as `path: limit`.
fn meaning(loaded: Loaded) -> Vec<String> {
    let policy = loaded
        .into_result()
        .unwrap_or_else(|errors| panic!("{errors}"));
    let summaries = policy
        .rules()
        .map(|(node, rule)| policy.summarize(node, rule));
    summaries
        .map(|rule| {
            [vec![format!("{}: {}", rule.path, rule.limit)], rule.notes]
                .concat()
                .join("; ")
        })
        .collect()
}

#[track_caller]
fn assert_one(severity: Severity, text: &str, expected: &str) {
    let found: Vec<_> = load(text).diagnostics.iter().cloned().collect();
    let right = found.len() == 1
        && found[0].severity == severity
        && found[0].on_one_line().contains(expected);
    assert!(
        right,
        "{text}\nshould give one {severity:?} with {expected:?}, not {found:#?}"
    );
}

#[test]
fn limits_get_their_defaults() {
    let cases = [
        (
            "unit: second, requests_per_unit: 5",
            "5 per 1s, gcra, burst 5",
        ),
        (
            "unit: minute, unit_multiplier: 15, requests_per_unit: 5, burst: 2",
            "5 per 15m, gcra, burst 2",
        ),
        (
            "unit: day, requests_per_unit: 5",
            "5 per 1d, fixed_window, by the calendar in UTC",
        ),
        (
            "unit: week, requests_per_unit: 5, burst: 5",
            "5 per 1w, gcra, burst 5",
        ),
        (
            "period: 30d, requests_per_unit: 5",
            "5 per 30d, fixed_window",
        ),
        (
            "unit: year, requests_per_unit: 5, time_zone: europe/paris",
            "5 per 1y, fixed_window, by the calendar in Europe/Paris",
        ),
        (
            "unit: hour, requests_per_unit: 0x1_0",
            "16 per 1h, gcra, burst 16",
        ),
        ("concurrent: 5", "5 at once, each for at most 10m"),
        (
            "period: 1s, requests_per_unit: 5, cost: Reserved, headers: {limit: X-A, reset: x-b}",
            "5 per 1s, gcra, burst 5; costs are reserved; receipts last 1h; headers X-A, x-b",
        ),
        (
            "period: 1s, requests_per_unit: 5, ban: {after: 3, for: [1m, 24h]}",
            "5 per 1s, gcra, burst 5; after 3 refused within 1s, bans for 1m, then 1d, afresh after 1d",
        ),
        (
            "unlimited: yes, unit: nonsense, requests_per_unit: 5",
            "unlimited",
        ),
    ];
    for (limit, expected) in cases {
        assert_eq!(
            meaning(load(&policy_text(&[&format!(
                "{{key: k, rate_limit: {{{limit}}}}}"
            )]))),
            [format!("k: {expected}")]
        );
    }
    let daily = policy_text(&["{key: k, rate_limit: {unit: day, requests_per_unit: 5}}"]);
    assert_eq!(
        meaning(load(&format!("algorithm: token_bucket\n{daily}"))),
        ["k: 5 per 1d, token_bucket, burst 5"]
    );
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let clean = "domain: d\ndescriptors:\n  - key: k\n    shadow_mode: true\n    rate_limit:\n      unit: minute\n      requests_per_unit: 10\n";
    let json = r#"{"domain":"d","descriptors":[{"key":"k","shadow_mode":true,"rate_limit":{"unit":"minute","requests_per_unit":10}}]}"#;
    let texts = [
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        format!("\u{feff}{clean}"),
        format!("# Limits\n\n---\n{clean}\n\n---\n"),
        clean.replace("minute", "MINUTE").replace("true", "Yes"),
        clean.replace("10", "\"10\"").replace("true", "'true'"),
        json.replace(',', ",\n\t"),
    ];
    let utf16 = format!("\u{feff}{clean}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        let loaded = Policy::from_files(
            vec![SourceFile {
                name: "p".into(),
                bytes,
            }],
            &Defaults::default(),
            Diagnostics::default(),
        );
        assert_eq!(loaded.diagnostics.to_string(), "");
        assert_eq!(meaning(loaded), meaning(load(clean)));
    }
}

#[test]
fn values_are_the_text_as_written() {
    let path = |value| {
        meaning(load(&policy_text(&[&format!(
            "{{key: k, rate_limit: {{unlimited: true}}, value: {value} }}"
        )])))
    };
    for value in [
        "007",
        "0x1F",
        "1_000",
        "True",
        "off",
        "2024-01-01",
        "12:30",
        "1.10",
        "1e3",
        "18446744073709551615",
    ] {
        assert_eq!(path(value), [format!("k={value}: unlimited")]);
    }
    assert_eq!(["null", "~", "", "''"].map(path), [["k: unlimited"]; 4]);
    assert_eq!(
        ["'null'", "!!str null"].map(path),
        [["k=null: unlimited"]; 2]
    );
}

#[test]
fn of_merged_keys_the_later_wins() {
    let rules = [
        "{key: a, rate_limit: &base {unit: hour, requests_per_unit: 1}}",
        "{key: b, rate_limit: {<<: *base, requests_per_unit: 2}}",
        "&whole {key: c, rate_limit: {requests_per_unit: 3, <<: *base}}",
        "{<<: *whole, key: d, rate_limit: {unit: minute}}",
    ];
    assert_eq!(
        meaning(load(&policy_text(&rules))),
        [
            "a: 1 per 1h, gcra, burst 1",
            "b: 2 per 1h, gcra, burst 2",
            "c: 1 per 1h, gcra, burst 1",
            "d: 1 per 1m, gcra, burst 1"
        ]
    );
}

#[test]
fn every_error_is_reported_at_once_with_its_place_and_fix() {
    let text = "domain: d\ndescriptors:\n  - key: a\n    rate_limit:\n      unit: minutes\n      request_per_unit: 5\n  - key: b\n    burst_limit: 5\n  - key: b\n";
    let expected = "\
policy.yaml:5:13: error: `unit` cannot be `minutes`
  fix: did you mean `minute`?
policy.yaml:6:7: error: unknown key `request_per_unit`
  fix: did you mean `requests_per_unit`?
policy.yaml:8:5: error: unknown key `burst_limit`
  fix: did you mean `burst`, inside `rate_limit`?
policy.yaml:9:5: error: `b` repeats the rule at policy.yaml:7:5
  fix: merge the two; several limits on one descriptor go under `rate_limits`";
    assert_eq!(load(text).diagnostics.to_string(), expected);
}

#[test]
fn each_fault_gets_one_error_that_names_it() {
    let limits = [
        ("requests_per_unit: 5", "has no period"),
        (
            "concurrent: 5, unit: hour",
            "a `concurrent` limit has no `unit`",
        ),
        (
            "concurrent: 5, ban: {after: 1, for: 1m}",
            "a `concurrent` limit has no `ban`",
        ),
        ("concurrent: 10001", "at most 10000"),
        ("concurrent: many", "whole number"),
        ("concurrent: 5, hold_for: 10", "a number and a unit"),
        (
            "unit: hour, requests_per_unit: 5, hold_for: 1m",
            "add `cost: reserved`",
        ),
        (
            "unit: hour, requests_per_unit: 5, cost: reserved, charge: always",
            "gets no receipt",
        ),
        (
            "unit: hour, requests_per_unit: 5, ban: 1m",
            "{after: 3, for: [1m, 15m]}",
        ),
        (
            "unit: hour, requests_per_unit: 5, ban: {after: 3}",
            "no `for`",
        ),
        (
            "unit: hour, requests_per_unit: 5, ban: {after: 0, for: 1m}",
            "after 1 to",
        ),
        (
            "unit: hour, requests_per_unit: 5, ban: {after: 3, for: []}",
            "1 to 16 lengths",
        ),
        (
            "unit: hour, requests_per_unit: 5, ban: {afer: 3, for: 1m}",
            "did you mean `after`",
        ),
        ("unlimited: true, ban: {after: 3, for: 1m}", "cannot ban"),
        (
            "unit: hour, requests_per_unit: 5, headers: {limit: 'a: b'}",
            "a header's name",
        ),
        (
            "unit: hour, requests_per_unit: 5, headers: {reset: Content-Length}",
            "a meaning of its own",
        ),
        ("unit: hour, requests_per_unit: -1", "whole number"),
        ("unit: hour, requests_per_unit: 1.5", "whole number"),
        ("unit: hour, requests_per_unit: 1000000000000001", "10^15"),
        ("unit: hour, period: 1h, requests_per_unit: 5", "keep one"),
        ("period: 10, requests_per_unit: 5", "a number and a unit"),
        (
            "unit: year, unit_multiplier: 11, requests_per_unit: 5",
            "between 1ms and 10y",
        ),
        ("unit: hour, requests_per_unit: 5, burst: 0", "write 1"),
        ("unit: hour, requests_per_unit: 0, burst: 5", "never refill"),
        (
            "unit: hour, requests_per_unit: 5, burst: 5, algorithm: fixed_window",
            "has no `burst`",
        ),
        (
            "unit: hour, requests_per_unit: 10001, algorithm: sliding_window_log",
            "sliding_window_counter",
        ),
        (
            "unit: hour, requests_per_unit: 5, algorithm: token-bucket",
            "did you mean `token_bucket`",
        ),
        (
            "unit: hour, requests_per_unit: 5, time_zone: UTC",
            "needs a fixed_window",
        ),
        (
            "unit: day, requests_per_unit: 5, time_zone: Paris",
            "unknown time zone",
        ),
        ("unit: hour, unlimited: true", "unlimited rule"),
        ("unlimited: true, name: \"a\\r\\nb\"", "control character"),
        (
            "unlimited: true, name: a, replaces: [{name: a}]",
            "replaces itself",
        ),
        ("unlimited: true, replaces: [{name: ''}]", "empty name"),
    ];
    let rules = [
        ("{value: x}", "has no `key`"),
        ("{kye: x}", "did you mean `key`"),
        ("user", "expected a mapping"),
        ("{key: k, burst: 5}", "inside `rate_limit`"),
        ("{key: k, colour: red}", "the keys here are"),
        ("{key: k, shadow_mode: 1}", "true or false"),
        (
            "{key: k, value: x, share_threshold: true}",
            "needs a wildcard",
        ),
        ("{key: k, value: x, regex: y}", "only one of"),
        ("{key: k, regex: 'a)|(b'}", "unopened group"),
        ("{key: k, regex: '(a{1000}){1000}'}", "10 MiB"),
        ("{key: k, cidr: [10.0.0.0/33]}", "not an address range"),
        ("{key: k, exempt: true, cidr: }", "`cidr` cannot be nothing"),
        (
            "{key: k, rate_limit: {unit: day, requests_per_unit: 1, notify_at: [1, 1.5]}}",
            "`notify_at` cannot be `1.5`",
        ),
        (
            "{key: k, rate_limit: {unit: [day], requests_per_unit: 1}}",
            "`unit` cannot be a list",
        ),
        ("{key: k, ipv6_prefix: 48}", "needs `cidr`"),
        ("{key: k, rate_limit: [{unlimited: true}]}", "`rate_limits`"),
        (
            "{key: k, rate_limits: [{unit: hour, requests_per_unit: 1}, {period: 60m, requests_per_unit: 2}]}",
            "share a counter",
        ),
        ("{key: k, descriptors: {key: j}}", "must be a list"),
    ];
    let limits =
        limits.map(|(limit, expected)| (format!("{{key: k, rate_limit: {{{limit}}}}}"), expected));
    for (rule, expected) in limits
        .into_iter()
        .chain(rules.map(|(rule, expected)| (rule.to_owned(), expected)))
    {
        assert_one(Severity::Error, &policy_text(&[&rule]), expected);
    }
    let files = [
        ("", "is empty"),
        ("apiVersion: v1\nkind: ConfigMap", "Kubernetes manifest"),
        ("# nothing\n", "is empty"),
        ("descriptors: []", "no `domain`"),
        ("domian: d", "did you mean `domain`"),
        ("a: b: c", ":1:5: not valid YAML"),
    ];
    files
        .into_iter()
        .for_each(|(text, expected)| assert_one(Severity::Error, text, expected));
}

#[test]
fn what_upstream_passes_in_silence_loads_with_a_warning() {
    let cases = [
        (
            &["{key: k, rate_limit: {unlimited: true, shadow_mode: true}}"][..],
            "move it beside `key`",
        ),
        (
            &["{key: k, rate_limit: {unit: hour}}"],
            "refuses everything",
        ),
        (
            &["{key: k, rate_limit: {unit: hour, requests_per_unit: 010}}"],
            "it means 8",
        ),
        (
            &["{key: k, rate_limit: ~, rate_limit: {unlimited: true}}"],
            "`rate_limits`",
        ),
        (&["{key: k}\n---\ndomain: other\n]"], "only the first"),
        (
            &["{key: k, value: '/a/*'}", "{key: k, value: '/a/*/b'}"],
            "can never match",
        ),
        (&["{key: 'x-*'}"], "matches only itself"),
        (&["{key: k}", "{key: k, value: '*'}"], "can never match"),
        (
            &["{key: k, value: '*'}", "{key: k, regex: x}"],
            "can never match",
        ),
        (
            &["{key: k, rate_limit: {unlimited: true, replaces: [{name: n}]}}"],
            "no limit has that name",
        ),
        (
            &[
                "{key: j, rate_limit: {unlimited: true, name: n}}",
                "{key: k, shadow_mode: on, rate_limit: {unlimited: true, replaces: [{name: n}]}}",
            ],
            "still switches off",
        ),
    ];
    cases
        .into_iter()
        .for_each(|(rules, expected)| assert_one(Severity::Warning, &policy_text(rules), expected));
}

#[test]
fn input_past_a_limit_is_refused() {
    let nested = |depth| {
        policy_text(&[&format!(
            "{}{{key: k}}{}",
            "{key: k, descriptors: [".repeat(depth),
            "]}".repeat(depth)
        )])
    };
    assert_eq!(load(&nested(31)).diagnostics.to_string(), "");
    assert_one(Severity::Error, &nested(32), "more than 32 deep");
    assert_one(Severity::Error, &nested(60), "more than 100 deep");
    let bomb: String = (1..40)
        .map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1))
        .collect();
    assert_one(
        Severity::Error,
        &format!("a0: &a0 x\n{bomb}"),
        "aliases written out",
    );
    assert_one(
        Severity::Error,
        &policy_text(&[&format!(
            "{{key: k, rate_limits: [{}]}}",
            "{unlimited: true},".repeat(17)
        )]),
        "at most 16",
    );

    let huge = tempfile::NamedTempFile::new().unwrap();
    huge.as_file().set_len(1 << 40).unwrap();
    assert!(
        Policy::load(&Source::new(huge.path()), &Defaults::default())
            .diagnostics
            .to_string()
            .contains("larger than 64 MiB")
    );
}

#[test]
fn a_folder_may_split_a_domain_and_is_read_in_order_of_name() {
    let folder = tempfile::tempdir().unwrap();
    let rule = |value| {
        policy_text(&[&format!(
            "{{key: k, value: '{value}', rate_limit: {{unlimited: true}}}}"
        )])
    };
    std::fs::create_dir(folder.path().join("b")).unwrap();
    for (name, value) in [
        ("c.YML", "c*"),
        ("b/inner.json", "b*"),
        ("a.yaml", "a*"),
        (".hidden.yaml", "a*"),
        ("a.yaml~", "a*"),
    ] {
        std::fs::write(folder.path().join(name), rule(value)).unwrap();
    }
    let load = || Policy::load(&Source::new(folder.path()), &Defaults::default());
    assert!(
        load()
            .diagnostics
            .to_string()
            .contains("a.yaml~: warning: this file is not read")
    );
    assert_eq!(
        meaning(load()),
        ["k=a*: unlimited", "k=b*: unlimited", "k=c*: unlimited"]
    );

    std::os::unix::fs::symlink("missing", folder.path().join("d.yaml")).unwrap();
    assert!(
        load()
            .into_result()
            .err()
            .unwrap()
            .to_string()
            .contains("d.yaml: error: cannot read it")
    );
}

#[test]
fn the_loader_reads_every_key_of_the_schema() {
    let schema = serde_json::to_value(spec::schema()).unwrap();
    let keys = |schema: &serde_json::Value| {
        schema["properties"]
            .as_object()
            .unwrap()
            .keys()
            .map(|key| format!("{key}: ~, "))
            .collect::<String>()
    };
    let (rule, limit) = (
        keys(&schema["definitions"]["Descriptor"]),
        keys(&schema["definitions"]["Limit"]),
    );
    let rule = rule.replace("key: ~", "key: k").replace(
        "rate_limit: ~",
        &format!(
            "rate_limit: {{{}}}",
            limit.replace("unlimited: ~", "unlimited: true")
        ),
    );
    let rule = rule.replace("cidr: ~, ", "").replace("regex: ~, ", "");
    let text = format!(
        "{{{}}}",
        keys(&schema)
            .replace("domain: ~", "domain: d")
            .replace("descriptors: ~", &format!("descriptors: [{{{rule}}}]"))
    );
    assert_eq!(load(&text).diagnostics.to_string(), "");
    assert_eq!(meaning(load(&text)), ["k: unlimited"]);
}

#[test]
fn a_value_that_was_meant_as_a_pattern_or_a_range_gets_a_warning() {
    let rule = |key, value| policy_text(&[&format!("{{key: '{key}', value: '{value}'}}")]);
    for pattern in [
        "^/docs/.*$",
        "/docs/.*",
        "/v[0-9]+/a",
        r"/users/\d+",
        "/(a|b)/c",
    ] {
        assert_one(Severity::Warning, &rule("path", pattern), "write `regex`");
    }
    for range in ["192.0.2.0/24", "2001:db8::/32"] {
        assert_one(
            Severity::Warning,
            &rule("remote_address", range),
            "write `cidr`",
        );
    }
    let meant = [
        ("masked_remote_address", "192.0.2.0/24"),
        ("rule-0-^a$", "rule-0-^a$"),
        ("host", "api.*"),
        ("remote_address", "192.0.2.1"),
        ("path", "/docs/*.html"),
    ];
    for (key, value) in meant {
        assert_eq!(load(&rule(key, value)).diagnostics.to_string(), "");
    }
}

#[test]
fn mistakes_in_plans_and_keys_are_named() {
    let with = |plans: &str, rule: &str| format!("{}plans: {{{plans}}}\n", policy_text(&[rule]));
    let free = "free: [{name: monthly, unit: month, requests_per_unit: 1}]";
    let errors = [
        (with(free, "{key: a, plan: fre}"), "did you mean `free`?"),
        (
            with(
                free,
                "{key: a, plan: free, rate_limit: {unit: day, requests_per_unit: 1}}",
            ),
            "both a plan and limits",
        ),
        (
            with("free: {unit: day}", "{key: a, plan: free}"),
            "a plan is a list of limits",
        ),
        (
            with(
                &free.replace("1}", "1, notify_at: [80]}"),
                "{key: a, plan: free}",
            ),
            "0.8",
        ),
        (
            with(free, "{key: a, plan: free}") + "keys: {a: {secrt: false}}",
            "did you mean `secret`?",
        ),
    ];
    for (text, expected) in errors {
        assert_one(Severity::Error, &text, expected);
    }
    let unlike = format!("{free}, pro: [{{name: monthly, period: 4w, requests_per_unit: 9}}]");
    assert_one(
        Severity::Warning,
        &with(&unlike, "{key: a, plan: free}"),
        "its usage starts afresh",
    );
}
