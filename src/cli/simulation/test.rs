//! `test`: holds a policy to the answers that its author expects.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use serde_json::json;

use crate::cli::output::{Format, exit_code, json, say};
use crate::cli::settings::{environment, policy_under};
use crate::model::text::{count, printable};
use crate::service::Settings;
use crate::simulator::cases;

/// Run a file of requests, waits and expected answers against a policy, on a simulated clock
///
/// Exits with 3 if a case fails, and with 1 if the policy or the file has errors.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  penstock test policy.yaml cases.yaml")]
pub(in crate::cli) struct Test {
    /// A policy file, or a folder of them
    policy: PathBuf,
    /// A YAML file of cases
    cases: PathBuf,
    /// The service's settings file, for the defaults that it sets
    #[arg(long, value_name = "FILE", env = "PENSTOCK_CONFIG")]
    config: Option<PathBuf>,
    #[arg(long, default_value = "text")]
    format: Format,
}

impl Test {
    pub(super) fn run(&self) -> Result<ExitCode> {
        let (settings, _) = Settings::default().load(self.config.as_deref(), &environment())?;
        let policy = Arc::new(policy_under(&settings, &self.policy)?.into_result()?);
        let cases = cases::read(&self.cases, &policy)?;
        let runtime = crate::net::runtime()?;
        let run = |case| runtime.block_on(cases::run(case, &policy, &settings.engine));
        let outcomes: Vec<_> = cases.iter().map(run).collect();
        let failed = outcomes
            .iter()
            .filter(|outcome| outcome.failure.is_some())
            .count();

        if self.format == Format::Json {
            json(&json!({"passed": failed == 0, "cases": outcomes}))?;
            return Ok(exit_code(failed == 0));
        }
        for outcome in &outcomes {
            let name = printable(&outcome.name, 200);
            match &outcome.failure {
                None => say(format_args!("ok      {name}"))?,
                Some(failure) => say(format_args!(
                    "FAILED  {name}\n  {}:{}: {}",
                    self.cases.display(),
                    failure.line,
                    failure.message
                ))?,
            }
        }
        say(format_args!(
            "\n{}, {failed} failed",
            count(outcomes.len(), "case")
        ))?;
        Ok(exit_code(failed == 0))
    }
}
