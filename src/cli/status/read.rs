//! Reads from the hub what `status` shows. It reads no CRD, no Secret but those that are a set's
//! targets, and writes nothing.

use std::collections::HashMap;

use serde::de::IgnoredAny;

use crate::api::cluster_api::binding::BindingSpec;
use crate::api::cluster_api::resource_set::{ResourceSetSpec, ResourceSetStatus};
use crate::api::provider_kubernetes::object::{
    CLUSTER_GROUP, NAMESPACED_GROUP, ObjectSpec, ObjectStatus,
};
use crate::api::source::SourceKind;
use crate::api::{Key, Stored, TargetKind};
use crate::cli::reader::{self, HubReader};
use crate::controllers::sets::addon_sets;
use crate::payload::digest;
use crate::sources::FetchedSource;
use crate::targets::Candidate;

// An object without a spec is skipped when the rows are made, and causes no warning.
pub type ListedResourceSet = Stored<Option<ResourceSetSpec>, Option<ResourceSetStatus>>;
pub type ListedBinding = Stored<Option<BindingSpec>, IgnoredAny>;
pub type ListedObject = Stored<Option<ObjectSpec>, Option<ObjectStatus>>;

/// Everything on the hub that the rows are made from.
#[derive(Default)]
pub struct StatusSnapshot {
    pub targets: Vec<Candidate>,
    pub resource_sets: Vec<ListedResourceSet>,
    pub resource_set_bindings: Vec<ListedBinding>,
    pub addon_sets: Vec<addon_sets::StoredAddonSet>,
    pub addon_bindings: HashMap<Key, addon_sets::AddonBinding>,
    pub objects: Vec<ListedObject>,
    /// The current hash of each ConfigMap that a ClusterResourceSet lists and the user may read.
    pub config_map_hashes: HashMap<Key, String>,
    /// The resources that the user may not list.
    pub forbidden: Vec<String>,
}

/// Reads `namespace`, or every namespace if that is empty.
pub async fn snapshot(reader: &HubReader, namespace: &str) -> anyhow::Result<StatusSnapshot> {
    let mut snapshot = StatusSnapshot {
        resource_sets: reader.list(reader::RESOURCE_SETS, namespace).await?,
        resource_set_bindings: reader
            .list(reader::RESOURCE_SET_BINDINGS, namespace)
            .await?,
        ..StatusSnapshot::default()
    };
    for group in [CLUSTER_GROUP, NAMESPACED_GROUP] {
        let listed = reader.list((group, "objects"), namespace).await;
        let objects = snapshot.unless_forbidden(listed, &format!("objects.{group}"))?;
        snapshot.objects.extend(objects);
    }
    let listed = reader.mirror(reader::ADDON_SETS, namespace).await;
    let listed = listed.map(|sets: Vec<_>| sets.into_iter().map(|(_, set)| set).collect());
    snapshot.addon_sets = snapshot.unless_forbidden(listed, "addonsets.outfitter.dev")?;
    let mut namespaces = HashMap::new();
    if (snapshot.addon_sets.iter()).any(addon_sets::StoredAddonSet::seems_a_fleet_set) {
        let listed = reader.namespace_labels().await;
        namespaces.extend(snapshot.unless_forbidden(listed, "namespaces")?);
    }
    let scope = if namespaces.is_empty() { namespace } else { "" };
    snapshot.targets = reader.targets(scope, &[TargetKind::Cluster]).await?;
    for inventory in TargetKind::ALL {
        let mut sets = snapshot.addon_sets.iter();
        if inventory != TargetKind::Cluster
            && sets.any(|it| it.spec.inventories().contains(&inventory))
        {
            let listed = reader.targets(scope, &[inventory]).await;
            let targets =
                snapshot.unless_forbidden(listed, &format!("the targets of {inventory}"))?;
            snapshot.targets.extend(targets);
        }
    }
    for target in &mut snapshot.targets {
        target.namespace_labels = namespaces.get(target.namespace()).cloned();
    }
    if !snapshot.addon_sets.is_empty() {
        snapshot.addon_bindings = reader.mirror(reader::ADDON_BINDINGS, scope).await?;
    }
    snapshot.config_map_hashes = config_map_hashes(reader, &snapshot.resource_sets).await;
    Ok(snapshot)
}

/// A ConfigMap that cannot be read is left out.
async fn config_map_hashes(reader: &HubReader, sets: &[ListedResourceSet]) -> HashMap<Key, String> {
    let mut hashes = HashMap::new();
    for set in sets {
        for source in set.spec.iter().flat_map(|spec| &spec.resources) {
            if source.kind != SourceKind::ConfigMap {
                continue;
            }
            let key = set.key().sibling(&source.name);
            if let Ok(content) = FetchedSource::fetch(&reader.client, source.kind, &key).await {
                hashes.insert(key, digest::source_hash(&content.values));
            }
        }
    }
    hashes
}

impl StatusSnapshot {
    /// Turns a list that the user may not read into an empty one, and notes its `resource`.
    fn unless_forbidden<T>(
        &mut self,
        listed: anyhow::Result<Vec<T>>,
        resource: &str,
    ) -> anyhow::Result<Vec<T>> {
        if let Err(error) = &listed
            && reader::is_forbidden(error)
        {
            self.forbidden.push(resource.into());
            return Ok(Vec::new());
        }
        listed
    }
}
