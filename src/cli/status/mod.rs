//! `outfitter status`

mod read;
mod rows;
mod table;

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use anyhow::ensure;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use self::rows::Row;
use super::hub::HubFlags;
use crate::fleet::{Client, Gate, Role};

const WAIT_POLL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Output {
    /// A line for every set on every cluster
    Wide,
    Json,
    Yaml,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// Show one cluster, and also the sets that do not select it
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// The namespace to show [default: the context's]
    #[arg(long, short)]
    namespace: Option<String>,
    /// Show every namespace
    #[arg(long, short = 'A')]
    all_namespaces: bool,
    /// The form of the output [default: a summary]
    #[arg(long, short, value_name = "FORMAT")]
    output: Option<Output>,
    /// Wait until everything shown is applied or paused; exit with 1 if the time runs out
    #[arg(long)]
    wait: bool,
    /// How long to wait
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    timeout: jiff::SignedDuration,
    #[command(flatten)]
    hub: HubFlags,
}

/// Says `false` only if a wait ran out.
#[tokio::main(flavor = "current_thread")]
pub async fn run(arguments: &Arguments) -> anyhow::Result<bool> {
    let config = arguments.hub.config().await?;
    let namespace =
        if arguments.all_namespaces { "" } else { arguments.namespace.as_ref().unwrap_or(&config.default_namespace) };
    let reader = read::Reader::new(Client::new(&config, Role::Workload, Gate::closed())?, namespace).await?;
    let look = async || {
        let snapshot = reader.read().await?;
        let rows = rows::rows(&snapshot, arguments.cluster.as_deref());
        if let Some(name) = &arguments.cluster {
            let exists = !rows.is_empty() || snapshot.clusters.iter().any(|it| it.metadata.name.as_ref() == Some(name));
            ensure!(exists, "there is no Cluster or config {name} in {}", scope(namespace));
        }
        anyhow::Ok((rows, snapshot.hidden))
    };

    let (began, bar) = (Instant::now(), progress_bar(arguments.wait)?);
    let (mut rows, hidden) = look().await?;
    // Right after an edit the daemon may not have noticed it, so a wait ends only when two looks agree.
    let mut was_done = false;
    while arguments.wait && !(was_done && is_done(&rows)) && began.elapsed() < arguments.timeout.unsigned_abs() {
        bar.set_length(rows.len() as u64);
        bar.set_position(rows.iter().filter(|row| row.state.is_final()).count() as u64);
        bar.set_message(table::counts(&rows));
        was_done = is_done(&rows);
        tokio::time::sleep(WAIT_POLL).await;
        rows = look().await?.0;
    }
    bar.finish_and_clear();

    for what in hidden {
        eprintln!("warning: you may not list {what}, so they are left out");
    }
    match arguments.output {
        Some(Output::Json) => super::print(&format!("{:#}\n", json!({"items": rows})))?,
        Some(Output::Yaml) => super::print_yaml(&[json!({"items": rows})])?,
        _ if rows.is_empty() => eprintln!("No sets or Objects found in {}.", scope(namespace)),
        output => {
            let colour = std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty());
            let style = table::Style { colour, namespaces: arguments.all_namespaces };
            let every_row = output.is_some() || arguments.cluster.is_some();
            super::print(&if every_row { style.list(&rows) } else { style.summary(&rows) })?;
        }
    }
    let timed_out = arguments.wait && !is_done(&rows);
    if timed_out {
        eprintln!("error: not everything was applied within {:#}", arguments.timeout);
    }
    Ok(!timed_out)
}

/// Nothing at all is no success: the namespace may be mistyped, or the set not created yet.
fn is_done(rows: &[Row]) -> bool {
    !rows.is_empty() && rows.iter().all(|row| row.state.is_final())
}

fn scope(namespace: &str) -> String {
    if namespace.is_empty() { "any namespace".into() } else { format!("the namespace {namespace}") }
}

/// It draws only on a terminal.
fn progress_bar(wanted: bool) -> anyhow::Result<ProgressBar> {
    let bar = if wanted { ProgressBar::new(0) } else { ProgressBar::hidden() };
    Ok(bar.with_style(
        ProgressStyle::with_template("[{bar:30}] {pos}/{len} {elapsed}  {wide_msg}")?.progress_chars("=> "),
    ))
}
