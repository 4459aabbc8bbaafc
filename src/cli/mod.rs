//! The commands, and where settings come from.

mod admin;
mod arguments;
mod ask;
mod bench;
mod check;
mod connect;
mod descriptor;
mod destination;
mod entrypoint;
mod explain;
mod output;
mod serve;
mod settings;
mod simulation;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use self::output::say;
use crate::model::certificates::explained;
use crate::policy::Diagnostics;

/// An exact, fast rate-limit decision service for Envoy.
#[derive(Parser)]
#[command(
    name = "penstock",
    version,
    max_term_width = 110,
    after_help = "Start with `penstock demo`."
)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Demo(serve::Demo),
    Serve(serve::Serve),
    Check(check::Check),
    Explain(explain::Explain),
    Connect(connect::Connect),
    Ask(ask::Ask),
    Inspect(admin::Inspect),
    Reset(admin::Reset),
    Grant(admin::Grant),
    Revoke(admin::Revoke),
    Grants(admin::Grants),
    Usage(admin::Usage),
    Top(admin::Top),
    #[command(flatten)]
    Simulation(simulation::Command),
    Bench(bench::Bench),
    /// Serve with the environment variables of envoyproxy/ratelimit
    ///
    /// Starting the binary under the name `ratelimit` does the same.
    #[command(
        after_help = "Example:\n  REDIS_SOCKET_TYPE=tcp REDIS_URL=redis:6379 RUNTIME_ROOT=/data penstock drop-in"
    )]
    DropIn,
    #[command(hide = true)]
    Entrypoint(entrypoint::Entrypoint),
    /// Print the JSON Schema of policy files, for editors
    #[command(after_help = "Example:\n  penstock schema > policy.schema.json")]
    Schema,
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(penstock completions bash)")]
    Completions {
        shell: clap_complete::Shell,
    },
}

pub fn main() -> ExitCode {
    crate::net::install_crypto_provider();
    run(parse(std::env::args_os().collect())).unwrap_or_else(|error| {
        if error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        match error.downcast_ref::<Diagnostics>() {
            Some(diagnostics) => eprintln!("{diagnostics}"),
            None => eprintln!("error: {}", explained(error)),
        }
        ExitCode::FAILURE
    })
}

fn parse(command_line: Vec<OsString>) -> Command {
    // Upstream ignores its arguments, and some manifests pass a stray one.
    let program = command_line.first().map(Path::new);
    if program.is_some_and(|program| program.ends_with("ratelimit")) {
        return Command::DropIn;
    }
    Cli::parse_from(command_line).command
}

fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Demo(demo) => demo.run(),
        Command::Serve(serve) => serve.run(),
        Command::Check(check) => check.run(),
        Command::Explain(explain) => explain.run(),
        Command::Connect(connect) => connect.run(),
        Command::Ask(ask) => ask.run(),
        Command::Inspect(inspect) => inspect.run(),
        Command::Reset(reset) => reset.run(),
        Command::Grant(grant) => grant.run(),
        Command::Revoke(revoke) => revoke.run(),
        Command::Grants(grants) => grants.run(),
        Command::Usage(usage) => usage.run(),
        Command::Top(top) => top.run(),
        Command::Simulation(command) => command.run(),
        Command::Bench(bench) => bench.run(),
        Command::DropIn => serve::drop_in(),
        Command::Entrypoint(entrypoint) => run(parse(entrypoint.command_line())),
        Command::Schema => output::json(&crate::policy::spec::schema()).map(|()| ExitCode::SUCCESS),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "penstock", &mut script);
            say(String::from_utf8(script)?).map(|()| ExitCode::SUCCESS)
        }
    }
}
