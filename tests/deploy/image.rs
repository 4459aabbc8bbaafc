//! What can be known of the image without building it.

use std::process::Command;

use tempfile::TempDir;

use super::helm::policy;
use super::pod::relocate;
use super::tools::{path, read, succeed, text, write, yaml};
use crate::support::{BINARY, Penstock};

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

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the whole repository"]
async fn the_default_command_serves_a_mounted_policy() {
    let (dockerfile, root) = (read("deploy/Dockerfile"), TempDir::new().unwrap());
    let words = dockerfile
        .lines()
        .find_map(|line| line.strip_prefix("CMD "))
        .unwrap();
    let words: Vec<String> = serde_json::from_str(words).unwrap();
    write(
        &root.path().join("etc/penstock/policy/test.yaml"),
        text(&policy(3)["files"]["test.yaml"]),
    );
    let mut command = Command::new(BINARY);
    command
        .env_clear()
        .args(words[1..].iter().map(|word| relocate(word, root.path())));
    let penstock = Penstock::start(
        command.args(["--admin=127.0.0.1:0", "--log-format=json"]),
        root,
    );
    assert_eq!(penstock.passing(5, "user", "a").await, 3);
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
