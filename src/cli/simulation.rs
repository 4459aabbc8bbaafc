//! `simulate` and `generate`.

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub(super) enum Command {}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {}
    }
}
