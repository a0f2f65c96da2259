//! Whether the daemon serves provider-kubernetes' kinds, and in which versions. Both follow from
//! the hub's CRDs.

use super::options::ObjectScope;
use super::scoped::Scoped;
use crate::api::Kind;
use crate::runtime::InstalledCrd;

/// The CRDs that [`ObjectKinds::decide`] takes, in its order.
pub const CRDS: [&str; 7] = [
    "objects.kubernetes.crossplane.io",
    "objects.kubernetes.m.crossplane.io",
    "providerconfigs.kubernetes.crossplane.io",
    "providerconfigs.kubernetes.m.crossplane.io",
    "clusterproviderconfigs.kubernetes.m.crossplane.io",
    "observedobjectcollections.kubernetes.crossplane.io",
    "observedobjectcollections.kubernetes.m.crossplane.io",
];

/// Each kind in its stored version, or `None` if its CRD is not installed.
#[derive(Clone, Debug, PartialEq)]
pub struct ObjectKinds {
    pub(super) objects: Scoped<Option<Kind>>,
    pub(super) provider_configs: Scoped<Option<Kind>>,
    pub(super) cluster_configs: Option<Kind>,
    pub(super) collections: Scoped<Option<Kind>>,
    /// Whether the Object CRD has `status.references`. Those of provider-kubernetes do not.
    pub(super) stores_references: Scoped<bool>,
}

impl ObjectKinds {
    /// `None` if nothing is served. Unless the operator asked for that, the log says why.
    pub fn decide(mode: ObjectScope, definitions: [Option<InstalledCrd>; 7]) -> Option<Self> {
        if mode == ObjectScope::Off {
            return None;
        }
        if mode == ObjectScope::Auto
            && let Some(revision) = owning_provider(&definitions)
        {
            tracing::warn!(
                "serving no Objects: Crossplane's ProviderRevision {revision} owns their CRDs; \
                 stop that provider and remove the owner reference, or pass --objects=on"
            );
            return None;
        }
        if definitions.iter().all(Option::is_none) {
            tracing::info!(
                "serving no Objects: the CRDs that `outfitter crds objects` prints are not \
                 installed"
            );
            return None;
        }
        tracing::info!("serving Objects");

        let [cluster_crd, namespaced_crd, ..] = &definitions;
        if let Some(crd) = cluster_crd
            && crd.serves_unconverted
            && !crd.has_field(&["spec", "managementPolicy"])
        {
            tracing::warn!(
                "the Object CRD serves v1alpha1 with no conversion, so the server drops \
                 spec.managementPolicy and such an Object gets full control; apply the output of \
                 `outfitter crds objects`"
            );
        }
        let has_references = |crd: &InstalledCrd| crd.has_field(&["status", "references"]);
        let stores_references = Scoped {
            cluster: cluster_crd.as_ref().is_some_and(has_references),
            namespaced: namespaced_crd.as_ref().is_some_and(has_references),
        };
        let [
            object,
            namespaced_object,
            config,
            namespaced_config,
            cluster_configs,
            collection,
            namespaced_collection,
        ] = definitions.map(|crd| crd.map(|crd| crd.kind));
        Some(Self {
            objects: Scoped {
                cluster: object,
                namespaced: namespaced_object,
            },
            provider_configs: Scoped {
                cluster: config,
                namespaced: namespaced_config,
            },
            cluster_configs,
            collections: Scoped {
                cluster: collection,
                namespaced: namespaced_collection,
            },
            stores_references,
        })
    }
}

/// The name of the Crossplane `ProviderRevision` that owns one of the CRDs, if any does.
fn owning_provider(definitions: &[Option<InstalledCrd>]) -> Option<&str> {
    definitions
        .iter()
        .flatten()
        .flat_map(|crd| crd.metadata.owner_references.iter().flatten())
        .find(|owner| owner.kind == "ProviderRevision")
        .map(|owner| owner.name.as_str())
}
