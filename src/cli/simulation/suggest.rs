//! `suggest`: limits that fit a log.

use std::process::ExitCode;

use anyhow::Result;

use super::format::Format;
use super::progress::Progress;
use crate::algorithm::Period;
use crate::cli::output::exit_code;
use crate::simulator::log::LogOptions;
use crate::simulator::suggest::suggest;

/// Suggest limits from a log, each with the callers and requests that it would have refused
///
/// Exits with 3 if it could not read some lines.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  penstock suggest --log access.log --descriptor remote_address
  penstock suggest --log access.log --descriptor remote_address --where path=/login --period 15m
  penstock suggest --log requests.csv --descriptor api_key=key --format html > report.html")]
#[command(mut_arg("log", |log| log.required(true)))]
#[command(mut_arg("descriptors", |descriptor| descriptor.required(true).help("What tells callers apart")))]
pub(in crate::cli) struct Suggest {
    #[command(flatten)]
    logs: LogOptions,
    /// The period of the limits
    #[arg(long, default_value = "1m")]
    period: Period,
    /// The domain of the policy that is written
    #[arg(long, default_value = "gateway")]
    domain: String,
    #[arg(long, default_value = "text")]
    format: Format,
}

impl Suggest {
    pub(super) fn run(&self) -> Result<ExitCode> {
        let mut progress = Progress::new();
        let suggestion = suggest(&self.logs, &self.domain, self.period, move |event| {
            progress.show(event)
        })?;
        self.format.print(&suggestion)?;
        Ok(exit_code(suggestion.log.unreadable == 0))
    }
}
