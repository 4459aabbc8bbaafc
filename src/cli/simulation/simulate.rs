//! `simulate`: compare the algorithms, or replay a log.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::format::Format;
use super::progress::Progress;
use crate::cli::output::exit_code;
use crate::cli::settings::load_policy;
use crate::simulator::log::LogOptions;
use crate::simulator::{Allowance, Comparison, Traffic, replay};

const MOST_REQUESTS: u64 = 1_000_000;

/// Compare the six algorithms on made-up traffic, or replay a log against a policy
///
/// No running service is touched. A replay exits with 3 if it could not read some lines.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  penstock simulate --preset flash_burst --limit 20 --period 60s --burst 20
  penstock simulate --preset boundary --limit 100 --period 1m --format html > report.html
  penstock simulate --policy policy.yaml --log requests.csv --descriptor api_key=key
  penstock simulate --policy policy.yaml --log access.log access.log.*.gz --where status=401")]
#[command(mut_group("replay", |group| group.requires("log")))]
#[command(mut_group("reading", |group| group.requires("log")))]
#[command(mut_arg("log", |log| log.requires("policy").conflicts_with_all(["Allowance", "Traffic"])))]
pub(in crate::cli) struct Simulate {
    #[arg(long, default_value = "text")]
    format: Format,
    #[command(flatten, next_help_heading = "Comparing")]
    allowance: Allowance,
    #[command(flatten)]
    traffic: Traffic,
    /// A policy file, or a folder of them
    #[arg(
        long,
        value_name = "PATH",
        requires = "log",
        help_heading = "Replaying"
    )]
    policy: Option<PathBuf>,
    /// The service's settings file, for the defaults that it sets
    #[arg(
        long,
        value_name = "FILE",
        env = "PENSTOCK_CONFIG",
        help_heading = "Replaying"
    )]
    config: Option<PathBuf>,
    #[command(flatten, next_help_heading = "Replaying")]
    logs: LogOptions,
    #[command(flatten, next_help_heading = "Replaying")]
    replay: replay::Options,
}

impl Simulate {
    pub(crate) fn run(&self) -> Result<ExitCode> {
        let Some(policy) = &self.policy else {
            self.format.print(&Comparison::new(
                self.allowance,
                &self.traffic,
                MOST_REQUESTS,
            )?)?;
            return Ok(ExitCode::SUCCESS);
        };
        let policy = load_policy(self.config.as_deref(), policy)?.into_result()?;
        let mut progress = Progress::new();
        let findings = replay::replay(&policy, &self.logs, &self.replay, move |event| {
            progress.show(event)
        })?;
        self.format.print(&findings)?;
        Ok(exit_code(findings.log.unreadable == 0))
    }
}
