//! `check`, `explain`, `ask` and the help.

use clap::CommandFactory;
use serde_json::json;

use crate::support::{Output, Penstock, free_port, run};
use crate::yearly;

const POLICY: &str = "domain: shop
descriptors:
  - key: tenant
    descriptors:
      - {key: path, value: /api/*, rate_limit: {unit: second, requests_per_unit: 10, algorithm: leaky_bucket}}
  - {key: plan, rate_limit: {name: plan, unit: day, requests_per_unit: 5}}
  - {key: monitor, exempt: true}
";

fn on_policy(text: &str, command: &str, arguments: &[&str]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("p.yaml"), text).unwrap();
    std::process::Command::new(crate::support::BINARY)
        .current_dir(&folder)
        .args([command, "p.yaml"])
        .args(arguments)
        .into()
}

#[test]
fn check_lists_each_rule_with_its_algorithm() {
    let expected = "\
DOMAIN  DESCRIPTOR           LIMIT                                           NOTES
shop    tenant, path=/api/*  10 per 1s, leaky_bucket, burst 10               its whole queue needs an Envoy timeout of 0.925s
shop    plan                 5 per 1d, fixed_window, by the calendar in UTC  named plan
shop    monitor              exempt

Valid: 2 limits in 1 domain, 0 warnings
";
    let checked = on_policy(POLICY, "check", &[]);
    assert_eq!((checked.code, &*checked.stdout), (0, expected));

    let bad = on_policy(
        &POLICY.replace("exempt", "exmept"),
        "check",
        &["--format", "json"],
    );
    let error = json!({"file": "p.yaml", "line": 7, "column": 20, "severity": "error", "message": "unknown key `exmept`", "fix": "did you mean `exempt`?"});
    assert_eq!(
        (bad.code, bad.json()),
        (
            1,
            json!({"valid": false, "diagnostics": [error], "rules": []})
        )
    );
}

#[test]
fn explain_shows_the_rule_or_where_the_match_stopped() {
    let cases = [
        (
            &["shop", "tenant=a", "path=/api/x"][..],
            0,
            "path=/api/x  path=/api/*  p.yaml:5:9\n\nLimit: 10 per 1s, leaky_bucket",
        ),
        (&["shop", "monitor=a"], 0, "Exempt"),
        (
            &["shop", "other=a", "--limit", "7/hour"],
            0,
            "7 per 1h, gcra, burst 7; from the override",
        ),
        (
            &["shop", "tenant=a"],
            3,
            "under a further entry with key `path`",
        ),
        (
            &["shop", "tenant=a", "path=/"],
            3,
            "no rule for key `path` matches the value of entry 2",
        ),
        (&["shop", "Tenant=a"], 3, "did you mean `tenant`?"),
        (
            &["shop", "plan=a", "path=/"],
            3,
            "goes deeper than the policy",
        ),
        (&["shops", "plan=a"], 3, "no domain `shops`; it has `shop`"),
    ];
    for (arguments, code, said) in cases {
        let explained = on_policy(POLICY, "explain", arguments);
        assert!(
            explained.code == code && explained.stdout.contains(said),
            "{arguments:?}: {}",
            explained.stdout
        );
    }
}

#[test]
fn ask_makes_a_real_call_and_its_exit_code_is_the_verdict() {
    let penstock = Penstock::serve(&yearly(3), &[]);
    let ask =
        |more: &[&str]| run(&[&["ask", "test", "user=a", "--grpc", &penstock.grpc], more].concat());
    let both = ask(&[
        "--also",
        "tenant=b",
        "--also",
        "tenant=b,deeper=c",
        "--cost",
        "2",
        "--format",
        "json",
    ]);
    assert_eq!(
        json!([0, 1, 2].map(|index| both.json()["statuses"][index]["limitRemaining"].clone())),
        json!([1, 1, null])
    );
    let codes = [&[][..], &[], &["--refund", "--cost", "1"], &[]].map(|more| ask(more).code);
    assert_eq!(codes, [0, 3, 0, 0]);
    assert!(
        ask(&[])
            .stdout
            .starts_with("OVER_LIMIT\nRateLimit-Limit: 3\n")
    );

    let nobody = run(&[
        "ask",
        "test",
        "user=a",
        "--grpc",
        &format!("127.0.0.1:{}", free_port()),
    ]);
    assert!(
        nobody.code == 1 && nobody.stderr.contains("Connection refused"),
        "{}",
        nobody.stderr
    );
}

#[test]
fn every_command_has_an_example_and_completes() {
    let (cli, completions) = (
        penstock::cli::Cli::command(),
        run(&["completions", "bash"]).stdout,
    );
    cli.clone().debug_assert();
    for name in cli
        .get_subcommands()
        .filter(|command| !command.is_hide_set())
        .map(clap::Command::get_name)
    {
        assert!(
            run(&[name, "--help"])
                .stdout
                .contains(&format!("penstock {name}")),
            "{name}"
        );
        assert!(run(&[name, "--help"]).stdout.contains("Example"), "{name}");
        assert!(completions.contains(name), "{name}");
    }
}
