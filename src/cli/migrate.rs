//! `outfitter migrate`
//!
//! Every step can be repeated, so a run that was cut short is finished by the next.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

use super::hub::SetFlags;
use super::reader::{
    ADDON_BINDINGS, ADDON_SETS, CLUSTERS, HubReader, RESOURCE_SET_BINDINGS, RESOURCE_SETS,
};
use crate::api::cluster_api::cluster::{self, WATCH_FILTER_LABEL};
use crate::api::cluster_api::resource_set::{self, HANDED_OVER, ResourceSetStrategy};
use crate::api::outfitter::addon_binding::{AddonBindingSpec, SetEntry, TargetRef};
use crate::api::outfitter::addon_set::{API_VERSION, KIND, SourceSpec};
use crate::api::source::{SourceKind, SourceRef};
use crate::api::{Key, Kind, Propagation, TargetId, finalizer};
use crate::client::watch::{Detail, RawObject};
use crate::client::{Request, RequestError};
use crate::controllers::sets::addon_sets::{
    self, AddonBinding, Draft, RevisionPart, SourceContent, binding_key,
};
use crate::controllers::sets::resource_sets::{self, StoredResourceSet};
use crate::payload::digest;
use crate::runtime::Mirrored;
use crate::sources::Content;
use crate::targets::Target;

/// Keeps the old set, and so the garbage collector from its sources, until they are free of it.
const FINALIZER: &str = "outfitter.dev/migration";
/// On the new set: the UID of the one that it replaces.
const ORIGIN_ANNOTATION: &str = "outfitter.dev/migrated-from";
/// How often a guarded write is made anew.
const TRIES: usize = 10;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    set: SetFlags,
    /// Only check the set, and print the AddonSet that would replace it
    #[arg(long)]
    dry_run: bool,
    /// How long to wait for the old set's controller to let go of it
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    timeout: jiff::SignedDuration,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let reader = HubReader::connect_to_write(&arguments.set.hub).await?;
    let key = Key::new(
        reader.namespace(arguments.set.namespace.as_ref()),
        &arguments.set.name,
    );
    let migration = Migration {
        reader: &reader,
        key: &key,
    };
    let old = migration.old_set().await?;
    let old = old.with_context(|| {
        format!(
            "there is no ClusterResourceSet {} in the namespace {}",
            key.name, key.namespace
        )
    })?;
    let existing: Option<addon_sets::StoredAddonSet> = reader.get(ADDON_SETS, &key).await?;
    let is_resumed = existing
        .as_ref()
        .is_some_and(|it| it.annotation(ORIGIN_ANNOTATION) == Some(old.uid()));
    ensure!(
        is_resumed || existing.is_none(),
        "there is an AddonSet {key} already"
    );
    ensure!(
        is_resumed || old.metadata.deletion_timestamp.is_none(),
        "the ClusterResourceSet {key} is being deleted"
    );

    let mut new = successor(&key, &old)?;
    let hashes = migration.check_sources(&old, &new).await?;
    if arguments.dry_run {
        return super::print_yaml(&[new]);
    }
    if !is_resumed {
        // It must not deliver before its bindings say what has been delivered.
        (new["spec"]["suspend"], new["metadata"]["annotations"]) =
            (true.into(), json!({ORIGIN_ANNOTATION: old.uid()}));
        let request = Request::create(&reader.kind(ADDON_SETS)?, &key.namespace, new.to_string());
        reader
            .client
            .send(request)
            .await
            .context("cannot create the AddonSet")?;
    }
    let finished = migration
        .finish(&old, &hashes, arguments.timeout.unsigned_abs())
        .await;
    let clusters = finished
        .map_err(|error| anyhow!("{error:#}; run the command again to finish the migration"))?;
    super::print(&format!(
        "The AddonSet {key} has replaced the ClusterResourceSet, with the records of {}.\n\
         If the old set is kept in Git, replace it there too, or it will be created again.\n",
        super::counted(clusters, "cluster"),
    ))
}

/// Labels of GitOps tools stay behind, or they would prune a set that is not in Git yet.
fn successor(key: &Key, old: &StoredResourceSet) -> anyhow::Result<Value> {
    let annotations = old.metadata.annotations.clone().unwrap_or_default();
    let by_cluster_api = annotations
        .get(cluster::PAUSED_ANNOTATION)
        .is_some_and(|value| value != HANDED_OVER);
    ensure!(
        !by_cluster_api && !annotations.contains_key(resource_set::PAUSED_ANNOTATION),
        "the ClusterResourceSet {key} is paused"
    );
    let mut new = json!({"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": key.name, "namespace": key.namespace}, "spec": old.spec});
    if let Some(filter) = old
        .metadata
        .labels
        .as_ref()
        .and_then(|labels| labels.get(WATCH_FILTER_LABEL))
    {
        new["metadata"]["labels"] = json!({WATCH_FILTER_LABEL: filter});
    }
    Ok(new)
}

struct Migration<'a> {
    reader: &'a HubReader,
    key: &'a Key,
}

impl Migration<'_> {
    async fn old_set(&self) -> anyhow::Result<Option<StoredResourceSet>> {
        self.reader.get(RESOURCE_SETS, self.key).await
    }

    /// Makes sure that the new set can read what the old one did, and returns the hash of each source.
    async fn check_sources(
        &self,
        old: &StoredResourceSet,
        new: &Value,
    ) -> anyhow::Result<HashMap<SourceRef, String>> {
        let (mut hashes, mut parts) = (HashMap::new(), Vec::new());
        for source in &old.spec.resources {
            let content = Content::fetch(
                &self.reader.client,
                source.kind,
                &self.key.sibling(&source.name),
            )
            .await;
            let content = content.map_err(|unavailable| anyhow!("{source}: {unavailable}"))?;
            ensure!(
                content.binary.is_empty(),
                "{source} has binaryData, which only an AddonSet would deliver; remove it first"
            );
            hashes.insert(source.clone(), digest::source_hash(&content.values));
            parts.push(RevisionPart {
                resource: SourceSpec {
                    source: source.clone(),
                    template: false,
                },
                source: SourceContent::new(content).into(),
            });
        }
        Draft::new(&serde_json::from_value(new.clone())?, parts)
            .map_err(|problem| anyhow!("an AddonSet cannot take this over: {problem}"))?;
        Ok(hashes)
    }

    /// Returns the number of clusters whose records were carried over.
    async fn finish(
        &self,
        old: &StoredResourceSet,
        hashes: &HashMap<SourceRef, String>,
        patience: Duration,
    ) -> anyhow::Result<usize> {
        let (client, kind) = (&self.reader.client, self.reader.kind(RESOURCE_SETS)?);
        self.set_finalizer(true).await?;
        let clusters = self.copy_records(old, hashes).await?;
        client
            .find(Request::delete(
                &kind,
                self.key,
                old.uid(),
                None,
                Propagation::Background,
            ))
            .await?;
        // Until its controller is done with the set, it may make it the owner of a source again.
        let began = Instant::now();
        while self
            .old_set()
            .await?
            .is_some_and(|it| finalizer::remove(&it.metadata, resource_set::FINALIZER).is_some())
        {
            ensure!(
                began.elapsed() < patience,
                "no controller has let go of the ClusterResourceSet"
            );
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        self.free_sources(old).await?;
        let resume = json!({"spec": {"suspend": false}});
        client
            .send(Request::merge(
                &self.reader.kind(ADDON_SETS)?,
                self.key,
                &resume,
            ))
            .await?;
        self.set_finalizer(false).await.map(|()| clusters)
    }

    async fn set_finalizer(&self, wanted: bool) -> anyhow::Result<()> {
        guarded(async || {
            let patch = self.old_set().await?.and_then(|set| {
                (if wanted {
                    finalizer::add
                } else {
                    finalizer::remove
                })(&set.metadata, FINALIZER)
            });
            let Some(patch) = patch else { return Ok(()) };
            Ok(self
                .reader
                .client
                .send(Request::merge(
                    &self.reader.kind(RESOURCE_SETS)?,
                    self.key,
                    &patch,
                ))
                .await
                .map(drop)?)
        })
        .await
    }

    async fn copy_records(
        &self,
        old: &StoredResourceSet,
        hashes: &HashMap<SourceRef, String>,
    ) -> anyhow::Result<usize> {
        let clusters: HashMap<Key, Target> = self.reader.clusters(&self.key.namespace).await?;
        let bindings: Vec<(Key, resource_sets::ResourceBinding)> = self
            .reader
            .mirror(RESOURCE_SET_BINDINGS, &self.key.namespace)
            .await?;
        let is_once = old.spec.strategy == ResourceSetStrategy::ApplyOnce;
        let copies = bindings.iter().filter_map(|(key, binding)| {
            let records = binding.entry(&self.key.name)?.resources.iter();
            let settled = records
                .filter(|it| it.applied && (is_once || it.hash.as_ref() == hashes.get(&it.source)));
            let spent_sources = settled.map(|record| record.source.to_string()).collect();
            let entry = SetEntry {
                name: self.key.name.clone(),
                inherited: true,
                spent_sources,
                ..SetEntry::default()
            };
            Some(self.copy(
                TargetId::Cluster(key.clone()),
                clusters.get(key)?,
                entry,
                binding.state.kube_system_uid.as_ref(),
            ))
        });
        Ok(futures::stream::iter(copies)
            .buffer_unordered(16)
            .try_collect::<Vec<()>>()
            .await?
            .len())
    }

    async fn copy(
        &self,
        target: TargetId,
        cluster: &Target,
        entry: SetEntry,
        kube_system_uid: Option<&String>,
    ) -> anyhow::Result<()> {
        let (kind, owner) = (
            self.reader.kind(ADDON_BINDINGS)?,
            Kind {
                name: "Cluster".into(),
                ..self.reader.kind(CLUSTERS)?
            },
        );
        guarded(async || {
            let item: Option<RawObject> = self
                .reader
                .get(ADDON_BINDINGS, &binding_key(&target))
                .await?;
            let stored = item
                .as_ref()
                .map(|item| item.decode().map(AddonBinding::shrink))
                .transpose()?;
            let new = || AddonBindingSpec {
                target: TargetRef::of(&target),
                kube_system_uid: kube_system_uid.cloned(),
                ..Default::default()
            };
            let mut spec = stored.map_or_else(new, |stored| stored.spec);
            if spec.entry(&entry.name).is_some() {
                return Ok(());
            }
            spec.sets.push(entry.clone());
            spec.sets.sort_by(|one, other| one.name.cmp(&other.name));
            let version = item.as_ref().map(RawObject::version);
            Ok(self
                .reader
                .client
                .send(AddonBinding::request(
                    &kind,
                    &target,
                    (&owner, &cluster.uid),
                    &spec,
                    version,
                ))
                .await
                .map(drop)?)
        })
        .await
    }

    /// Cluster API's controller keeps owning a source that the set has dropped, so all are looked at.
    async fn free_sources(&self, old: &StoredResourceSet) -> anyhow::Result<()> {
        for kind in SourceKind::ALL.map(SourceKind::served) {
            for item in self
                .reader
                .client
                .list(kind, &self.key.namespace, "", Detail::Metadata, usize::MAX)
                .await?
            {
                let owners = item.metadata()?.owner_references.unwrap_or_default();
                if !owners.iter().any(|owner| owner.uid == old.uid()) {
                    continue;
                }
                let patch = json!({"metadata": {"ownerReferences": [{"$patch": "delete", "uid": old.uid()}]}});
                self.reader
                    .client
                    .find(Request::strategic_merge(kind, &item.key(), &patch).metadata_only())
                    .await?;
                for other in owners
                    .iter()
                    .filter(|it| it.uid != old.uid() && resource_set::is_owner(it))
                {
                    let (source, set) = (format!("{} {}", kind.name, item.key().name), &other.name);
                    eprintln!(
                        "warning: {source} goes if the ClusterResourceSet {set} is deleted; migrate that one too"
                    );
                }
            }
        }
        Ok(())
    }
}

/// Repeats a read and the write that follows from it, for as long as someone else comes between them.
async fn guarded(attempt: impl AsyncFn() -> anyhow::Result<()>) -> anyhow::Result<()> {
    for _ in 0..TRIES {
        match attempt().await {
            Err(error) if error.downcast_ref().and_then(RequestError::code) == Some(409) => {}
            result => return result,
        }
    }
    bail!("an object keeps being changed by someone else")
}
