//! Runs Helm on the chart.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

use super::tools::{path, succeed, text, yaml};
use crate::support::Output;

pub const CHART: &str = "deploy/helm/penstock";

/// The commit of the last release, as in `scripts/test-upgrade`.
const RELEASE: &str = "7627005";

/// The most that the values of a ConfigMap, or of a Secret, may add up to.
pub const CONFIG_MAP_BYTES: usize = 1 << 20;

/// The chart and the values come after the arguments.
pub fn helm(arguments: &[&str], values: &Value) -> Output {
    helm_on(&path(CHART), arguments, values)
}

pub fn helm_on(chart: &Path, arguments: &[&str], values: &Value) -> Output {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, values.to_string()).unwrap();
    let mut command = Command::new("helm");
    command
        .args(arguments)
        .arg(chart)
        .args(["--namespace", "penstock", "--values"])
        .arg(file.path())
        .into()
}

/// The chart of the last release, from the repository's history.
pub fn released_chart() -> TempDir {
    let folder = TempDir::new().unwrap();
    let archive = NamedTempFile::new().unwrap();
    succeed(
        Command::new("git")
            .current_dir(path("."))
            .args(["archive", &format!("{RELEASE}:{CHART}"), "--output"])
            .arg(archive.path()),
    );
    succeed(
        Command::new("tar")
            .current_dir(&folder)
            .arg("-xf")
            .arg(archive.path()),
    );
    folder
}

/// What Helm says when it refuses to render these values.
#[track_caller]
pub fn refusal(values: &Value) -> String {
    let output = helm(&["template", "penstock"], values);
    assert_ne!(output.code, 0, "the chart accepts {values}");
    output.stderr
}

/// Checks pairs of values, in YAML, and a part of the message that refuses them.
#[track_caller]
pub fn assert_refused(cases: &[(&str, &str)]) {
    for (values, cause) in cases {
        let message = refusal(&yaml(values));
        assert!(message.contains(cause), "{values}: {message}");
    }
}

/// Turns on all that the chart can do.
pub fn everything() -> Value {
    yaml(include_str!("everything.yaml"))
}

pub fn policy(limit: u32) -> Value {
    let rule = format!(
        "{{key: user, rate_limit: {{period: 24h, algorithm: gcra, requests_per_unit: {limit}}}}}"
    );
    json!({"files": {"test.yaml": format!("domain: test\ndescriptors: [{rule}]\n")}})
}

/// Two files of this many bytes in all. A letter takes two, so counting letters falls short.
pub fn policy_of_size(bytes: usize) -> Value {
    let first = "# é\n".repeat(bytes / 10);
    let second = "#".repeat(bytes - first.len());
    json!({"files": {"a.yaml": first, "b.yaml": second}})
}

/// Kubernetes objects.
#[derive(Debug, PartialEq)]
pub struct Objects(pub Vec<Value>);

impl Objects {
    #[track_caller]
    pub fn render(values: &Value) -> Self {
        Self::render_as("penstock", values)
    }

    #[track_caller]
    pub fn render_as(release: &str, values: &Value) -> Self {
        let output = helm(&["template", release], values);
        assert_eq!(output.code, 0, "{}", output.stderr);
        Self(output.stdout.split("\n---\n").map(yaml).collect())
    }

    pub fn all(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |object| object["kind"] == kind)
    }

    #[track_caller]
    pub fn get(&self, kind: &str, name: &str) -> &Value {
        let found = self
            .0
            .iter()
            .find(|object| object["kind"] == kind && object["metadata"]["name"] == name);
        found.unwrap_or_else(|| panic!("there is no {kind} {name}"))
    }

    pub fn pod(&self) -> &Value {
        &self.all("Deployment").next().unwrap()["spec"]["template"]
    }

    /// The text of the settings file.
    pub fn settings(&self) -> &str {
        text(&self.get("ConfigMap", "penstock-settings")["data"]["settings.yaml"])
    }

    pub fn with_secret(mut self, name: &str, data: Value) -> Self {
        self.0
            .push(json!({"kind": "Secret", "metadata": {"name": name}, "stringData": data}));
        self
    }
}
