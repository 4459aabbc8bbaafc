//! What can be known of the image without building it.

use std::process::Command;

use tempfile::TempDir;

use super::helm::policy;
use super::pod::relocate;
use super::tools::{path, read, succeed, text, write, yaml};
use crate::support::{BINARY, Output, Penstock};

#[test]
#[ignore = "needs the whole repository"]
fn the_build_context_holds_all_that_cargo_reads() {
    let (context, ignore) = (TempDir::new().unwrap(), read(".dockerignore"));
    let kept = ignore
        .lines()
        .filter_map(|line| line.strip_prefix('!'))
        .map(path)
        .filter(|path| path.exists());
    succeed(Command::new("cp").arg("-R").args(kept).arg(context.path()));
    let cargo = |arguments: &[&str], folder| {
        succeed(
            Command::new(env!("CARGO"))
                .args(arguments)
                .current_dir(folder),
        )
    };
    cargo(
        &["metadata", "--no-deps", "--format-version=1"],
        context.path().to_owned(),
    );

    // `scripts/test-package` shows that the package's files are enough for a build.
    let packaged = cargo(
        &["package", "--list", "--allow-dirty", "--offline"],
        path(""),
    )
    .stdout;
    let sources: Vec<_> = packaged
        .lines()
        .filter(|file| path(file).exists() && !file.ends_with(".md"))
        .collect();
    assert!(sources.contains(&"src/main.rs"));
    for file in sources {
        assert!(
            context.path().join(file).exists(),
            ".dockerignore leaves out {file}"
        );
    }
}

/// The entry point as a container would run it, with its files under `root`.
fn container(root: &TempDir, arguments: &[&str]) -> Command {
    let dockerfile = read("deploy/Dockerfile");
    let words = dockerfile
        .lines()
        .find_map(|line| line.strip_prefix("ENTRYPOINT "));
    let words: Vec<String> = serde_json::from_str(words.unwrap()).unwrap();
    let mut command = Command::new(BINARY);
    command
        .env_clear()
        .args(words[1..].iter().map(|word| relocate(word, root.path())));
    command.args(arguments);
    command
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the whole repository"]
async fn with_no_command_it_serves_a_mounted_policy_whatever_else_is_set() {
    let root = TempDir::new().unwrap();
    write(
        &root.path().join("etc/penstock/policy/test.yaml"),
        text(&policy(3)["files"]["test.yaml"]),
    );
    let mut command = container(&root, &[]);
    command.envs([
        ("PENSTOCK_ADMIN", "127.0.0.1:0"),
        ("PENSTOCK_LOG_FORMAT", "json"),
        ("REDIS_URL", "unrelated"),
    ]);
    let penstock = Penstock::start(&mut command, root);
    assert_eq!(penstock.passing(5, "user", "a").await, 3);
}

#[test]
#[ignore = "needs the whole repository"]
fn it_runs_a_command_or_stands_in_for_upstream() {
    let root = TempDir::new().unwrap();
    let as_upstream = "memcache is not supported";
    let cases: [(&[&str], _, _); 8] = [
        (&[], "memcache", as_upstream),
        (&["--quotaRateLimitServiceAddr=a"], "memcache", as_upstream),
        (&["/bin/ratelimit"], "memcache", as_upstream),
        (&["penstock", "drop-in"], "memcache", as_upstream),
        (
            &["penstock", "--version"],
            "memcache",
            env!("CARGO_PKG_VERSION"),
        ),
        (&["schema"], "memcache", "Penstock policy"),
        (&["--version"], "", env!("CARGO_PKG_VERSION")),
        (&[], "", "etc/penstock/policy: error: cannot read it"),
    ];
    for (arguments, backend, expected) in cases {
        let output = Output::from(container(&root, arguments).env("BACKEND_TYPE", backend));
        let said = output.stdout + &output.stderr;
        assert!(said.contains(expected), "{arguments:?}: {said}");
    }
}

#[test]
#[ignore = "needs the whole repository"]
fn versions_agree_with_cargo() {
    let version = env!("CARGO_PKG_VERSION");
    assert_eq!(
        yaml(&read("deploy/helm/penstock/Chart.yaml"))["appVersion"],
        version
    );
    for file in [
        "deploy/Dockerfile",
        "deploy/compose/compose.yaml",
        "deploy/envoy-gateway/values.yaml",
    ] {
        assert!(
            read(file).contains(&format!("penstock:{version}")),
            "{file}"
        );
    }
    for file in ["deploy/Dockerfile", ".github/workflows/ci.yaml"] {
        assert!(
            read(file).contains(&format!("rust:{}-", env!("CARGO_PKG_RUST_VERSION"))),
            "{file}"
        );
    }
}
