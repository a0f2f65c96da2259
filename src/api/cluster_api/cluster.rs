//! The little that Outfitter reads of Cluster API's `Cluster`.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Pauses a Cluster or a ClusterResourceSet, whatever its value.
pub const PAUSED_ANNOTATION: &str = "cluster.x-k8s.io/paused";
/// An annotation that `clusterctl move` puts on an object before it deletes it from the old hub.
pub const DELETE_FOR_MOVE: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";
pub const WATCH_FILTER_LABEL: &str = "cluster.x-k8s.io/watch-filter";
/// A Cluster's kubeconfig is under [`KUBECONFIG_KEY`] in the Secret whose name is the Cluster's
/// with this suffix.
pub const KUBECONFIG_SUFFIX: &str = "-kubeconfig";
pub const KUBECONFIG_KEY: &str = "value";

/// The cluster's settings. Outfitter reads only paused. Any other field is kept, and the templates
/// of an AddonSet can read it.
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "cluster.x-k8s.io",
    version = "v1beta2",
    kind = "Cluster",
    namespaced
)]
#[kube(category = "cluster-api", shortname = "cl", status = "ClusterStatus")]
#[kube(
    doc = "A workload cluster. Its kubeconfig is under the key `value` of the Secret \
           `<name>-kubeconfig`."
)]
#[kube(printcolumn(name = "Paused", type_ = "boolean", json_path = ".spec.paused"))]
#[kube(printcolumn(
    name = "Age",
    type_ = "date",
    json_path = ".metadata.creationTimestamp"
))]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct ClusterSpec {
    /// If true, no set changes anything on this cluster, until it is false again. The default is
    /// false.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub paused: Option<bool>,
}

/// For other controllers to write. Outfitter never writes it, and only the templates of an AddonSet
/// can read it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct ClusterStatus {}
