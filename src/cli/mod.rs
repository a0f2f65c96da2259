//! Flags and subcommands.

mod crds;
mod run;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::Parser;

/// Distributes addons from a Kubernetes management cluster to its workload clusters.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Run the daemon against a management cluster
    Run(Box<run::Arguments>),
    /// Print CustomResourceDefinitions, or list their groups
    Crds(crds::Arguments),
}

/// Runs the command line. Exit codes: 0 for success, 1 for a failure, 2 for wrong arguments.
#[must_use]
pub fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Run(arguments) => run::run(*arguments),
        Command::Crds(arguments) => crds::run(arguments),
    };
    result.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

/// Writes to standard output. A reader that has had enough, such as `head`, is no error.
fn print(text: &str) -> anyhow::Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
