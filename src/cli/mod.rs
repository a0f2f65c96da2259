//! Flags and subcommands.

mod crds;
mod files;
mod flags;
mod following;
mod hub;
mod lint;
mod migrate;
mod offline;
mod pack;
mod plan;
mod reader;
mod render;
mod rollout;
mod run;
mod status;
mod table;
mod value_enums;

use std::io::{ErrorKind, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::builder::BoolishValueParser;
use clap::{ArgAction, CommandFactory, FromArgMatches, Parser};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use self::hub::SetFlags;
use self::rollout::Switch;
use crate::api::rbac;
use crate::client::check_timings;
use crate::payload::to_yaml;

const NAME: &str = "outfitter";
/// The file name under which kubectl finds a plugin.
const PLUGIN: &str = "kubectl-outfitter";

/// Distributes addons from a Kubernetes management cluster to its workload clusters.
#[derive(Parser)]
#[command(name = NAME, version)]
#[command(after_help = "Every flag is also a variable: --log-level is OUTFITTER_LOG_LEVEL.")]
enum Command {
    /// Run the daemon against a management cluster
    Run(Box<run::RunArguments>),
    /// Show what has reached which cluster, and why not
    Status(status::StatusArguments),
    /// Show what applying sets and sources would do to the fleet, and change nothing
    Plan(Box<plan::PlanArguments>),
    /// Let an AddonSet's waiting withdrawals go ahead
    Approve(SetFlags),
    /// Open the next stage of an AddonSet that waits for a promotion
    Promote(SetFlags),
    /// Return all clusters of an AddonSet to an earlier revision, at once
    Rollback(rollout::RollbackArguments),
    /// Stop a set from changing anything on any cluster
    Suspend(SetFlags),
    /// Let a suspended set go on
    Resume(SetFlags),
    /// Try an AddonSet's newest revision again where it has failed
    Retry(SetFlags),
    /// Check an AddonSet's sources at their origins now
    Refresh(SetFlags),
    /// List an AddonSet's revisions, or compare two
    History(rollout::HistoryArguments),
    /// Replace a ClusterResourceSet or HelmChartProxy with an AddonSet, leaving its objects in place
    Migrate(migrate::MigrateArguments),
    /// Turn manifests or a chart into a set and its sources
    Pack(pack::PackArguments),
    /// Check manifests, sources and sets, offline
    Lint(lint::LintArguments),
    /// Print what an AddonSet delivers or a Composition composes, without a hub
    Render(Box<render::RenderArguments>),
    /// Print the CRDs, or list their groups
    Crds(crds::CrdsArguments),
    /// Print the ClusterRole that the daemon needs
    Rbac {
        /// Print the further one that --enable-compositions needs
        #[arg(long)]
        compositions: bool,
    },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

/// Runs the command line.
///
/// The exit code is 0 for success, 1 if the answer is no or the daemon failed, and 2 if a command
/// could not be carried out.
#[must_use]
pub fn main() -> ExitCode {
    let matches = definition().get_matches();
    let command = Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let code_on_error = if matches!(command, Command::Run(_)) {
        1
    } else {
        2
    };
    match carry_out(command) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(1),
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(code_on_error)
        }
    }
}

/// Returns whether the command's answer is yes. A command that answers no question returns `true`.
fn carry_out(command: Command) -> anyhow::Result<bool> {
    check_timings()?;
    match command {
        Command::Run(arguments) => run::run(*arguments).map(|()| true),
        Command::Status(arguments) => status::run(&arguments),
        Command::Plan(arguments) => plan::run(*arguments),
        Command::Approve(set) => rollout::approve(&set),
        Command::Promote(set) => rollout::promote(&set),
        Command::Rollback(arguments) => rollout::rollback(&arguments),
        Command::Suspend(set) => rollout::switch(&set, Switch::Suspend).map(|()| true),
        Command::Resume(set) => rollout::switch(&set, Switch::Resume).map(|()| true),
        Command::Retry(set) => rollout::retry(&set),
        Command::Refresh(set) => rollout::refresh(&set),
        Command::History(arguments) => rollout::history(&arguments).map(|()| true),
        Command::Migrate(arguments) => migrate::run(&arguments).map(|()| true),
        Command::Pack(arguments) => pack::run(arguments).map(|()| true),
        Command::Lint(arguments) => lint::run(arguments),
        Command::Crds(arguments) => crds::run(arguments).map(|()| true),
        Command::Render(arguments) => render::run(*arguments).map(|()| true),
        Command::Rbac { compositions } => {
            let role = if compositions {
                rbac::composition_role()
            } else {
                rbac::cluster_role()
            };
            print_yaml(&[role]).map(|()| true)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut definition(), NAME, &mut script);
            print(&String::from_utf8_lossy(&script)).map(|()| true)
        }
    }
}

/// The command line, with an environment variable for every flag.
fn definition() -> clap::Command {
    let command =
        Command::command().mut_subcommands(|subcommand| subcommand.mut_args(with_variable));
    let program = std::env::args_os().next().unwrap_or_default();
    if Path::new(&program).ends_with(PLUGIN) {
        command.bin_name("kubectl outfitter")
    } else {
        command
    }
}

fn with_variable(flag: clap::Arg) -> clap::Arg {
    let Some(long) = flag.get_long() else {
        return flag;
    };
    let variable = format!("OUTFITTER_{}", long.to_uppercase().replace('-', "_"));
    let is_switch = matches!(flag.get_action(), ArgAction::SetTrue);
    let flag = flag.env(variable).hide_env(true);
    if is_switch {
        // A variable may then say `1` or `yes` as well as `true`.
        flag.value_parser(BoolishValueParser::new())
    } else {
        flag
    }
}

/// Writes to standard output. A reader that has had enough, such as `head`, is no error.
fn print(text: &str) -> anyhow::Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

fn print_yaml(documents: &[serde_json::Value]) -> anyhow::Result<()> {
    let documents: Result<Vec<_>, _> = documents.iter().map(to_yaml).collect();
    print(&format!("---\n{}", documents?.join("---\n")))
}

/// For example `1 error` or `2 errors`.
fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// For example `a, b, c and 2 more`.
fn some_of(names: &[impl AsRef<str>], most: usize) -> String {
    let first = names
        .iter()
        .take(most)
        .map(AsRef::as_ref)
        .collect::<Vec<_>>()
        .join(", ");
    if names.len() > most {
        format!("{first} and {} more", names.len() - most)
    } else {
        first
    }
}

fn wants_colour() -> bool {
    std::io::stdout().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// It draws only on a terminal, and leaves nothing behind.
fn progress_bar(length: usize) -> anyhow::Result<ProgressBar> {
    let style = ProgressStyle::with_template("[{bar:30}] {pos}/{len} {elapsed}  {wide_msg}")?
        .progress_chars("=> ");
    Ok(ProgressBar::new(length as u64)
        .with_style(style)
        .with_finish(ProgressFinish::AndClear))
}
