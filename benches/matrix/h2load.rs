//! Load over plain HTTP, and through a proxy.

use std::process::Command;

use crate::{Matrix, median};

/// The median of the requests a second. `arguments` are split at spaces.
pub fn rate(matrix: &Matrix, arguments: &str) -> f64 {
    median((0..matrix.runs).map(|_| run(matrix, arguments)))
}

pub fn run(matrix: &Matrix, arguments: &str) -> f64 {
    let mut h2load = Command::new("h2load");
    h2load
        .args(["-D", &matrix.seconds.to_string()])
        .args(arguments.split(' '));
    let report = String::from_utf8(h2load.output().unwrap().stdout).unwrap();
    assert!(report.contains(" 0 4xx, 0 5xx"), "{report}");
    let (before, _) = report.split_once(" req/s").unwrap();
    before.rsplit(' ').next().unwrap().parse().unwrap()
}
