//! `ClusterResourceSet`: which sources go to which clusters.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::Kind;
use crate::api::condition::Condition;
use crate::api::selector::{LabelSelector, NOT_EMPTY};
use crate::api::source::SourceRef;

pub const GROUP: &str = "addons.cluster.x-k8s.io";
pub const KIND: &str = "ClusterResourceSet";
pub const FINALIZER: &str = "addons.cluster.x-k8s.io";
/// The only type of Secret that may be a source.
pub const SECRET_TYPE: &str = "addons.cluster.x-k8s.io/resource-set";
/// The value of Cluster API's paused annotation that hands a set to Outfitter.
pub const HANDED_OVER: &str = "outfitter";
/// Pauses a set without handing it back, whatever its value.
pub const PAUSED_ANNOTATION: &str = "outfitter.dev/paused";
pub const RESOURCES_APPLIED: &str = "ResourcesApplied";

/// Whether `owner` is a ClusterResourceSet, in any version.
pub fn is_owner(owner: &OwnerReference) -> bool {
    owner.kind == KIND && Kind::group_of(&owner.api_version) == GROUP
}

/// Which manifests go to which clusters, and when they are applied. A set never deletes anything
/// from a cluster, and does not repair drift.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "addons.cluster.x-k8s.io",
    version = "v1beta2",
    kind = "ClusterResourceSet",
    namespaced
)]
#[kube(
    category = "cluster-api",
    status = "ResourceSetStatus",
    derive = "PartialEq"
)]
#[kube(
    doc = "Delivers the manifests in ConfigMaps and Secrets to the Clusters that its selector \
           matches."
)]
#[kube(printcolumn(
    name = "Applied",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="ResourcesApplied")].status"#
))]
#[kube(printcolumn(
    name = "Reason",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="ResourcesApplied")].reason"#
))]
#[kube(printcolumn(name = "Strategy", type_ = "string", json_path = ".spec.strategy"))]
#[kube(printcolumn(
    name = "Age",
    type_ = "date",
    json_path = ".metadata.creationTimestamp"
))]
#[serde(rename_all = "camelCase")]
pub struct ResourceSetSpec {
    /// Chooses the Clusters in this namespace that get the set, by their labels. It must not be
    /// empty, and cannot change.
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "self == oldSelf", "message": "field is immutable"},
        {"rule": NOT_EMPTY, "message": "selector must not be empty"},
    ]))]
    pub cluster_selector: LabelSelector,
    /// The sources: the ConfigMaps and Secrets in this namespace that hold the manifests. The set
    /// becomes an owner of each, so deleting it also deletes those that have no other owner.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100), extend("x-kubernetes-list-type" = "atomic"))]
    pub resources: Vec<SourceRef>,
    /// When the sources are applied. ApplyOnce, the default, creates each source's objects once,
    /// and leaves an object that exists as it is. Reconcile applies a source, and applies it again
    /// whenever it changes. An empty string means ApplyOnce. The strategy cannot change.
    #[serde(default)]
    // An empty strategy, as a template may leave it, is the default one.
    #[schemars(extend(
        "enum" = ["ApplyOnce", "Reconcile", ""],
        "x-kubernetes-validations" = [{
            "rule": "(self == 'Reconcile') == (oldSelf == 'Reconcile')",
            "message": "field is immutable",
        }],
    ))]
    pub strategy: ResourceSetStrategy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ResourceSetStrategy {
    #[default]
    #[serde(alias = "")]
    ApplyOnce,
    Reconcile,
}

/// How far the set has been delivered to its clusters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceSetStatus {
    /// `ResourcesApplied` is true when every source is applied on every matching cluster that is
    /// not paused; otherwise its message names the first clusters and causes. Paused says whether
    /// the set is paused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The set's last metadata.generation that was delivered without an error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The status in the form of older versions of this API, for tools that still read it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deprecated: Option<Deprecated>,
    /// Only in Cluster API's v1beta1, where `conditions` has the older style and this the standard
    /// one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub v1beta2: Option<Conditions>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Deprecated {
    /// The status as Cluster API's v1beta1 showed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub v1beta1: Option<Conditions>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Conditions {
    /// The set's conditions, in the style of that version.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}
