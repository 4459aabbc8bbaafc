//! `simulate`, `suggest`, `test`, `check`, `generate`, and the simulator's endpoints.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

#[path = "../support/mod.rs"]
mod support;

mod access_logs;
mod cases;
mod check;
mod compare;
mod endpoints;
mod gateways;
mod generate;
mod logs;
mod real_logs;
mod replay;
mod suggest;

use serde_json::Value;

/// Runs a command line whose arguments hold no spaces.
fn penstock(line: &str) -> support::Output {
    support::run(&line.split_whitespace().collect::<Vec<_>>())
}

/// The same, in a new folder with these files.
fn with_files(files: &[(&str, &[u8])], line: &str) -> support::Output {
    let folder = tempfile::TempDir::new().unwrap();
    for (name, contents) in files {
        std::fs::write(folder.path().join(name), contents).unwrap();
    }
    let mut command = std::process::Command::new(support::BINARY);
    command
        .env_clear()
        .current_dir(&folder)
        .args(line.split_whitespace())
        .into()
}

/// One field of each object in a list.
fn each(list: &Value, field: &str) -> Value {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| item[field].clone())
        .collect()
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

#[track_caller]
fn assert_fails(output: &support::Output, cause: &str) {
    assert!(
        [1, 2].contains(&output.code) && output.stdout.is_empty(),
        "exit {}: {}",
        output.code,
        output.stdout
    );
    assert_has(&output.stderr, cause);
}
