//! `outfitter approve`, `retry` and `history`.

use std::collections::HashMap;

use anyhow::Context;
use jiff::Timestamp;
use serde_json::json;

use super::hub::SetFlags;
use super::reader::{ADDON_BINDINGS, ADDON_SETS, HubReader};
use super::{counted, print, table};
use crate::api::Key;
use crate::api::outfitter::addon_binding::DeliveryState;
use crate::api::outfitter::addon_ledger::{Phase, RevisionRecord};
use crate::api::outfitter::addon_set::{APPROVE_ANNOTATION, RETRY_ANNOTATION};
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
    let (count, named) = (
        approval.count as usize,
        table::harmless(&approval.clusters.join(", ")),
    );
    let more = if count > approval.clusters.len() {
        " and more"
    } else {
        ""
    };
    print(&format!(
        "Approved the withdrawal of {} from {}: {named}{more}\n",
        set.key(),
        counted(count, "cluster")
    ))
    .map(|()| true)
}

/// Says whether anything had failed.
#[tokio::main(flavor = "current_thread")]
pub async fn retry(flags: &SetFlags) -> anyhow::Result<bool> {
    let reader = HubReader::connect_to_write(&flags.hub).await?;
    let set = read(&reader, flags).await?;
    let has_failed = |record: &&RevisionRecord| {
        matches!(record.phase, Phase::Halted | Phase::RolledBack) || set.status.failed > 0
    };
    let Some(RevisionRecord { id, .. }) = set.ledger().newest().filter(has_failed).cloned() else {
        eprintln!("Nothing of {} has failed.", set.key());
        return Ok(false);
    };
    annotate(
        &reader,
        &set,
        RETRY_ANNOTATION,
        &Timestamp::now().to_string(),
    )
    .await?;
    print(&format!(
        "Asked {} to try revision {} again\n",
        set.key(),
        table::harmless(&id)
    ))
    .map(|()| true)
}

#[tokio::main(flavor = "current_thread")]
pub async fn history(arguments: &HistoryArguments) -> anyhow::Result<()> {
    let reader = HubReader::connect(&arguments.set.hub).await?;
    let set = read(&reader, &arguments.set).await?;
    let (key, ledger) = (set.key(), set.ledger());
    let bindings: HashMap<Key, AddonBinding> =
        reader.mirror(ADDON_BINDINGS, &key.namespace).await?;
    let entries = || {
        bindings
            .values()
            .filter_map(|it| it.spec.entry(&key.name))
            .filter(|it| it.state != DeliveryState::Left)
    };
    let clusters = |record: &RevisionRecord| {
        entries()
            .filter(|entry| entry.revision.as_ref() == Some(&record.id))
            .count()
    };
    let is_current = |record: &RevisionRecord| ledger.current.as_ref() == Some(&record.id);
    let newest_first = ledger.history.iter().rev();
    if arguments.output.is_some() {
        let item = |it: &RevisionRecord| {
            json!({
                "number": it.number, "revision": it.id, "began": it.began, "phase": it.phase,
                "current": is_current(it), "clusters": clusters(it), "cause": it.cause,
            })
        };
        return print(&format!(
            "{:#}\n",
            json!({"items": newest_first.map(item).collect::<Vec<_>>()})
        ));
    }
    if ledger.history.is_empty() {
        eprintln!("{key} has no revision yet.");
        return Ok(());
    }
    let line = |it: &RevisionRecord| {
        let id = format!(
            "{}{}",
            it.id,
            if is_current(it) { " (current)" } else { "" }
        );
        let cells = [
            it.number.to_string(),
            id,
            format!("{:.0}", it.began),
            format!("{:?}", it.phase),
            clusters(it).to_string(),
            it.cause.clone(),
        ];
        cells.map(|text| (text, anstyle::Style::new())).into()
    };
    print(&table::aligned(
        &["NUMBER", "REVISION", "BEGAN", "PHASE", "CLUSTERS", "CAUSE"],
        newest_first.map(line).collect(),
    ))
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
    let patch = json!({"metadata": {"uid": set.uid(), "annotations": {key: value}}});
    let reply = reader
        .client
        .send(Request::merge(
            &reader.kind(ADDON_SETS)?,
            &set.key(),
            &patch,
        ))
        .await;
    reply.map(drop).context("cannot annotate the set")
}
