//! `simulate` and `generate`.

mod generate;
mod progress;
mod simulate;
mod text;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    Simulate(Box<simulate::Simulate>),
    Generate(Box<generate::Generate>),
}

impl Command {
    pub(super) fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Simulate(simulate) => simulate.run(),
            Self::Generate(generate) => generate.run().map(|()| ExitCode::SUCCESS),
        }
    }
}
