//! `outfitter rollback`, `suspend` and `resume`.

use anyhow::{Context, bail, ensure};
use serde_json::json;

use super::history::find;
use super::{annotate, as_arguments, patch, read, warn_if_suspended};
use crate::api::Key;
use crate::api::cluster_api::resource_set;
use crate::api::outfitter::addon_set::ROLLBACK_ANNOTATION;
use crate::cli::hub::SetFlags;
use crate::cli::print;
use crate::cli::reader::{ADDON_SETS, HubReader, RESOURCE_SETS};
use crate::cli::table::harmless;
use crate::controllers::sets::addon_sets::StoredAddonSet;
use crate::controllers::sets::resource_sets::StoredResourceSet;

#[derive(clap::Args)]
pub struct RollbackArguments {
    #[command(flatten)]
    set: SetFlags,
    /// The id or number of a revision in `outfitter history` [default: the newest completed one
    /// before the one that clusters run]
    #[arg(long, value_name = "REVISION")]
    to: Option<String>,
}

/// Says whether there is a revision to return to.
#[tokio::main(flavor = "current_thread")]
pub async fn rollback(arguments: &RollbackArguments) -> anyhow::Result<bool> {
    let reader = HubReader::connect_to_write(&arguments.set.hub).await?;
    let set = read(&reader, &arguments.set).await?;
    let (key, ledger) = (set.key(), set.ledger());
    let named = as_arguments(&key);
    let wanted = arguments
        .to
        .as_deref()
        .map(|name| find(&set, &ledger, name));
    let goal = wanted.transpose()?.or(ledger.previous());
    let Some((newest, goal)) = ledger.newest().zip(goal) else {
        eprintln!(
            "{key} has no earlier revision that was completed. `outfitter history {named}` lists \
             those that are kept, and --to takes any earlier one."
        );
        return Ok(false);
    };
    let id = harmless(&goal.id);
    if ledger.goal() == Some(goal) {
        eprintln!("{key} is on revision {id} already.");
        return Ok(false);
    }
    if goal.number >= newest.number {
        bail!(
            "revision {id} is not an earlier one; put it in the sources, or run \
             `outfitter retry {named}`"
        );
    }
    let request = format!("{}:{}", newest.number, goal.id);
    annotate(&reader, &set, ROLLBACK_ANNOTATION, &request).await?;
    print(&format!(
        "Asked {key} to return to revision {id}. What its sources have now is refused until they \
         change, or you run `outfitter retry {named}`.\n"
    ))?;
    warn_if_suspended(&set);
    Ok(true)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Switch {
    Suspend,
    Resume,
}

/// Sets `spec.suspend` of an AddonSet, or else the annotation that pauses a ClusterResourceSet.
#[tokio::main(flavor = "current_thread")]
pub async fn switch(flags: &SetFlags, switch: Switch) -> anyhow::Result<()> {
    let reader = HubReader::connect_to_write(&flags.hub).await?;
    let key = Key::new(reader.namespace(flags.namespace.as_ref()), &flags.name);
    let suspends = switch == Switch::Suspend;
    let addon_set: Option<StoredAddonSet> = reader.get_if_served(ADDON_SETS, &key).await?;
    if let Some(set) = addon_set {
        ensure!(
            !suspends || !set.is_deleting(),
            "{key} is being deleted, and to suspend it would leave its objects on the clusters"
        );
        patch(
            &reader,
            ADDON_SETS,
            &key,
            &json!({"spec": {"suspend": suspends}}),
        )
        .await?;
    } else {
        let found: Option<StoredResourceSet> = reader.get_if_served(RESOURCE_SETS, &key).await?;
        found.with_context(|| {
            format!(
                "there is no set {} in the namespace {}",
                key.name, key.namespace
            )
        })?;
        let annotations = json!({resource_set::PAUSED_ANNOTATION: suspends.then_some("true")});
        let change = json!({"metadata": {"annotations": annotations}});
        patch(&reader, RESOURCE_SETS, &key, &change).await?;
    }
    print(&match switch {
        Switch::Suspend => {
            let named = as_arguments(&key);
            format!(
                "Suspended {key}. It changes and repairs nothing until you run `outfitter resume {named}`.\n"
            )
        }
        Switch::Resume => format!("Resumed {key}\n"),
    })
}
