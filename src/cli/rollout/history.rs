//! `outfitter history`

use std::collections::HashMap;

use anyhow::Context;
use serde_json::{Value, json};

use super::{comparison, read};
use crate::api::Key;
use crate::api::outfitter::addon_binding::DeliveryState;
use crate::api::outfitter::addon_ledger::{AddonLedger, RevisionRecord};
use crate::api::outfitter::addon_status::SourceStatus;
use crate::cli::hub::SetFlags;
use crate::cli::print;
use crate::cli::reader::{ADDON_BINDINGS, HubReader};
use crate::cli::table::{self, TableCell};
use crate::controllers::sets::addon_sets::{AddonBinding, StoredAddonSet};

#[derive(clap::Args)]
pub struct HistoryArguments {
    #[command(flatten)]
    set: SetFlags,
    /// The form of the output [default: a table]
    #[arg(long, short, value_name = "FORMAT", value_parser = ["json"])]
    output: Option<String>,
    /// Compare two revisions, given by their ids or numbers. Values from Secrets are masked
    #[arg(long, value_name = "OLD..NEW", conflicts_with = "output")]
    diff: Option<String>,
}

#[tokio::main(flavor = "current_thread")]
pub async fn history(arguments: &HistoryArguments) -> anyhow::Result<()> {
    let reader = HubReader::connect(&arguments.set.hub).await?;
    let set = read(&reader, &arguments.set).await?;
    if let Some(range) = &arguments.diff {
        return print(&comparison::compare(&reader, &set, range).await?);
    }
    let key = set.key();
    let ledger = set.ledger();
    let scope = if set.seems_a_fleet_set() {
        ""
    } else {
        &key.namespace
    };
    let bindings: HashMap<Key, AddonBinding> = reader.mirror(ADDON_BINDINGS, scope).await?;
    let clusters_on = |revision: &String| {
        bindings
            .iter()
            .filter_map(|(place, binding)| binding.spec.entry_of(&key, &place.namespace))
            .filter(|entry| entry.state != DeliveryState::Left)
            .filter(|entry| entry.revision.as_ref() == Some(revision))
            .count()
    };
    let newest_first = ledger.history.iter().rev().map(|record| HistoryRow {
        record,
        is_current: ledger.goal() == Some(record),
        clusters: clusters_on(&record.id),
    });
    if arguments.output.is_some() {
        let items: Vec<_> = newest_first.map(|row| row.to_json()).collect();
        return print(&format!("{:#}\n", json!({"items": items})));
    }
    if ledger.history.is_empty() {
        eprintln!("{key} has no revision yet.");
        return Ok(());
    }
    let mut header = HistoryRow::HEADER.to_vec();
    let mut rows: Vec<_> = newest_first.map(|row| row.to_cells()).collect();
    if ledger.history.iter().all(|it| it.sources.is_empty()) {
        header.remove(HistoryRow::VERSIONS_COLUMN);
        for row in &mut rows {
            row.remove(HistoryRow::VERSIONS_COLUMN);
        }
    }
    print(&table::aligned(&header, rows))
}

/// One revision, as `outfitter history` shows it.
struct HistoryRow<'a> {
    record: &'a RevisionRecord,
    /// The clusters have it, or are meant to get it.
    is_current: bool,
    /// How many clusters have the revision, or are getting it.
    clusters: usize,
}

impl HistoryRow<'_> {
    const HEADER: [&'static str; 7] = [
        "NUMBER", "REVISION", "BEGAN", "PHASE", "CLUSTERS", "VERSIONS", "CAUSE",
    ];
    /// It is shown only for a set whose sources have versions.
    const VERSIONS_COLUMN: usize = 5;

    fn to_json(&self) -> Value {
        let record = self.record;
        let sources = record.sources.iter().map(|pin| SourceStatus {
            name: pin.name.clone(),
            found: pin.found.clone(),
            message: None,
        });
        json!({
            "number": record.number,
            "revision": record.id,
            "began": record.began,
            "phase": record.phase,
            "current": self.is_current,
            "clusters": self.clusters,
            "sources": sources.collect::<Vec<_>>(),
            "cause": record.cause,
        })
    }

    fn to_cells(&self) -> Vec<TableCell> {
        let record = self.record;
        let mark = if self.is_current { " (current)" } else { "" };
        let versions: Vec<_> = record.sources.iter().map(ToString::to_string).collect();
        let texts = [
            record.number.to_string(),
            format!("{}{mark}", record.id),
            format!("{:.0}", record.began),
            format!("{:?}", record.phase),
            self.clusters.to_string(),
            versions.join(", "),
            record.cause.clone(),
        ];
        texts.map(TableCell::plain).into()
    }
}

/// The kept revision with this id or number.
pub(super) fn find<'a>(
    set: &StoredAddonSet,
    ledger: &'a AddonLedger,
    name: &str,
) -> anyhow::Result<&'a RevisionRecord> {
    let key = set.key();
    ledger.find(name.trim()).with_context(|| {
        format!(
            "{key} keeps no revision {name:?}; `outfitter history {} -n {}` lists them",
            key.name, key.namespace
        )
    })
}
