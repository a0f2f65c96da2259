//! `ObservedObjectCollection`: one observe-only Object for each resource that a selector matches.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::provider_config::ConfigRef;
use crate::api::condition::Condition;
use crate::api::selector::{LabelSelector, Labels};

pub const MEMBER_LABEL: &str = "kubernetes.crossplane.io/owned-by-collection";
pub const MANAGER: &str = "kubernetes.crossplane.io/observed-object-collection-controller";

/// What to observe, and where.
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
    pub observe_objects: Observed,
    #[serde(default)]
    pub provider_config_ref: ConfigRef,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub object_template: Option<MemberTemplate>,
}

/// The resources to observe.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Observed {
    #[schemars(length(min = 1))]
    pub api_version: String,
    #[schemars(length(min = 1))]
    pub kind: String,
    /// Every namespace, if absent.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// An empty selector matches everything.
    pub selector: LabelSelector,
}

/// What each member gets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MemberTemplate {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metadata: Option<TemplateMetadata>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TemplateMetadata {
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub annotations: Labels,
}

/// Whether the members are in step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CollectionStatus {
    /// Ready and Synced, whatever the state of the members.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The label that selects the members.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub membership_label: Labels,
    /// Never written; the Synced condition has the generation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}
