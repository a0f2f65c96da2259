//! Which sets are ours, and in which version they are stored. Both follow from the hub's CRDs.

use crate::api::Kind;
use crate::runtime::InstalledCrd;

const PROVIDER_LABEL: &str = "cluster.x-k8s.io/provider";

/// The value of `--resource-sets`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ResourceSetScope {
    /// `HandedOver` if Cluster API installed the CRD, and otherwise `All`.
    Auto,
    /// Only the sets annotated `cluster.x-k8s.io/paused=outfitter`.
    HandedOver,
    /// Those, and the sets without that annotation.
    All,
}

/// Whether Cluster API's own controller runs on the hub too.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coexistence {
    /// It serves every set that has not been handed over to us.
    WithClusterApi,
    Alone,
}

/// Where a version of the API keeps its two styles of conditions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ConditionLayout {
    /// Up to Cluster API 1.8, there is only the old style.
    OldOnly,
    /// v1beta1 from 1.9: the standard style is under `status.v1beta2`.
    OldFirst,
    /// v1beta2: the old style is under `status.deprecated.v1beta1`.
    StandardFirst,
}

/// Why no ClusterResourceSet is served.
#[derive(Debug, thiserror::Error)]
pub enum NotServed {
    #[error(
        "their CRDs are not installed; on a hub without Cluster API, apply the output of \
         `outfitter crds --all`"
    )]
    NoCrd,
    #[error(
        "this Cluster API is older than 1.9 and cannot hand a set over; switch its feature gate \
         ClusterResourceSet off, then pass --resource-sets=all"
    )]
    ClusterApiTooOld,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ResourceSetKinds {
    pub(super) sets: Kind,
    /// Without bindings nothing is delivered, but a set can still be deleted.
    pub(super) bindings: Option<Kind>,
    pub(super) clusters: Option<Kind>,
    pub(super) layout: ConditionLayout,
    /// Before Cluster API 1.4, a binding has no `clusterName`, and has its Cluster as an owner.
    pub(super) has_cluster_name: bool,
    pub(super) coexistence: Coexistence,
}

impl ResourceSetKinds {
    pub fn decide(
        scope: ResourceSetScope,
        [sets, bindings, clusters]: [Option<InstalledCrd>; 3],
    ) -> Result<Self, NotServed> {
        let sets = sets.ok_or(NotServed::NoCrd)?;
        let bindings = bindings.filter(|crd| crd.metadata.deletion_timestamp.is_none());
        let layout = if sets.has_field(&["status", "deprecated"]) {
            ConditionLayout::StandardFirst
        } else if sets.has_field(&["status", "v1beta2"]) {
            ConditionLayout::OldFirst
        } else {
            ConditionLayout::OldOnly
        };
        let provider = sets
            .metadata
            .labels
            .as_ref()
            .and_then(|labels| labels.get(PROVIDER_LABEL));
        let is_cluster_apis = provider.is_some_and(|provider| provider == "cluster-api");
        let coexistence = match scope {
            // The release that learnt to skip a paused set is the first with standard conditions.
            ResourceSetScope::Auto if is_cluster_apis && layout == ConditionLayout::OldOnly => {
                return Err(NotServed::ClusterApiTooOld);
            }
            ResourceSetScope::Auto if is_cluster_apis => Coexistence::WithClusterApi,
            ResourceSetScope::HandedOver => Coexistence::WithClusterApi,
            ResourceSetScope::Auto | ResourceSetScope::All => Coexistence::Alone,
        };
        Ok(Self {
            sets: sets.kind,
            clusters: if bindings.is_some() {
                clusters.map(|crd| crd.kind)
            } else {
                None
            },
            has_cluster_name: bindings
                .as_ref()
                .is_some_and(|crd| crd.has_field(&["spec", "clusterName"])),
            bindings: bindings.map(|crd| crd.kind),
            layout,
            coexistence,
        })
    }

    pub fn announce(&self) {
        let mode = match self.coexistence {
            Coexistence::WithClusterApi => "handed-over",
            Coexistence::Alone => "all",
        };
        tracing::info!(
            mode,
            version = self.sets.api_version,
            "serving ClusterResourceSets"
        );
    }
}
