//! `outfitter migrate`
//!
//! Every step can be repeated, so a run that was cut short is finished by the next.

mod chart_proxy;
mod resource_set;

use anyhow::{bail, ensure};
use kube::core::ObjectMeta;
use serde_json::{Value, json};

use super::hub::SetFlags;
use super::reader::{ADDON_SETS, HubReader};
use crate::api::Key;
use crate::api::cluster_api::cluster::WATCH_FILTER_LABEL;
use crate::api::outfitter::addon_set::{API_VERSION, KIND};
use crate::client::RequestError;
use crate::controllers::sets::addon_sets::StoredAddonSet;

/// On the new set: the UID of what it replaces.
const ORIGIN_ANNOTATION: &str = "outfitter.dev/migrated-from";
/// How often a write is tried if someone else keeps changing the object.
const WRITE_TRIES: usize = 10;

#[derive(clap::Args)]
#[command(mut_arg("name", |name| name.help("A ClusterResourceSet's name, or helmchartproxy/NAME")))]
pub struct MigrateArguments {
    #[command(flatten)]
    set: SetFlags,
    /// Only check it, and print the AddonSet that would replace it
    #[arg(long)]
    dry_run: bool,
    /// How long to wait for the old set's controller to let go, or for a chart's set to be ready
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    timeout: jiff::SignedDuration,
    #[command(flatten)]
    chart: chart_proxy::ChartFlags,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(arguments: &MigrateArguments) -> anyhow::Result<()> {
    let named = &arguments.set.name;
    let (kind, name) = named
        .split_once('/')
        .unwrap_or(("clusterresourceset", named));
    let reader = HubReader::connect_to_write(&arguments.set.hub).await?;
    let key = Key::new(reader.namespace(arguments.set.namespace.as_ref()), name);
    // kubectl prints a kind with its group.
    match kind
        .to_lowercase()
        .trim_end_matches(".addons.cluster.x-k8s.io")
    {
        "helmchartproxy" | "helmchartproxies" | "hcp" => {
            chart_proxy::run(&reader, &key, arguments).await
        }
        "clusterresourceset" | "clusterresourcesets" => {
            ensure!(
                arguments.chart.is_empty(),
                "--values and --credentials are only for helmchartproxy/NAME"
            );
            resource_set::run(&reader, &key, arguments).await
        }
        _ => bail!("only a ClusterResourceSet or a HelmChartProxy can be migrated, not {kind}"),
    }
}

/// Whether an earlier run has created the AddonSet that replaces `old`.
async fn is_resumed(reader: &HubReader, key: &Key, old: &ObjectMeta) -> anyhow::Result<bool> {
    let Some(existing) = reader.get::<StoredAddonSet>(ADDON_SETS, key).await? else {
        ensure!(old.deletion_timestamp.is_none(), "{key} is being deleted");
        return Ok(false);
    };
    ensure!(
        existing.annotation(ORIGIN_ANNOTATION) == old.uid.as_deref(),
        "there is an AddonSet {key} already"
    );
    Ok(true)
}

/// The manifest of the AddonSet that replaces `old`. It has none of the labels of GitOps tools,
/// which would prune a set that is not in Git yet.
fn successor(old: &ObjectMeta, spec: Value) -> Value {
    let mut new = json!({
        "apiVersion": API_VERSION,
        "kind": KIND,
        "metadata": {"name": old.name, "namespace": old.namespace},
    });
    new["spec"] = spec;
    let labels = old.labels.as_ref();
    if let Some(filter) = labels.and_then(|labels| labels.get(WATCH_FILTER_LABEL)) {
        new["metadata"]["labels"] = json!({WATCH_FILTER_LABEL: filter});
    }
    new
}

/// Repeats a read and the write that follows from it, for as long as someone else comes between.
async fn retry_on_conflict(attempt: impl AsyncFn() -> anyhow::Result<()>) -> anyhow::Result<()> {
    for _ in 0..WRITE_TRIES {
        match attempt().await {
            Err(error) if error.downcast_ref().and_then(RequestError::code) == Some(409) => {}
            result => return result,
        }
    }
    bail!("an object keeps being changed by someone else")
}
