//! Whether these kinds are ours, and in which versions they are stored: both follow from the hub's CRDs.

use super::Scoped;
use super::options::ObjectScope;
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

#[derive(Clone, Debug, PartialEq)]
pub struct ObjectKinds {
    pub(super) objects: Scoped<Option<Kind>>,
    pub(super) provider_configs: Scoped<Option<Kind>>,
    pub(super) cluster_configs: Option<Kind>,
    pub(super) collections: Scoped<Option<Kind>>,
    /// provider-kubernetes' CRDs have no `status.references`.
    pub(super) stores_references: Scoped<bool>,
}

impl ObjectKinds {
    /// `None`, with a line in the log, if nothing is served.
    pub fn decide(mode: ObjectScope, definitions: [Option<InstalledCrd>; 7]) -> Option<Self> {
        let owners = definitions
            .iter()
            .flatten()
            .flat_map(|crd| crd.metadata.owner_references.iter().flatten());
        let provider = owners
            .filter(|owner| owner.kind == "ProviderRevision")
            .map(|owner| &owner.name)
            .next();
        match (mode, provider) {
            (ObjectScope::Off, _) => return None,
            (ObjectScope::Auto, Some(revision)) => {
                tracing::warn!(
                    "serving no Objects: Crossplane's ProviderRevision {revision} owns their CRDs; stop that provider \
                     and remove the owner reference, or pass --objects=on"
                );
                return None;
            }
            _ if definitions.iter().all(Option::is_none) => {
                tracing::info!(
                    "serving no Objects: the CRDs that `outfitter crds objects` prints are not installed"
                );
                return None;
            }
            _ => tracing::info!("serving Objects"),
        }
        let [cluster, namespaced, ..] = &definitions;
        if cluster.as_ref().is_some_and(|crd| {
            crd.serves_unconverted && !crd.has_field(&["spec", "managementPolicy"])
        }) {
            tracing::warn!(
                "the Object CRD serves v1alpha1 with no conversion, so the server drops spec.managementPolicy and such \
                 an Object gets full control; apply the output of `outfitter crds objects`"
            );
        }
        let stores_references = Scoped {
            cluster,
            namespaced,
        };
        let stores_references = stores_references
            .map(|crd| crd.iter().any(|it| it.has_field(&["status", "references"])));
        let [
            object,
            m_object,
            config,
            m_config,
            cluster_configs,
            collection,
            m_collection,
        ] = definitions.map(|crd| crd.map(|crd| crd.kind));
        Some(Self {
            objects: Scoped {
                cluster: object,
                namespaced: m_object,
            },
            provider_configs: Scoped {
                cluster: config,
                namespaced: m_config,
            },
            cluster_configs,
            collections: Scoped {
                cluster: collection,
                namespaced: m_collection,
            },
            stores_references,
        })
    }
}
