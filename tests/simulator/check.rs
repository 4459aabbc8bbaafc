//! `check` in a user's CI: several paths, and policies inside other files.

use serde_json::json;

use crate::support::Output;
use crate::{assert_fails, assert_has, with_files};

const GOOD: &str = "domain: shop\ndescriptors:\n  - key: user\n    rate_limit: {unit: hour, requests_per_unit: 9}\n";

fn check(file: &str, options: &str) -> Output {
    with_files(
        &[("file.yaml", file.as_bytes())],
        &format!("check file.yaml {options}"),
    )
}

fn indented(text: &str, columns: usize) -> String {
    text.lines()
        .map(|line| format!("{:columns$}{line}\n", ""))
        .collect()
}

/// Each with the line and the column at which the policy starts.
fn wrapped(policy: &str) -> [(String, usize, usize); 3] {
    let others = "apiVersion: v1\nkind: Service\n---\napiVersion: v1\nkind: ConfigMap\ndata: {site.yaml: 'domain: shop.example'}\n---\n";
    [
        (
            format!(
                "{others}apiVersion: v1\nkind: ConfigMap\ndata:\n  README: Hello\n  shop.yaml: |\n{}",
                indented(policy, 4)
            ),
            13,
            5,
        ),
        (
            format!(
                "replicas: 1\npolicy:\n  files:\n    shop.yaml: |-\n{}",
                indented(policy, 6)
            ),
            5,
            7,
        ),
        (
            format!(
                "apiVersion: v1\nkind: List\nitems:\n  - data:\n      shop.yaml: |\n{}",
                indented(policy, 8)
            )
            .replace('\n', "\r\n"),
            6,
            9,
        ),
    ]
}

#[test]
fn policies_inside_manifests_and_values_are_checked_at_their_own_lines() {
    for (file, ..) in wrapped(GOOD) {
        assert_has(
            &check(&file, "--strict").stdout,
            "Valid: 1 limit in 1 domain",
        );
    }
    for (file, line, column) in wrapped(&GOOD.replace("rate_limit", "rate_limt")) {
        let output = check(&file, "");
        assert_fails(
            &output,
            &format!(
                "file.yaml:{}:{}: error: unknown key `rate_limt`",
                line + 3,
                column + 4
            ),
        );
        assert_has(&output.stderr, "1 error,");
    }
    let as_helm_renders =
        json!({"apiVersion": "v1", "data": {"shop.yaml": GOOD.replace("hour", "huor")}});
    assert_fails(
        &check(&as_helm_renders.to_string(), ""),
        "file.yaml[shop.yaml]:4:24: error",
    );
    assert_fails(
        &check("apiVersion: v1\nkind: Service", ""),
        "there is no policy",
    );
    let unread = wrapped(GOOD)[1].0.replace("shop.yaml", "shop");
    assert_has(
        &check(&unread, "").stderr,
        "would not read a file named `shop`",
    );
}

#[test]
fn what_stands_beside_a_policy_is_not_taken_for_one() {
    let good = &wrapped(GOOD)[0].0;
    let dashboard = include_str!("../../deploy/helm/penstock/files/dashboard.json");
    let as_applied = json!({"apiVersion": "v1", "data": {"shop.yaml": GOOD}}).to_string();
    for other in [
        json!({"apiVersion": "v1", "data": {"penstock.json": dashboard}}),
        json!({"apiVersion": "v1", "metadata": {"annotations": {"last-applied-configuration": as_applied}}}),
    ] {
        assert_eq!(check(&format!("{good}---\n{other}"), "--strict").code, 0);
    }
    let with_a_domain = format!("domain: shop.example\n{}", wrapped(GOOD)[1].0);
    assert_has(&check(&with_a_domain, "--strict").stdout, "file.yaml:5:");
    let values = include_str!("../../deploy/helm/penstock/values.yaml");
    assert_fails(
        &check(values, ""),
        "there is no policy in these manifests or values",
    );
}

#[test]
fn a_broken_policy_beside_a_good_one_is_not_passed_over() {
    let good = &wrapped(GOOD)[0].0;
    for (other, cause) in [
        (
            good.replace("shop.yaml: |", "shop.yaml:"),
            "put `|` after its name",
        ),
        (
            good.replace("    domain", "    domian")
                .replace("descriptors", "descripters"),
            "unknown key `domian`",
        ),
        (GOOD.to_owned(), "this policy stands among manifests"),
    ] {
        assert_fails(&check(&format!("{good}---\n{other}"), "--quiet"), cause);
    }
}

#[test]
fn each_path_is_checked_and_strict_fails_on_a_warning() {
    let (values, doubtful) = (&wrapped(GOOD)[1].0, GOOD.replace(": 9", ": 011"));
    let files = [
        ("a.yaml", GOOD),
        ("values.yaml", values),
        ("service.yaml", "apiVersion: v1"),
        ("b.yaml", &doubtful),
    ];
    let check = |options: &str| {
        with_files(
            &files.map(|(name, text)| (name, text.as_bytes())),
            &format!("check {options}"),
        )
    };
    let quiet = check("--quiet --strict a.yaml values.yaml service.yaml");
    assert_eq!((quiet.code, &*quiet.stdout, &*quiet.stderr), (0, "", ""));
    let all = check("a.yaml b.yaml values.yaml");
    assert_eq!((all.code, all.stdout.matches("Valid: ").count()), (0, 3));
    assert_fails(
        &check("--quiet --strict a.yaml b.yaml"),
        "b.yaml:4:30: warning",
    );
    assert_fails(
        &check("--quiet missing.yaml a.yaml"),
        "missing.yaml: error: cannot read it",
    );
    assert_eq!(
        check("--strict --format json a.yaml b.yaml").json()["valid"],
        false
    );
}

#[test]
fn a_no_break_space_is_named() {
    for (usual, pasted, place) in [
        ("key: ", "key:\u{a0}", "3:9"),
        ("key:", "key\u{a0}:", "3:8"),
        ("  - ", "\u{a0}\u{a0}- ", "3:1"),
        ("descriptors:", "descriptors:\u{a0}", "2:13"),
    ] {
        let output = check(&GOOD.replace(usual, pasted), "");
        assert_fails(
            &output,
            &format!("{place}: error: this is a no-break space"),
        );
        assert_has(&output.stderr, "1 error,");
    }
    assert_has(
        &check(&GOOD.replace("user", "user\u{a0}"), "").stderr,
        "warning: this no-break space",
    );
    let harmless = format!(
        "# A note:\u{a0}here\n{}",
        GOOD.replace("user", "\"a:\u{a0}b\"")
    );
    assert_eq!(check(&harmless, "--strict").code, 0);
}
