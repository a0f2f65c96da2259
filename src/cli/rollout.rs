//! `outfitter approve`, `retry`, `refresh` and `history`.

use std::collections::HashMap;

use anyhow::Context;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::hub::SetFlags;
use super::reader::{ADDON_BINDINGS, ADDON_SETS, HubReader};
use super::table::{self, TableCell};
use super::{counted, print};
use crate::api::Key;
use crate::api::outfitter::addon_binding::DeliveryState;
use crate::api::outfitter::addon_ledger::{Phase, RevisionRecord};
use crate::api::outfitter::addon_set::{APPROVE_ANNOTATION, REFRESH_ANNOTATION, RETRY_ANNOTATION};
use crate::api::outfitter::addon_status::SourceStatus;
use crate::client::Request;
use crate::controllers::sets::addon_sets::{AddonBinding, StoredAddonSet};

#[derive(clap::Args)]
pub struct HistoryArguments {
    #[command(flatten)]
    set: SetFlags,
    /// The form of the output [default: a table]
    #[arg(long, short, value_name = "FORMAT", value_parser = ["json"])]
    output: Option<String>,
}

/// Says whether anything was waiting.
#[tokio::main(flavor = "current_thread")]
pub async fn approve(flags: &SetFlags) -> anyhow::Result<bool> {
    let reader = HubReader::connect_to_write(&flags.hub).await?;
    let set = read(&reader, flags).await?;
    let Some(approval) = &set.status.approval else {
        eprintln!("No withdrawal of {} waits for approval.", set.key());
        return Ok(false);
    };
    annotate(&reader, &set, APPROVE_ANNOTATION, &approval.digest).await?;
    let count = approval.count as usize;
    let named = table::harmless(&approval.clusters.join(", "));
    let more = if count > approval.clusters.len() {
        " and more"
    } else {
        ""
    };
    print(&format!(
        "Approved the withdrawal of {} from {}: {named}{more}\n",
        set.key(),
        counted(count, "cluster")
    ))?;
    Ok(true)
}

/// Says whether anything had failed.
#[tokio::main(flavor = "current_thread")]
pub async fn retry(flags: &SetFlags) -> anyhow::Result<bool> {
    let reader = HubReader::connect_to_write(&flags.hub).await?;
    let set = read(&reader, flags).await?;
    let ledger = set.ledger();
    let has_stopped = matches!(ledger.phase(), Some(Phase::Halted | Phase::RolledBack));
    // A delete hook that fails is on a cluster which the set no longer counts.
    let may_be_leaving = !ledger.permits.is_empty();
    let revision = match ledger.newest() {
        Some(newest) if has_stopped || set.status.failed > 0 || may_be_leaving => {
            table::harmless(&newest.id)
        }
        _ => {
            eprintln!("Nothing of {} has failed.", set.key());
            return Ok(false);
        }
    };
    // Any new value of the annotation asks for a retry.
    let now = Timestamp::now().to_string();
    annotate(&reader, &set, RETRY_ANNOTATION, &now).await?;
    print(&format!(
        "Asked {} to try revision {revision} again\n",
        set.key()
    ))?;
    Ok(true)
}

/// Says whether there is anything to check.
#[tokio::main(flavor = "current_thread")]
pub async fn refresh(flags: &SetFlags) -> anyhow::Result<bool> {
    let reader = HubReader::connect_to_write(&flags.hub).await?;
    let set = read(&reader, flags).await?;
    let resources = set.spec.resources.iter();
    let count = resources.filter(|it| it.on_hub().is_none()).count();
    if count == 0 {
        eprintln!("{} has no source from outside the hub.", set.key());
        return Ok(false);
    }
    let now = Timestamp::now().to_string();
    annotate(&reader, &set, REFRESH_ANNOTATION, &now).await?;
    let sources = counted(count, "source");
    print(&format!("Asked {} to check {sources} now\n", set.key()))?;
    Ok(true)
}

#[tokio::main(flavor = "current_thread")]
pub async fn history(arguments: &HistoryArguments) -> anyhow::Result<()> {
    let reader = HubReader::connect(&arguments.set.hub).await?;
    let set = read(&reader, &arguments.set).await?;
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
        is_current: ledger.current.as_ref() == Some(&record.id),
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

async fn read(reader: &HubReader, flags: &SetFlags) -> anyhow::Result<StoredAddonSet> {
    let key = Key::new(reader.namespace(flags.namespace.as_ref()), &flags.name);
    let set = reader.get(ADDON_SETS, &key).await?;
    set.with_context(|| {
        format!(
            "there is no AddonSet {} in the namespace {}",
            key.name, key.namespace
        )
    })
}

async fn annotate(
    reader: &HubReader,
    set: &StoredAddonSet,
    key: &str,
    value: &str,
) -> anyhow::Result<()> {
    // With the UID, the patch fails if the set has been replaced since it was read.
    let patch = json!({"metadata": {"uid": set.uid(), "annotations": {key: value}}});
    let request = Request::merge(&reader.kind(ADDON_SETS)?, &set.key(), &patch);
    reader
        .client
        .send(request)
        .await
        .context("cannot annotate the set")?;
    Ok(())
}
