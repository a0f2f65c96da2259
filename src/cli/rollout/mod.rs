//! The commands that steer one set. This file has `approve`, `promote`, `retry` and `refresh`.

mod comparison;
mod history;
mod incident;

use anyhow::Context;
use jiff::Timestamp;
use serde_json::{Value, json};

pub use self::history::{HistoryArguments, history};
pub use self::incident::{RollbackArguments, Switch, rollback, switch};
use super::hub::SetFlags;
use super::reader::{ADDON_SETS, GroupResource, HubReader};
use super::{counted, print, table};
use crate::api::Key;
use crate::api::outfitter::addon_ledger::Phase;
use crate::api::outfitter::addon_set::{
    APPROVE_ANNOTATION, PROMOTE_ANNOTATION, REFRESH_ANNOTATION, RETRY_ANNOTATION,
};
use crate::client::Request;
use crate::controllers::sets::addon_sets::StoredAddonSet;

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

/// Says whether a stage was waiting.
#[tokio::main(flavor = "current_thread")]
pub async fn promote(flags: &SetFlags) -> anyhow::Result<bool> {
    let reader = HubReader::connect_to_write(&flags.hub).await?;
    let set = read(&reader, flags).await?;
    let Some(promotion) = &set.status.promotion else {
        eprintln!("No stage of {} waits for a promotion.", set.key());
        return Ok(false);
    };
    annotate(&reader, &set, PROMOTE_ANNOTATION, &promotion.digest).await?;
    let revision = set.status.revision.as_deref().unwrap_or_default();
    let done = format!(
        "Promoted revision {revision} of {} past the stage {}",
        set.key(),
        promotion.stage
    );
    print(&(table::harmless(&done) + "\n"))?;
    warn_if_suspended(&set);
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
            eprintln!(
                "{} has no failed cluster and no halted or rolled-back revision, so there is \
                 nothing to retry.",
                set.key()
            );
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
    warn_if_suspended(&set);
    Ok(true)
}

/// The set as a command names it.
fn as_arguments(set: &Key) -> String {
    format!("{} -n {}", set.name, set.namespace)
}

fn warn_if_suspended(set: &StoredAddonSet) {
    if set.spec.suspend {
        eprintln!(
            "warning: the set is suspended, so nothing happens until you run `outfitter resume {}`",
            as_arguments(&set.key())
        );
    }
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
    let change = json!({"metadata": {"uid": set.uid(), "annotations": {key: value}}});
    patch(reader, ADDON_SETS, &set.key(), &change).await
}

async fn patch(
    reader: &HubReader,
    kind: GroupResource,
    set: &Key,
    change: &Value,
) -> anyhow::Result<()> {
    let request = Request::merge(&reader.kind(kind)?, set, change);
    let reply = reader.client.send(request).await;
    reply
        .map(drop)
        .with_context(|| format!("cannot change the set {set}"))
}
