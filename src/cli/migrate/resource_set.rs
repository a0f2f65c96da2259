//! Replacing a ClusterResourceSet with an AddonSet.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use kube::core::ObjectMeta;
use serde_json::{Value, json};

use super::{MigrateArguments, ORIGIN_ANNOTATION, is_resumed, retry_on_conflict};
use crate::api::cluster_api::binding::SourceRecord;
use crate::api::cluster_api::cluster;
use crate::api::cluster_api::resource_set::{self, ResourceSetStrategy};
use crate::api::outfitter::addon_binding::{AddonBindingSpec, SetEntry, TargetRef};
use crate::api::outfitter::addon_source::SourceSpec;
use crate::api::source::{SourceKind, SourceRef};
use crate::api::{Key, Kind, Propagation, TargetId, finalizer};
use crate::cli::reader::{
    ADDON_BINDINGS, ADDON_SETS, CLUSTERS, HubReader, RESOURCE_SET_BINDINGS, RESOURCE_SETS,
};
use crate::client::Request;
use crate::client::watch::{Detail, RawObject};
use crate::controllers::sets::addon_sets::{AddonBinding, BindingOwner, SetPlan, binding_key};
use crate::controllers::sets::resource_sets::{ResourceBinding, StoredResourceSet};
use crate::payload::digest;
use crate::runtime::Mirrored;
use crate::sources::{FetchedSource, RevisionPart, SourceContent};
use crate::targets::{Target, Tenancy};

/// Keeps the old set until it no longer owns its sources. The garbage collector would otherwise
/// delete them with it.
const FINALIZER: &str = "outfitter.dev/migration";
const BINDINGS_AT_ONCE: usize = 16;

/// Cluster API's CRD allows a set without a spec.
async fn read_resource_set(
    reader: &HubReader,
    key: &Key,
) -> anyhow::Result<Option<StoredResourceSet>> {
    let stored: Option<<StoredResourceSet as Mirrored>::Stored> =
        reader.get(RESOURCE_SETS, key).await?;
    Ok(stored.map(|set| StoredResourceSet {
        metadata: set.metadata,
        spec: set.spec.unwrap_or_default(),
        status: set.status,
    }))
}

pub async fn run(
    reader: &HubReader,
    key: &Key,
    arguments: &MigrateArguments,
) -> anyhow::Result<()> {
    let old = read_resource_set(reader, key).await?.with_context(|| {
        format!(
            "there is no ClusterResourceSet {} in the namespace {}",
            key.name, key.namespace
        )
    })?;
    let is_resumed = is_resumed(reader, key, &old.metadata).await?;

    let migration = Migration {
        reader,
        key,
        old: &old,
    };
    let mut new = migration.successor()?;
    let hashes = migration.check_sources(&new).await?;
    if arguments.dry_run {
        return crate::cli::print_yaml(&[new]);
    }
    if !is_resumed {
        // It must not deliver before its bindings say what has been delivered.
        new["spec"]["suspend"] = true.into();
        new["metadata"]["annotations"] = json!({ORIGIN_ANNOTATION: old.uid()});
        let request = Request::create(&reader.kind(ADDON_SETS)?, &key.namespace, new.to_string());
        reader
            .client
            .send(request)
            .await
            .context("cannot create the AddonSet")?;
    }
    let finished = migration
        .finish(&hashes, arguments.timeout.unsigned_abs())
        .await;
    let clusters = finished
        .map_err(|error| anyhow!("{error:#}; run the command again to finish the migration"))?;
    crate::cli::print(&format!(
        "The AddonSet {key} has replaced the ClusterResourceSet, with the records of {}.\n\
         If the old set is kept in Git, replace it there too, or it will be created again.\n",
        crate::cli::counted(clusters, "cluster"),
    ))
}

/// The hash of each source, as a ClusterResourceSet's binding would record it.
type SourceHashes = HashMap<SourceRef, String>;

struct Migration<'a> {
    reader: &'a HubReader,
    key: &'a Key,
    old: &'a StoredResourceSet,
}

impl Migration<'_> {
    fn successor(&self) -> anyhow::Result<Value> {
        let Self { key, old, .. } = self;
        let is_paused = old.annotation(resource_set::PAUSED_ANNOTATION).is_some()
            || (old.annotation(cluster::PAUSED_ANNOTATION).is_some() && !old.is_handed_over());
        ensure!(!is_paused, "the ClusterResourceSet {key} is paused");
        Ok(super::successor(&old.metadata, json!(old.spec)))
    }

    /// Makes sure that the new set can read what the old one did.
    async fn check_sources(&self, new: &Value) -> anyhow::Result<SourceHashes> {
        let mut hashes = SourceHashes::new();
        let mut parts = Vec::new();
        for source in &self.old.spec.resources {
            let key = self.key.sibling(&source.name);
            let fetched = FetchedSource::fetch(&self.reader.client, source.kind, &key).await;
            let fetched = fetched.map_err(|unavailable| anyhow!("{source}: {unavailable}"))?;
            ensure!(
                fetched.binary.is_empty(),
                "{source} has binaryData, which only an AddonSet would deliver; remove it first"
            );
            hashes.insert(source.clone(), digest::source_hash(&fetched.values));
            parts.push(RevisionPart {
                resource: SourceSpec::of(source.clone(), false),
                source: SourceContent::new(fetched).into(),
            });
        }
        SetPlan::once_completed(
            &serde_json::from_value(new.clone())?,
            parts,
            &Tenancy::default(),
            Timestamp::now(),
        )
        .map_err(|problem| anyhow!("an AddonSet cannot take this over: {problem}"))?;
        Ok(hashes)
    }

    /// Returns the number of clusters whose records were carried over.
    async fn finish(&self, hashes: &SourceHashes, timeout: Duration) -> anyhow::Result<usize> {
        let client = &self.reader.client;
        self.patch_finalizers(finalizer::add).await?;
        let clusters = self.copy_records(hashes).await?;

        let kind = self.reader.kind(RESOURCE_SETS)?;
        let uid = self.old.uid();
        client
            .find(Request::delete(
                &kind,
                self.key,
                uid,
                None,
                Propagation::Background,
            ))
            .await?;
        // Until its controller is done with the set, it may make it the owner of a source again.
        let began = Instant::now();
        while let Some(old) = self.read_old().await?
            && finalizer::has(&old.metadata, resource_set::FINALIZER)
        {
            ensure!(
                began.elapsed() < timeout,
                "no controller has let go of the ClusterResourceSet"
            );
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        self.release_sources().await?;

        let resume = json!({"spec": {"suspend": false}});
        client
            .send(Request::merge(
                &self.reader.kind(ADDON_SETS)?,
                self.key,
                &resume,
            ))
            .await?;
        self.patch_finalizers(finalizer::remove).await?;
        Ok(clusters)
    }

    async fn read_old(&self) -> anyhow::Result<Option<StoredResourceSet>> {
        read_resource_set(self.reader, self.key).await
    }

    /// Adds our finalizer to the old set, or removes it, as `patch` does.
    async fn patch_finalizers(
        &self,
        patch: fn(&ObjectMeta, &str) -> Option<Value>,
    ) -> anyhow::Result<()> {
        retry_on_conflict(async || {
            let old = self.read_old().await?;
            if let Some(patch) = old.and_then(|old| patch(&old.metadata, FINALIZER)) {
                let request = Request::merge(&self.reader.kind(RESOURCE_SETS)?, self.key, &patch);
                self.reader.client.send(request).await?;
            }
            Ok(())
        })
        .await
    }

    /// Gives each cluster of the old set an entry for the new one, and returns their number.
    async fn copy_records(&self, hashes: &SourceHashes) -> anyhow::Result<usize> {
        let namespace = &self.key.namespace;
        let clusters: HashMap<Key, Target> = self.reader.clusters(namespace).await?;
        let bindings: Vec<(Key, ResourceBinding)> =
            self.reader.mirror(RESOURCE_SET_BINDINGS, namespace).await?;
        let is_apply_once = self.old.spec.strategy == ResourceSetStrategy::ApplyOnce;
        let is_settled = |record: &&SourceRecord| {
            record.applied && (is_apply_once || record.hash.as_ref() == hashes.get(&record.source))
        };
        let copies = bindings.iter().filter_map(|(key, binding)| {
            let settled = binding
                .entry(&self.key.name)?
                .resources
                .iter()
                .filter(is_settled);
            let entry = SetEntry {
                name: self.key.name.clone(),
                inherited: true,
                spent_sources: settled.map(|record| record.source.to_string()).collect(),
                ..SetEntry::default()
            };
            let target = TargetId::Cluster(key.clone());
            let cluster_id = binding.state.kube_system_uid.as_ref();
            Some(self.add_entry(target, clusters.get(key)?, entry, cluster_id))
        });
        let copies = futures::stream::iter(copies).buffer_unordered(BINDINGS_AT_ONCE);
        Ok(copies.try_collect::<Vec<()>>().await?.len())
    }

    async fn add_entry(
        &self,
        target: TargetId,
        cluster: &Target,
        entry: SetEntry,
        cluster_id: Option<&String>,
    ) -> anyhow::Result<()> {
        let kind = self.reader.kind(ADDON_BINDINGS)?;
        let cluster_kind = Kind {
            name: "Cluster".into(),
            ..self.reader.kind(CLUSTERS)?
        };
        let owner = BindingOwner {
            target: &target,
            kind: &cluster_kind,
            uid: &cluster.uid,
        };
        retry_on_conflict(async || {
            let stored: Option<RawObject> = self
                .reader
                .get(ADDON_BINDINGS, &binding_key(&target))
                .await?;
            let mut spec = match &stored {
                Some(stored) => AddonBinding::shrink(stored.decode()?).spec,
                None => AddonBindingSpec {
                    target: TargetRef::of(&target),
                    kube_system_uid: cluster_id.cloned(),
                    ..AddonBindingSpec::default()
                },
            };
            if spec.entry(&entry.name).is_none() {
                spec.sets.push(entry.clone().into());
                spec.sets.sort_by(|one, other| one.name.cmp(&other.name));
                let version = stored.as_ref().map(RawObject::version);
                self.reader
                    .client
                    .send(AddonBinding::request(&kind, &owner, &spec, version))
                    .await?;
            }
            Ok(())
        })
        .await
    }

    /// Removes the old set from the owners of every Secret and ConfigMap. Cluster API's controller
    /// stays the owner of a source that the set has dropped, so the listed ones are not all.
    async fn release_sources(&self) -> anyhow::Result<()> {
        let client = &self.reader.client;
        let uid = self.old.uid();
        for kind in SourceKind::ALL.map(SourceKind::served) {
            for source in client
                .list(kind, &self.key.namespace, "", Detail::Metadata, usize::MAX)
                .await?
            {
                let owners = source.metadata()?.owner_references.unwrap_or_default();
                if owners.iter().all(|owner| owner.uid != uid) {
                    continue;
                }
                let patch =
                    json!({"metadata": {"ownerReferences": [{"$patch": "delete", "uid": uid}]}});
                client
                    .find(Request::strategic_merge(kind, &source.key(), &patch).metadata_only())
                    .await?;
                for other in owners
                    .iter()
                    .filter(|owner| owner.uid != uid && resource_set::is_owner(owner))
                {
                    eprintln!(
                        "warning: {} {} goes if the ClusterResourceSet {} is deleted; \
                         migrate that one too",
                        kind.name,
                        source.key().name,
                        other.name,
                    );
                }
            }
        }
        Ok(())
    }
}
