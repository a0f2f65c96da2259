//! `ClusterResourceSetBinding`: what has been applied to one cluster.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::source::SourceRef;

/// The most sets in a binding, and the most records for one set.
pub const MAX_ITEMS: usize = 100;

/// What each ClusterResourceSet has applied to one cluster. The controller writes this. Deleting
/// the binding makes every source due again.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "addons.cluster.x-k8s.io",
    version = "v1beta2",
    kind = "ClusterResourceSetBinding",
    namespaced
)]
#[kube(category = "cluster-api")]
#[kube(
    doc = "Records which sources of which ClusterResourceSets have been applied to the Cluster \
           of the same name."
)]
#[kube(printcolumn(
    name = "Age",
    type_ = "date",
    json_path = ".metadata.creationTimestamp"
))]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(oldSelf.clusterName) || \
             has(self.clusterName) && self.clusterName == oldSelf.clusterName",
    "message": "field is immutable",
    "fieldPath": ".clusterName",
}]))]
pub struct BindingSpec {
    /// The name of the Cluster, in this namespace, that these records are for. Once set, it cannot
    /// change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub cluster_name: Option<String>,
    /// One entry for each ClusterResourceSet that has selected the cluster.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_ITEMS), extend("x-kubernetes-list-type" = "atomic"))]
    pub bindings: Vec<BindingEntry>,
}

/// What one ClusterResourceSet has applied to the cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BindingEntry {
    /// The ClusterResourceSet's name.
    #[serde(rename = "clusterResourceSetName")]
    #[schemars(length(min = 1, max = 253))]
    pub set: String,
    /// One record for each of the set's sources that has been tried on the cluster.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_ITEMS), extend("x-kubernetes-list-type" = "atomic"))]
    pub resources: Vec<SourceRecord>,
}

/// The outcome of applying one source.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SourceRecord {
    #[serde(flatten)]
    pub source: SourceRef,
    /// True if every object of the source has reached the cluster. Under ApplyOnce, the source is
    /// then never sent again.
    pub applied: bool,
    /// The SHA-256 of the source's values. Under Reconcile, a source with another hash is applied
    /// again. Absent if the values could not be parsed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    pub hash: Option<String>,
    /// When the source was applied or, if it keeps failing, when it first failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_applied_time: Option<Time>,
}
