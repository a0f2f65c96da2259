//! `outfitter status`: reads the hub, makes a row for each set on each cluster and for each Object
//! and claim, and prints the rows.

mod addon_rows;
mod claim_rows;
mod freshness;
mod leader;
mod object_rows;
mod read;
mod resource_set_rows;
mod rows;
mod screen;
mod table;
mod watch;

use std::time::{Duration, Instant};

use anyhow::ensure;
use jiff::Timestamp;
use serde_json::json;

use self::rows::StatusRow;
use self::screen::SetHeading;
use self::table::StatusTable;
use super::hub::HubFlags;
use super::reader::HubReader;
use crate::api::source::SourceKind;

const WAIT_POLL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum StatusFormat {
    /// A line for every set on every cluster
    Wide,
    Json,
    Yaml,
}

#[derive(clap::Args)]
pub struct StatusArguments {
    /// Show one cluster, and also the sets that do not select it
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Show one set, and no Objects or claims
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
    output: Option<StatusFormat>,
    /// Keep showing each set stage by stage, as it changes. With --wait, end when that would
    #[arg(long, short, conflicts_with = "output")]
    watch: bool,
    /// Wait until everything shown is applied or paused; exit with 1 if the time runs out
    #[arg(long)]
    wait: bool,
    /// How long to wait
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    timeout: jiff::SignedDuration,
    #[command(flatten)]
    hub: HubFlags,
}

impl StatusArguments {
    fn table(&self) -> StatusTable {
        StatusTable {
            colour: super::wants_colour(),
            shows_namespaces: self.all_namespaces,
            now: Timestamp::now(),
        }
    }
}

/// What one reading of the hub has found.
#[derive(Default)]
struct FleetStatus {
    rows: Vec<StatusRow>,
    headings: Vec<SetHeading>,
    /// Why the rows may be incomplete or out of date.
    warnings: Vec<String>,
}

/// Prints the status. Returns `false` only if `--wait` ran out of time.
#[tokio::main(flavor = "current_thread")]
pub async fn run(arguments: &StatusArguments) -> anyhow::Result<bool> {
    let mut reader = HubReader::connect(&arguments.hub).await?;
    if arguments.watch {
        reader.follow();
    }
    let namespace = if arguments.all_namespaces {
        ""
    } else {
        reader.namespace(arguments.namespace.as_ref())
    };
    let is_applied = if arguments.watch {
        watch::run(arguments, &reader, namespace).await?
    } else {
        let status = if arguments.wait {
            wait(arguments, &reader, namespace).await?
        } else {
            read_status(arguments, &reader, namespace).await?
        };
        for warning in &status.warnings {
            eprintln!("warning: {}", super::table::harmless(warning));
        }
        print_rows(arguments, &status.rows, namespace)?;
        is_done(arguments, &status.rows)
    };
    if arguments.wait && !is_applied {
        eprintln!(
            "error: not everything was applied within {:#}",
            arguments.timeout
        );
    }
    Ok(is_applied || !arguments.wait)
}

/// Reads the hub once. It fails if `--cluster` or `--set` names something that does not exist.
async fn read_status(
    arguments: &StatusArguments,
    reader: &HubReader,
    namespace: &str,
) -> anyhow::Result<FleetStatus> {
    let mut snapshot = read::snapshot(reader, namespace).await?;
    // Sources have no watch, so `--watch` reads them only to end a wait.
    if !arguments.watch {
        snapshot
            .hash_sources(reader, &[SourceKind::ConfigMap])
            .await;
    }
    let mut rows = chosen_rows(arguments, &snapshot, namespace)?;
    if arguments.wait && is_done(arguments, &rows) {
        snapshot.hash_sources(reader, &SourceKind::ALL).await;
        rows = chosen_rows(arguments, &snapshot, namespace)?;
        rows.extend(freshness::unseen_edits(reader, &mut snapshot, &rows).await);
        rows.sort();
    }

    let mut warnings = Vec::from_iter(leader::lapse(&snapshot.leases, namespace, Timestamp::now()));
    for resource in &snapshot.forbidden {
        warnings.push(format!("you may not list {resource}, so they are left out"));
    }
    snapshot.unread_sources.dedup();
    for set in &snapshot.unread_sources {
        warnings.push(format!("you may not read the sources of {set}, so an edit that the daemon has not seen is not waited for"));
    }
    Ok(FleetStatus {
        rows,
        headings: snapshot
            .addon_sets
            .iter()
            .map(addon_rows::heading)
            .collect(),
        warnings,
    })
}

fn chosen_rows(
    arguments: &StatusArguments,
    snapshot: &read::StatusSnapshot,
    namespace: &str,
) -> anyhow::Result<Vec<StatusRow>> {
    let mut rows = rows::all(snapshot, arguments.cluster.as_deref());
    if let Some(name) = &arguments.cluster {
        let mut targets = snapshot.targets.iter();
        let exists = !rows.is_empty() || targets.any(|target| target.id.key().name == *name);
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
    Ok(rows)
}

fn print_rows(
    arguments: &StatusArguments,
    rows: &[StatusRow],
    namespace: &str,
) -> anyhow::Result<()> {
    let table = arguments.table();
    match arguments.output {
        Some(StatusFormat::Json) => super::print(&format!("{:#}\n", json!({"items": rows}))),
        Some(StatusFormat::Yaml) => super::print_yaml(&[json!({"items": rows})]),
        _ if rows.is_empty() => {
            eprintln!("No sets or Objects found in {}.", scope(namespace));
            Ok(())
        }
        None if arguments.cluster.is_none() => super::print(&table.summary(rows)),
        Some(StatusFormat::Wide) | None => super::print(&table.list(rows)),
    }
}

/// Reads the hub until everything is done or the time is up, and returns the last reading. One that
/// fails is tried again.
async fn wait(
    arguments: &StatusArguments,
    reader: &HubReader,
    namespace: &str,
) -> anyhow::Result<FleetStatus> {
    let bar = super::progress_bar(0)?;
    let began = Instant::now();
    let mut was_done = false;
    loop {
        let status = read_status(arguments, reader, namespace).await;
        let rows = status.as_ref().map_or(&[][..], |status| &status.rows);
        // Right after an edit the daemon may not have noticed it, so two readings must agree.
        let is_done_now = is_done(arguments, rows);
        if (was_done && is_done_now) || began.elapsed() >= arguments.timeout.unsigned_abs() {
            return status;
        }
        was_done = is_done_now;
        bar.set_length(rows.len() as u64);
        bar.set_position(rows.iter().filter(|row| row.state.is_final()).count() as u64);
        bar.set_message(match &status {
            Ok(_) => table::counts(rows.iter().map(|row| row.state)),
            Err(error) => format!("{error:#}"),
        });
        tokio::time::sleep(WAIT_POLL).await;
    }
}

/// Whether `--wait` may end.
///
/// Having no rows is no success: the namespace may be mistyped, or the set not created yet. For
/// that reason a wait for a named namespace does not count the cluster-scoped Objects, which are
/// shown with every namespace.
fn is_done(arguments: &StatusArguments, rows: &[StatusRow]) -> bool {
    let names_a_namespace = arguments.namespace.is_some() && !arguments.all_namespaces;
    let mut awaited = rows
        .iter()
        .filter(|row| !names_a_namespace || !row.namespace.is_empty())
        .peekable();
    awaited.peek().is_some() && awaited.all(|row| row.state.is_final())
}

/// How messages name the namespace that was searched.
fn scope(namespace: &str) -> String {
    if namespace.is_empty() {
        "any namespace".into()
    } else {
        format!("the namespace {namespace}")
    }
}
