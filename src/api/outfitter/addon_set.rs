//! `AddonSet`: which sources go to which clusters, and how they are kept, changed and removed there.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::addon_status::AddonSetStatus;
use crate::api::Kind;
use crate::api::selector::{LabelSelector, NOT_EMPTY};
use crate::api::source::SourceRef;
use crate::api::units::{CountOrPercent, Span};

pub const GROUP: &str = "outfitter.dev";
pub const API_VERSION: &str = "outfitter.dev/v1alpha1";
pub const KIND: &str = "AddonSet";
pub const FINALIZER: &str = "outfitter.dev/addon-set";
/// On a set: the digest of the list of withdrawals that may go ahead.
pub const APPROVE_ANNOTATION: &str = "outfitter.dev/approve";
/// On a set: any new value tries the present revision again.
pub const RETRY_ANNOTATION: &str = "outfitter.dev/retry";
/// On a delivered object: `"false"` protects it, and `"true"` lifts the protection that it has by default.
pub const PRUNE_ANNOTATION: &str = "outfitter.dev/prune";
/// Makes `clusterctl move` take a source along.
pub const MOVE_LABEL: &str = "clusterctl.cluster.x-k8s.io/move";
/// The stage of the clusters that no named stage selects.
pub const LAST_STAGE: &str = "rest";

pub fn is_owner(owner: &OwnerReference) -> bool {
    owner.kind == KIND && Kind::group_of(&owner.api_version) == GROUP
}

/// Which sources go to which clusters, and how they are kept, changed and removed there.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "outfitter.dev",
    version = "v1alpha1",
    kind = "AddonSet",
    namespaced,
    status = "AddonSetStatus"
)]
#[kube(category = "outfitter", shortname = "aset")]
#[kube(
    doc = "Delivers the manifests in ConfigMaps and Secrets to matching clusters, and keeps them there."
)]
#[kube(printcolumn(
    name = "Ready",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="Ready")].status"#
))]
#[kube(printcolumn(
    name = "Reason",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="Ready")].reason"#
))]
#[kube(printcolumn(name = "Revision", type_ = "string", json_path = ".status.revision"))]
#[kube(printcolumn(name = "Stage", type_ = "string", json_path = ".status.stage"))]
#[kube(printcolumn(name = "Matched", type_ = "integer", json_path = ".status.matched"))]
#[kube(printcolumn(name = "Done", type_ = "integer", json_path = ".status.ready"))]
#[kube(printcolumn(
    name = "Progressing",
    type_ = "integer",
    json_path = ".status.progressing"
))]
#[kube(printcolumn(name = "Waiting", type_ = "integer", json_path = ".status.waiting"))]
#[kube(printcolumn(name = "Failed", type_ = "integer", json_path = ".status.failed"))]
#[kube(printcolumn(
    name = "Unreachable",
    type_ = "integer",
    priority = 1,
    json_path = ".status.unreachable"
))]
#[kube(printcolumn(
    name = "Strategy",
    type_ = "string",
    priority = 1,
    json_path = ".spec.strategy"
))]
#[kube(printcolumn(
    name = "Age",
    type_ = "date",
    json_path = ".metadata.creationTimestamp"
))]
#[serde(rename_all = "camelCase")]
pub struct AddonSetSpec {
    /// Chooses among the Clusters and the `ProviderConfigs` of this namespace. It cannot be empty.
    #[schemars(extend("x-kubernetes-validations" = [{"rule": NOT_EMPTY, "message": "selector must not be empty"}]))]
    pub cluster_selector: LabelSelector,
    /// The ConfigMaps and Secrets of this namespace that hold the manifests. A key that ends in .gz is unpacked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100), extend("x-kubernetes-list-type" = "atomic"))]
    pub resources: Vec<SourceSpec>,
    /// ApplyOnce creates each source's objects once. Reconcile applies every new revision. Enforce also puts
    /// back an object that is changed or deleted.
    #[serde(default)]
    #[schemars(extend("enum" = ["ApplyOnce", "Reconcile", "Enforce", ""]))]
    pub strategy: Strategy,
    /// Delete the objects that have left the sources.
    #[serde(default)]
    pub prune: bool,
    /// Remove deletes the set's objects from a cluster that stops matching, and everywhere when the set is deleted.
    #[serde(default)]
    pub on_leave: OnLeave,
    /// From how many clusters the set may be withdrawn in an hour without `outfitter approve`.
    #[serde(default = "default_max_removals")]
    pub max_removals: u32,
    /// Delete an object and create it again if a field that cannot change has to.
    #[serde(default)]
    pub recreate: bool,
    /// Fields that are set when their object is created, and then left to others.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100), extend("x-kubernetes-list-type" = "atomic"))]
    pub ignore: Vec<Ignore>,
    /// AddonSets of this namespace that must be healthy on a cluster before this one changes there.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(length(min = 1, max = 253)), extend("x-kubernetes-list-type" = "set"))]
    pub depends_on: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub health: Option<HealthSpec>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
    /// Change nothing on any cluster: no delivery, no repair and no deletion.
    #[serde(default)]
    pub suspend: bool,
}

fn default_max_removals() -> u32 {
    5
}

/// A ConfigMap or Secret that holds manifests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SourceSpec {
    #[serde(flatten)]
    pub source: SourceRef,
    /// Read ${...} in the manifests' strings as CEL over `cluster`. $${ is a literal ${.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub template: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Strategy {
    // To a ClusterResourceSet, whose spec is valid here, an empty strategy means this one.
    #[serde(alias = "")]
    ApplyOnce,
    #[default]
    Reconcile,
    Enforce,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnLeave {
    #[default]
    Keep,
    Remove,
}

/// Fields of one object, or of all objects of a kind.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ignore {
    /// The objects' kind, such as Deployment.
    #[schemars(length(min = 1, max = 63))]
    pub kind: String,
    /// The object's name. Without one, every object of the kind.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub name: Option<String>,
    /// JSON pointers into the manifest, such as /spec/replicas. In a key, ~1 is a slash and ~0 a tilde.
    #[schemars(length(min = 1, max = 32), inner(length(max = 512), pattern(POINTER)))]
    pub paths: Vec<String>,
}

pub const POINTER: &str = "^(/([^/~]|~[01])+)+$";

/// When the set counts as healthy on a cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HealthSpec {
    /// A cluster that is not healthy this long after a change is unhealthy.
    #[serde(default = "default_timeout")]
    pub timeout: Span,
    /// Rules that replace the built-in ones for a kind.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["apiVersion", "kind"]))]
    pub checks: Vec<CheckSpec>,
}

pub fn default_timeout() -> Span {
    Span::new("5m")
}

/// The health of one kind. If the set lists no object of it, the cluster needs at least one, and all count.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CheckSpec {
    /// The kind's group and version, such as apps/v1.
    #[schemars(length(min = 1, max = 317))]
    pub api_version: String,
    /// The kind, such as Deployment.
    #[schemars(length(min = 1, max = 63))]
    pub kind: String,
    /// CEL over `object` that is true when the object is healthy.
    #[schemars(length(min = 1, max = 4096))]
    pub ready: String,
    /// CEL over `object` that is true when waiting is of no use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 4096))]
    pub failed: Option<String>,
}

/// How a revision goes through the fleet. Without this, it goes to every cluster at once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    /// A cluster is in the first stage that selects it. Those in none form the last stage, called rest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "atomic", "x-kubernetes-validations" = [{
        "rule": "self.all(a, self.exists_one(b, a.name == b.name))",
        "message": "every stage needs a name of its own",
    }]))]
    pub stages: Vec<StageSpec>,
    /// How many clusters of a stage change at once: a count, or a share such as 25%.
    #[serde(default)]
    pub max_concurrent: CountOrPercent,
    /// How many clusters that were healthy may fail on a revision before its rollout stops.
    #[serde(default)]
    pub max_failures: u32,
    /// Halt leaves each cluster as it is. Rollback returns the updated ones to the last completed revision.
    #[serde(default)]
    pub on_failure: OnFailure,
}

/// Clusters that must prove a revision before the next stage gets it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StageSpec {
    /// What status and Events call the stage.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// Chooses among the set's clusters. It cannot be empty.
    #[schemars(extend("x-kubernetes-validations" = [{"rule": NOT_EMPTY, "message": "selector must not be empty"}]))]
    pub selector: LabelSelector,
    /// How long the stage must stay healthy before the next one opens.
    #[serde(default = "default_soak")]
    pub soak: Span,
}

fn default_soak() -> Span {
    Span::new("0")
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnFailure {
    #[default]
    Halt,
    Rollback,
}
