//! `simulate`, `suggest`, `test` and `generate`.

mod format;
mod generate;
mod progress;
mod simulate;
mod suggest;
mod test;
mod text;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    Simulate(Box<simulate::Simulate>),
    Suggest(Box<suggest::Suggest>),
    Test(test::Test),
    Generate(Box<generate::Generate>),
}

impl Command {
    pub(super) fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Simulate(simulate) => simulate.run(),
            Self::Suggest(suggest) => suggest.run(),
            Self::Test(test) => test.run(),
            Self::Generate(generate) => generate.run().map(|()| ExitCode::SUCCESS),
        }
    }
}
