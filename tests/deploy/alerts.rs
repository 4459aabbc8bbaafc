//! The alert rules and their runbook.

use std::process::Command;

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::tools::{list, path, read, succeed, text, write, yaml};

pub const RULES: &str = "deploy/helm/penstock/files/alerts.yaml";

pub fn rules() -> Vec<Value> {
    list(&yaml(&read(RULES))["groups"])
        .iter()
        .flat_map(|group| list(&group["rules"]))
        .cloned()
        .collect()
}

/// Each story in `alerts.yaml` becomes a promtool test: quiet, then firing, then quiet again.
#[test]
#[ignore = "needs promtool"]
fn each_alert_fires_and_clears() {
    let stories = yaml(include_str!("alerts.yaml"));
    assert_eq!(stories.as_object().unwrap().len(), rules().len());
    let test = |rule: &Value| {
        let (name, mut labels) = (text(&rule["alert"]), rule["labels"].clone());
        let story = stories
            .get(name)
            .unwrap_or_else(|| panic!("{name} has no story"));
        labels["job"] = "penstock".into();
        story["labels"]
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(label, value)| labels[label] = value.clone());
        let annotations = json!({
            "summary": story.get("summary").unwrap_or(&rule["annotations"]["summary"]),
            "runbook": format!("docs/runbook.md#{}", name.to_lowercase()),
        });
        let firing = json!([{"exp_labels": labels, "exp_annotations": annotations}]);
        let checks = [
            ("29m", json!([])),
            ("31m", json!([])),
            ("59m", firing),
            ("89m", json!([])),
        ]
        .map(|(time, alerts)| json!({"eval_time": time, "alertname": name, "exp_alerts": alerts}));
        let series = story["series"].as_object().unwrap().iter();
        let series: Vec<_> = series
            .map(|(series, values)| json!({"series": series, "values": values}))
            .collect();
        json!({"name": name, "interval": "1m", "input_series": series, "alert_rule_test": checks})
    };
    let (file, tests) = (
        NamedTempFile::new().unwrap(),
        rules().iter().map(test).collect::<Vec<_>>(),
    );
    write(
        file.path(),
        json!({"rule_files": [path(RULES)], "tests": tests}).to_string(),
    );
    succeed(
        Command::new("promtool")
            .args(["test", "rules"])
            .arg(file.path()),
    );
}

#[test]
#[ignore = "needs the whole repository"]
fn the_runbook_has_an_entry_for_each_alert() {
    let (runbook, rules) = (read("docs/runbook.md"), rules());
    let entries: Vec<_> = runbook
        .lines()
        .filter_map(|line| line.strip_prefix("### "))
        .collect();
    assert_eq!(
        entries,
        rules
            .iter()
            .map(|rule| text(&rule["alert"]))
            .collect::<Vec<_>>()
    );
}
