//! `outfitter status`

mod addon_rows;
mod read;
mod rows;
mod table;

use std::time::{Duration, Instant};

use anyhow::ensure;

use serde_json::json;

use self::rows::Row;
use super::hub::HubFlags;
use super::reader::HubReader;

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
    /// Show one set, and no Objects
    #[arg(long, value_name = "NAME")]
    set: Option<String>,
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
    let reader = HubReader::connect(&arguments.hub).await?;
    let namespace = if arguments.all_namespaces {
        ""
    } else {
        reader.namespace(arguments.namespace.as_ref())
    };
    let look = async || {
        let snapshot = read::snapshot(&reader, namespace).await?;
        let mut rows = rows::rows(&snapshot, arguments.cluster.as_deref());
        if let Some(name) = &arguments.cluster {
            let exists = !rows.is_empty()
                || snapshot
                    .targets
                    .iter()
                    .any(|(target, _)| target.key().name == *name);
            ensure!(
                exists,
                "there is no Cluster or config {name} in {}",
                scope(namespace)
            );
        }
        if let Some(name) = &arguments.set {
            rows.retain(|row| row.set == *name);
            ensure!(
                !rows.is_empty(),
                "there is no set {name} in {}",
                scope(namespace)
            );
        }
        Ok((rows, snapshot.hidden))
    };
    let (rows, hidden) = if arguments.wait {
        wait(arguments, look).await?
    } else {
        look().await?
    };

    for what in hidden {
        eprintln!("warning: you may not list {what}, so they are left out");
    }
    match arguments.output {
        Some(Output::Json) => super::print(&format!("{:#}\n", json!({"items": rows})))?,
        Some(Output::Yaml) => super::print_yaml(&[json!({"items": rows})])?,
        _ if rows.is_empty() => eprintln!("No sets or Objects found in {}.", scope(namespace)),
        output => {
            let style = table::Style {
                colour: super::wants_colour(),
                namespaces: arguments.all_namespaces,
            };
            let every_row = output.is_some() || arguments.cluster.is_some();
            super::print(&if every_row {
                style.list(&rows)
            } else {
                style.summary(&rows)
            })?;
        }
    }
    let timed_out = arguments.wait && !is_done(arguments, &rows);
    if timed_out {
        eprintln!(
            "error: not everything was applied within {:#}",
            arguments.timeout
        );
    }
    Ok(!timed_out)
}

/// The rows, and what we may not list.
type Look = anyhow::Result<(Vec<Row>, Vec<String>)>;

/// Looks until all is done or the time is up, and returns the last look. One that fails is tried again.
async fn wait(arguments: &Arguments, look: impl AsyncFn() -> Look) -> Look {
    let (bar, began) = (super::progress_bar(0)?, Instant::now());
    let mut was_done = false;
    loop {
        let seen = look().await;
        let rows = seen.as_ref().map_or(&[][..], |(rows, _)| rows);
        // Right after an edit the daemon may not have noticed it, so two looks must agree.
        if (was_done && is_done(arguments, rows))
            || began.elapsed() >= arguments.timeout.unsigned_abs()
        {
            return seen;
        }
        was_done = is_done(arguments, rows);
        bar.set_length(rows.len() as u64);
        bar.set_position(rows.iter().filter(|row| row.state.is_final()).count() as u64);
        bar.set_message(
            seen.as_ref()
                .map_or_else(|error| format!("{error:#}"), |_| table::counts(rows)),
        );
        tokio::time::sleep(WAIT_POLL).await;
    }
}

/// Nothing at all is no success: the namespace may be mistyped, or the set not created yet. So a wait for a named
/// namespace does not count the cluster-scoped Objects that are shown beside it.
fn is_done(arguments: &Arguments, rows: &[Row]) -> bool {
    let is_named = arguments.namespace.is_some() && !arguments.all_namespaces;
    let mut awaited = rows
        .iter()
        .filter(|row| !is_named || !row.namespace.is_empty())
        .peekable();
    awaited.peek().is_some() && awaited.all(|row| row.state.is_final())
}

fn scope(namespace: &str) -> String {
    if namespace.is_empty() {
        "any namespace".into()
    } else {
        format!("the namespace {namespace}")
    }
}
