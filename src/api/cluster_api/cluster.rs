//! The little that Outfitter reads of Cluster API's `Cluster`.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Pauses a Cluster or a ClusterResourceSet, whatever its value.
pub const PAUSED_ANNOTATION: &str = "cluster.x-k8s.io/paused";
/// On an object that `clusterctl move` deletes from the hub that it leaves.
pub const DELETE_FOR_MOVE: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";
pub const WATCH_FILTER_LABEL: &str = "cluster.x-k8s.io/watch-filter";
/// A Cluster's kubeconfig is under [`KUBECONFIG_KEY`] in the Secret with its name and this ending.
pub const KUBECONFIG_SUFFIX: &str = "-kubeconfig";
pub const KUBECONFIG_KEY: &str = "value";

/// What is asked of the cluster. Fields that Outfitter does not know are kept.
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "cluster.x-k8s.io",
    version = "v1beta2",
    kind = "Cluster",
    namespaced
)]
#[kube(category = "cluster-api", shortname = "cl", status = "ClusterStatus")]
#[kube(
    doc = "A workload cluster. Its kubeconfig is under the key `value` of the Secret `<name>-kubeconfig`."
)]
#[kube(printcolumn(name = "Paused", type_ = "boolean", json_path = ".spec.paused"))]
#[kube(printcolumn(
    name = "Age",
    type_ = "date",
    json_path = ".metadata.creationTimestamp"
))]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct ClusterSpec {
    /// Nothing is delivered to a paused cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub paused: Option<bool>,
}

/// Free for other controllers; Outfitter neither reads nor writes it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct ClusterStatus {}
