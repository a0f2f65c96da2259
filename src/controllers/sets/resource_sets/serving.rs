//! Which sets are ours, and in which version they are stored: both follow from the hub's CRDs.

use crate::api::Kind;
use crate::runtime::InstalledCrd;

const PROVIDER_LABEL: &str = "cluster.x-k8s.io/provider";

/// The value of `--resource-sets`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ResourceSetScope {
    /// `handed-over` if Cluster API installed the CRD, else `all`
    Auto,
    /// Only sets annotated cluster.x-k8s.io/paused=outfitter
    HandedOver,
    /// Those, and sets without that annotation
    All,
}

/// Where a version of the API keeps its two styles of conditions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    /// Up to Cluster API 1.8.
    OldOnly,
    /// v1beta1 from 1.9: the standard style is under `status.v1beta2`.
    OldFirst,
    /// v1beta2: the old style is under `status.deprecated.v1beta1`.
    StandardFirst,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ResourceSetKinds {
    pub(super) sets: Kind,
    /// Without bindings nothing is delivered, but a set can still be deleted.
    pub(super) bindings: Option<Kind>,
    pub(super) clusters: Option<Kind>,
    pub(super) layout: Layout,
    /// Before Cluster API 1.4, a binding names its Cluster as an owner instead.
    pub(super) has_cluster_name: bool,
    /// Cluster API's controller runs too, and everything that was not handed over is its business.
    pub(super) beside_cluster_api: bool,
}

impl ResourceSetKinds {
    /// `Err` says why nothing is served.
    pub fn decide(
        scope: ResourceSetScope,
        [sets, bindings, clusters]: [Option<InstalledCrd>; 3],
    ) -> Result<Self, &'static str> {
        let bindings = bindings.filter(|crd| crd.metadata.deletion_timestamp.is_none());
        let sets = sets.ok_or(
            "their CRDs are not installed; on a hub without Cluster API, apply the output of `outfitter crds --all`",
        )?;
        let layout = if sets.has_field(&["status", "deprecated"]) {
            Layout::StandardFirst
        } else if sets.has_field(&["status", "v1beta2"]) {
            Layout::OldFirst
        } else {
            Layout::OldOnly
        };
        let provider = sets
            .metadata
            .labels
            .as_ref()
            .and_then(|labels| labels.get(PROVIDER_LABEL));
        let beside_cluster_api = match scope {
            ResourceSetScope::Auto => provider.is_some_and(|provider| provider == "cluster-api"),
            ResourceSetScope::HandedOver => true,
            ResourceSetScope::All => false,
        };
        // The release that learnt to skip a paused set is also the first with standard conditions.
        if scope == ResourceSetScope::Auto && beside_cluster_api && layout == Layout::OldOnly {
            return Err(
                "this Cluster API is older than 1.9 and cannot hand a set over; switch its feature gate \
                        ClusterResourceSet off, then pass --resource-sets=all",
            );
        }
        Ok(Self {
            has_cluster_name: bindings
                .as_ref()
                .is_some_and(|crd| crd.has_field(&["spec", "clusterName"])),
            sets: sets.kind,
            clusters: clusters.filter(|_| bindings.is_some()).map(|crd| crd.kind),
            bindings: bindings.map(|crd| crd.kind),
            layout,
            beside_cluster_api,
        })
    }

    pub fn announce(&self) {
        let mode = if self.beside_cluster_api {
            "handed-over"
        } else {
            "all"
        };
        tracing::info!(
            mode,
            version = self.sets.api_version,
            "serving ClusterResourceSets"
        );
    }
}
