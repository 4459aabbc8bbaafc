//! `simulate`: compare the algorithms, or replay a log.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};

use super::progress::Progress;
use super::text::Text;
use crate::cli::output::exit_code;
use crate::cli::output::{json, say};
use crate::cli::settings::load_policy;
use crate::model::text::printable;
use crate::policy::Policy;
use crate::simulator::document::{Document, Html, Markdown, Report};
use crate::simulator::{Allowance, Comparison, Traffic, replay};

const MOST_REQUESTS: u64 = 1_000_000;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Markdown,
    Html,
}

/// Compare the six algorithms on made-up traffic, or replay a log against a policy
///
/// No running service is touched. A replay exits with 3 if it could not read some lines.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  penstock simulate --preset flash_burst --limit 20 --period 60s --burst 20
  penstock simulate --preset boundary --limit 100 --period 1m --format html > report.html
  penstock simulate --policy policy.yaml --log requests.csv --descriptor api_key=key
  zcat access.log.gz | penstock simulate --policy policy.yaml --log - --descriptor remote_address")]
#[command(mut_group("replay", |group| group.requires("log")))]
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
    /// CSV, JSON Lines or Envoy's default access log; - reads standard input
    #[arg(long, value_name = "FILE", requires = "policy", conflicts_with_all = ["Allowance", "Traffic"], help_heading = "Replaying")]
    log: Option<PathBuf>,
    /// The service's settings file, for the defaults that it sets
    #[arg(
        long,
        value_name = "FILE",
        env = "PENSTOCK_CONFIG",
        help_heading = "Replaying"
    )]
    config: Option<PathBuf>,
    #[command(flatten, next_help_heading = "Replaying")]
    replay: replay::Options,
}

impl Simulate {
    pub(crate) fn run(&self) -> Result<ExitCode> {
        let (Some(policy), Some(log)) = (&self.policy, &self.log) else {
            self.print(&Comparison::new(
                self.allowance,
                &self.traffic,
                MOST_REQUESTS,
            )?)?;
            return Ok(ExitCode::SUCCESS);
        };
        let policy = load_policy(self.config.as_deref(), policy)?.into_result()?;
        let name = printable(log.as_os_str().as_encoded_bytes(), 200);
        let findings = self
            .replay(&policy, log)
            .with_context(|| format!("cannot replay {name}"))?;
        self.print(&findings)?;
        Ok(exit_code(findings.unreadable == 0))
    }

    fn replay(&self, policy: &Policy, log: &Path) -> Result<replay::Findings> {
        let (input, size): (Box<dyn Read>, _) = if log == Path::new("-") {
            (Box::new(std::io::stdin().lock()), None)
        } else {
            let file = File::open(log)?;
            let size = Some(file.metadata()?.len()).filter(|size| *size > 0);
            (Box::new(file), size)
        };
        let mut progress = Progress::new(size);
        replay::replay(policy, input, &self.replay, |event| progress.show(event))
    }

    fn print(&self, report: &(impl Report + serde::Serialize)) -> Result<()> {
        match self.format {
            Format::Text => say(Text::of(report)),
            Format::Json => json(report),
            Format::Markdown => say(Markdown::of(report)),
            Format::Html => say(Html::of(report)),
        }
    }
}
