//! Reads from the hub what `status` shows. It reads no CRD and writes nothing. Unless it is told
//! to, it reads no Secret but those that are a set's targets.

use std::collections::HashMap;

use k8s_openapi::api::coordination::v1::Lease;
use serde::de::IgnoredAny;

use super::claim_rows::ListedClaim;
use crate::api::cluster_api::binding::BindingSpec;
use crate::api::cluster_api::resource_set::{ResourceSetSpec, ResourceSetStatus};
use crate::api::crossplane::xrd::XrdSpec;
use crate::api::crossplane::xrd_crds::Side;
use crate::api::provider_kubernetes::object::{
    CLUSTER_GROUP, NAMESPACED_GROUP, ObjectSpec, ObjectStatus,
};
use crate::api::source::SourceKind;
use crate::api::{Key, Kind, Stored, TargetKind, builtin};
use crate::cli::reader::{self, HubReader};
use crate::controllers::sets::addon_sets;
use crate::payload::digest;
use crate::sources::{FetchedSource, Unavailable};
use crate::targets::Candidate;

/// Where the daemon is installed by default.
const USUAL_NAMESPACE: &str = "outfitter-system";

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
    /// Each with its kind.
    pub claims: Vec<(String, ListedClaim)>,
    pub leases: Vec<Lease>,
    /// The current hash of each source of a ClusterResourceSet that has been read.
    pub source_hashes: HashMap<(SourceKind, Key), String>,
    /// The sets with a source that was to be read, and that the user may not read.
    pub unread_sources: Vec<Key>,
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
    snapshot.read_claims(reader, namespace).await?;
    snapshot.leases = leases(reader, namespace).await;
    Ok(snapshot)
}

/// A user who may not list all Leases may still see the daemon's. Nothing is said if none can be read.
async fn leases(reader: &HubReader, namespace: &str) -> Vec<Lease> {
    let mut leases = Vec::new();
    for place in ["", USUAL_NAMESPACE, namespace] {
        if let Ok(found) = reader.list_kind(&builtin::LEASE, place).await {
            leases.extend(found);
            if place.is_empty() {
                break;
            }
        }
    }
    leases
}

impl StatusSnapshot {
    /// Reads the ClusterResourceSets' sources of these kinds. One that cannot be read is left out.
    pub async fn hash_sources(&mut self, reader: &HubReader, kinds: &[SourceKind]) {
        for set in &self.resource_sets {
            let sources = set.spec.iter().flat_map(|spec| &spec.resources);
            for source in sources.filter(|source| kinds.contains(&source.kind)) {
                let key = set.key().sibling(&source.name);
                match FetchedSource::fetch(&reader.client, source.kind, &key).await {
                    Ok(content) => {
                        let hash = digest::source_hash(&content.values);
                        self.source_hashes.insert((source.kind, key), hash);
                    }
                    Err(Unavailable::Unreadable(_)) if source.kind == SourceKind::Secret => {
                        self.unread_sources.push(set.key());
                    }
                    Err(_) => {}
                }
            }
        }
    }

    /// A user who may not list the XRDs is told nothing, since most hubs have no claims.
    async fn read_claims(&mut self, reader: &HubReader, namespace: &str) -> anyhow::Result<()> {
        let definitions: Vec<Stored<XrdSpec, IgnoredAny>> =
            match reader.list(reader::XRDS, "").await {
                Err(error) if reader::is_forbidden(&error) => return Ok(()),
                listed => listed?,
            };
        for Stored { spec, .. } in definitions {
            let version = spec.versions.iter().find(|version| version.served);
            // A namespaced composite is what a team files in place of a claim.
            let side = Side::BOTH.into_iter().find(|it| spec.is_namespaced(*it));
            let Some((names, version)) = side.and_then(|it| spec.names_of(it)).zip(version) else {
                continue;
            };
            let kind = Kind {
                api_version: format!("{}/{}", spec.group, version.name),
                plural: names.plural.clone(),
                namespaced: true,
                ..Kind::default()
            };
            let listed = reader.list_kind(&kind, namespace).await;
            let claims =
                self.unless_forbidden(listed, &format!("{}.{}", names.plural, spec.group))?;
            (self.claims).extend(claims.into_iter().map(|claim| (names.kind.clone(), claim)));
        }
        Ok(())
    }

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
