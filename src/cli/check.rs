//! `check`: what a policy says, without running it.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::output::{self, Format, say, table};
use super::settings::{environment, policies_under};
use crate::limiter::timeout_for;
use crate::model::text::{count, printable};
use crate::policy::{Diagnostic, Loaded, Node, Policy, Rule, RuleSummary, Severity};
use crate::service::Settings;

/// Validate policies, and list their limits
///
/// Exits with 1 if one has errors.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  penstock check policy.yaml
  penstock check policies/ --format json
  penstock check --strict --quiet values.yaml manifests/*.yaml")]
pub(super) struct Check {
    /// Each is a policy file, a folder of files that make one policy, or manifests or Helm values with policies inside
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Exit with 1 on a warning too
    #[arg(long)]
    strict: bool,
    /// Print only errors and warnings
    #[arg(long, short, conflicts_with = "format")]
    quiet: bool,
    /// The service's settings file, for the defaults that it sets
    #[arg(long, value_name = "FILE", env = "PENSTOCK_CONFIG")]
    config: Option<PathBuf>,
    #[arg(long, default_value = "text")]
    format: Format,
}

impl Check {
    pub(super) fn run(self) -> Result<ExitCode> {
        let (settings, _) = Settings::default().load(self.config.as_deref(), &environment())?;
        let policies: Vec<_> = self
            .paths
            .iter()
            .flat_map(|path| policies_under(&settings, path))
            .collect();
        ensure!(
            !policies.is_empty(),
            "there is no policy in these manifests or values"
        );
        let passes = policies.iter().all(|(_, loaded)| self.passes(loaded));

        if self.format == Format::Json {
            let loaded = || policies.iter().map(|(_, loaded)| loaded);
            let diagnostics: Vec<_> = loaded()
                .flat_map(|loaded| loaded.diagnostics.iter())
                .map(as_json)
                .collect();
            let rules: Vec<_> = loaded()
                .filter_map(|loaded| loaded.policy.as_ref())
                .flat_map(summaries)
                .collect();
            output::json(&json!({"valid": passes, "diagnostics": diagnostics, "rules": rules}))?;
        } else {
            for (index, (name, loaded)) in policies.iter().enumerate() {
                // Errors name their own place.
                let needs_its_name =
                    policies.len() > 1 || (passes && self.paths != [Path::new(name)]);
                if needs_its_name && !self.quiet {
                    let gap = if index > 0 { "\n" } else { "" };
                    say(format_args!("{gap}{}:", printable(name, 400)))?;
                }
                self.print(loaded)?;
            }
        }
        Ok(if passes {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }

    fn passes(&self, loaded: &Loaded) -> bool {
        let has_warnings = loaded.diagnostics.iter().next().is_some();
        loaded.policy.is_some() && !(self.strict && has_warnings)
    }

    fn print(&self, loaded: &Loaded) -> Result<()> {
        for diagnostic in loaded.diagnostics.iter() {
            eprintln!("{diagnostic}");
        }
        if self.quiet {
            return Ok(());
        }
        let number_of = |severity, noun| count(loaded.diagnostics.of(severity).count(), noun);
        let warnings = number_of(Severity::Warning, "warning");
        let Some(policy) = loaded.policy.as_ref().filter(|_| self.passes(loaded)) else {
            eprintln!("{}, {warnings}", number_of(Severity::Error, "error"));
            return Ok(());
        };
        let others = policy
            .nodes()
            .iter()
            .filter_map(|node| policy.summarize_without_limits(node));
        let row = |rule: RuleSummary| [rule.domain, rule.path, rule.limit, rule.notes.join("; ")];
        say(table(
            ["DOMAIN", "DESCRIPTOR", "LIMIT", "NOTES"],
            summaries(policy).chain(others).map(row),
        ))?;
        let limits = count(policy.rule_count(), "limit");
        let domains = count(policy.domains().len(), "domain");
        say(format_args!("\nValid: {limits} in {domains}, {warnings}"))
    }
}

fn as_json(diagnostic: &Diagnostic) -> Value {
    json!({
        "file": *diagnostic.file,
        "line": diagnostic.at.line,
        "column": diagnostic.at.column,
        "severity": diagnostic.severity,
        "message": diagnostic.message,
        "fix": diagnostic.fix,
    })
}

fn summaries(policy: &Policy) -> impl Iterator<Item = RuleSummary> {
    policy
        .rules()
        .map(|(node, rule)| summary(policy, node, rule))
}

pub(super) fn summary(policy: &Policy, node: &Node, rule: &Rule) -> RuleSummary {
    let mut summary = policy.summarize(node, rule);
    if let Some(delay) = rule
        .limit
        .as_ref()
        .map(|(limit, _)| limit.longest_delay())
        .filter(|delay| *delay > 0)
    {
        let seconds = timeout_for(Duration::from_micros(delay)).as_secs_f64();
        summary.notes.push(format!(
            "its whole queue needs an Envoy timeout of {seconds}s"
        ));
    }
    summary
}
