//! Running other programs, and reading the repository's files.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::support::Output;
pub use crate::support::yaml;

pub fn path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

pub fn read(relative: &str) -> String {
    std::fs::read_to_string(path(relative)).unwrap_or_else(|error| panic!("{relative}: {error}"))
}

pub fn write(path: &Path, text: impl AsRef<[u8]>) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, text).unwrap();
}

#[track_caller]
pub fn succeed(command: &mut Command) -> Output {
    let output = Output::from(&mut *command);
    assert_eq!(
        output.code, 0,
        "{command:?}\n{}{}",
        output.stdout, output.stderr
    );
    output
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value
        .as_str()
        .unwrap_or_else(|| panic!("{value} is not text"))
}

/// A missing list is an empty one.
pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The item of a list that has this `name`.
#[track_caller]
pub fn named<'a>(items: &'a Value, name: &Value) -> &'a Value {
    list(items)
        .iter()
        .find(|item| item["name"] == *name)
        .unwrap_or_else(|| panic!("{items} lacks {name}"))
}

#[track_caller]
pub fn replace(text: &str, from: &str, to: &str) -> String {
    assert!(text.contains(from), "there is no {from:?} in {text}");
    text.replace(from, to)
}
