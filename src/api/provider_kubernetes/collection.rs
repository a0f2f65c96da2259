//! `ObservedObjectCollection`: one observe-only Object for each resource that a selector matches.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::provider_config::ConfigRef;
use crate::api::condition::Condition;
use crate::api::selector::{LabelSelector, Labels};

pub const MEMBER_LABEL: &str = "kubernetes.crossplane.io/owned-by-collection";
pub const MANAGER: &str = "kubernetes.crossplane.io/observed-object-collection-controller";

/// Which resources to observe, and in which cluster. The collection lists them at every poll, and
/// keeps one observe-only Object, a member, for each of up to 10,000.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "kubernetes.crossplane.io",
    version = "v1alpha1",
    kind = "ObservedObjectCollection"
)]
#[kube(
    category = "crossplane",
    category = "managed",
    category = "kubernetes",
    status = "CollectionStatus"
)]
#[kube(
    doc = "Keeps an observe-only Object for each resource of a cluster that a selector matches."
)]
#[kube(printcolumn(
    name = "KIND",
    type_ = "string",
    json_path = ".spec.observeObjects.kind"
))]
#[kube(printcolumn(
    name = "APIVERSION",
    type_ = "string",
    priority = 1,
    json_path = ".spec.observeObjects.apiVersion"
))]
#[serde(rename_all = "camelCase")]
pub struct CollectionSpec {
    /// The resources to observe: their kind, their namespace and their labels.
    pub observe_objects: Observed,
    /// The provider config that says how to reach the cluster. The default is the one called
    /// default.
    #[serde(default)]
    pub provider_config_ref: ConfigRef,
    /// Metadata to put on each member Object. Optional.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub object_template: Option<MemberTemplate>,
}

/// The resources to observe.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Observed {
    /// The API group and version of the resources, such as apps/v1.
    #[schemars(length(min = 1))]
    pub api_version: String,
    /// The kind of the resources, such as Deployment.
    #[schemars(length(min = 1))]
    pub kind: String,
    /// The namespace to look in. The default is every namespace.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// Chooses the resources by their labels. An empty selector matches all of them.
    pub selector: LabelSelector,
}

/// Metadata to put on each member Object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MemberTemplate {
    /// The labels and annotations of each member Object.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metadata: Option<TemplateMetadata>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TemplateMetadata {
    /// Labels to add to each member Object.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    /// Annotations to add to each member Object.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub annotations: Labels,
}

/// Whether the member Objects match the resources in the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CollectionStatus {
    /// Ready and Synced. They are about the list of members, and not about the state of each
    /// member.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The label that every member Object has. Select by it to list the members.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub membership_label: Labels,
    /// Never written. Read observedGeneration in the Synced condition instead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}
