//! provider-kubernetes' `Object`: one manifest, kept in the cluster that a config points to.
//!
//! These types are those of the cluster-scoped kind. The namespaced one differs in a few fields; see `crds`.

use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::provider_config::ConfigRef;
use crate::api::condition::Condition;
use crate::api::{Key, Kind, Propagation};

pub const CLUSTER_GROUP: &str = "kubernetes.crossplane.io";
pub const NAMESPACED_GROUP: &str = "kubernetes.m.crossplane.io";
pub const KIND: &str = "Object";
pub const FINALIZER: &str = "finalizer.managedresource.crossplane.io";
/// Followed by the Object's UID, on each resource that it refers to.
pub const REFERENCE_FINALIZER: &str = "kubernetes.crossplane.io/referred-by-object-";
pub const PAUSED_ANNOTATION: &str = "crossplane.io/paused";
pub const EXTERNAL_NAME_ANNOTATION: &str = "crossplane.io/external-name";
pub const POLL_INTERVAL_ANNOTATION: &str = "crossplane.io/poll-interval";
pub const WAIT_FOR_READY_ANNOTATION: &str = "outfitter.dev/wait-for-ready";
pub const CONNECTION_SECRET_TYPE: &str = "connection.crossplane.io/v1alpha1";
pub const READY: &str = "Ready";
pub const SYNCED: &str = "Synced";

/// Whether this is the Object kind, of either group and in any version.
pub fn is_object(api_version: &str, kind: &str) -> bool {
    kind == KIND && [CLUSTER_GROUP, NAMESPACED_GROUP].contains(&Kind::group_of(api_version))
}

/// What is to be kept where, and how.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "kubernetes.crossplane.io",
    version = "v1alpha2",
    kind = "Object",
    status = "ObjectStatus"
)]
#[kube(category = "crossplane", category = "managed", category = "kubernetes")]
#[kube(doc = "Keeps one manifest, the target, in the cluster that a config points to.")]
#[kube(printcolumn(
    name = "KIND",
    type_ = "string",
    json_path = ".spec.forProvider.manifest.kind"
))]
#[kube(printcolumn(
    name = "APIVERSION",
    type_ = "string",
    priority = 1,
    json_path = ".spec.forProvider.manifest.apiVersion"
))]
#[kube(printcolumn(
    name = "METANAME",
    type_ = "string",
    priority = 1,
    json_path = ".spec.forProvider.manifest.metadata.name"
))]
#[kube(printcolumn(
    name = "METANAMESPACE",
    type_ = "string",
    priority = 1,
    json_path = ".spec.forProvider.manifest.metadata.namespace"
))]
#[serde(rename_all = "camelCase")]
pub struct ObjectSpec {
    pub for_provider: ForProvider,
    #[serde(default)]
    pub provider_config_ref: ConfigRef,
    /// What may be done to the target. An empty list pauses the Object.
    #[serde(default = "every_action")]
    pub management_policies: Vec<ManagementAction>,
    /// The older form of managementPolicies. If both are set, only what both allow is done.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub management_policy: Option<OldPolicy>,
    /// Whether the target goes with the Object, when managementPolicies is `*`.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
    /// Resources on the management cluster to wait for, or to copy values from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub references: Vec<Reference>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub readiness: Option<Readiness>,
    /// Values to copy from the target's cluster into the connection Secret.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub connection_details: Vec<ConnectionDetail>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub write_connection_secret_to_ref: Option<SecretName>,
    /// React at once to changes of the target and of the references, and not only at the next poll.
    #[serde(default)]
    pub watch: bool,
    /// Accepted from v1alpha1, and without effect.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider_ref: Option<ConfigRef>,
}

fn every_action() -> Vec<ManagementAction> {
    vec![ManagementAction::All]
}

/// The target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ForProvider {
    /// Any Kubernetes object. Without a name, it takes the Object's.
    #[schemars(schema_with = "embedded_resource")]
    pub manifest: Json,
    /// What becomes of the target's dependants when it is deleted.
    #[serde(default)]
    pub deletion_propagation_policy: Propagation,
}

/// JSON that is held as text, which takes a fraction of the memory of a tree.
#[derive(Clone, Serialize, Deserialize)]
pub struct Json(Box<RawValue>);

impl Json {
    pub fn text(&self) -> &str {
        self.0.get()
    }
}

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.text() == other.text()
    }
}

impl std::fmt::Debug for Json {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Json({} bytes)", self.text().len())
    }
}

fn embedded_resource(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-embedded-resource": true, "x-kubernetes-preserve-unknown-fields": true})
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ManagementAction {
    Observe,
    Create,
    Update,
    Delete,
    LateInitialize,
    #[serde(rename = "*")]
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum OldPolicy {
    Default,
    ObserveCreateUpdate,
    ObserveDelete,
    Observe,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    Orphan,
    #[default]
    Delete,
}

/// One reference. If it has both kinds, patchesFrom counts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Reference {
    /// Waits for the resource to exist.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub depends_on: Option<Referent>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub patches_from: Option<PatchSource>,
    /// Where in the manifest the value goes. The default is the fieldPath that it came from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to_field_path: Option<String>,
}

#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "camelCase")]
pub struct Referent {
    /// An Object is read in its stored version, whichever is named here.
    #[serde(default = "object_api_version")]
    pub api_version: String,
    /// The resource's kind.
    #[serde(default = "object_kind")]
    pub kind: String,
    /// Needed if the kind is namespaced.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// The resource's name.
    pub name: String,
}

fn object_api_version() -> String {
    format!("{CLUSTER_GROUP}/v1alpha1")
}

fn object_kind() -> String {
    KIND.into()
}

impl Referent {
    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }
}

impl std::fmt::Display for Referent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.kind, self.key())
    }
}

/// Waits for a value of the resource, and copies it into the manifest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PatchSource {
    #[serde(flatten)]
    pub referent: Referent,
    /// The value's path from the resource's root, such as `data.key` or `spec.ports[0].port`.
    pub field_path: String,
}

/// When the Object counts as ready.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.policy != 'DeriveFromCelQuery' || has(self.celQuery) && size(self.celQuery) > 0",
    "message": "celQuery must be set if policy is DeriveFromCelQuery",
}]))]
pub struct Readiness {
    /// Ready once the target is up to date; or by its Ready condition, by all of its conditions, or by a query.
    #[serde(default)]
    pub policy: ReadinessPolicy,
    /// A CEL expression over `object`, the live target, that yields true when it is ready.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub cel_query: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ReadinessPolicy {
    #[default]
    SuccessfulCreate,
    DeriveFromObject,
    AllTrue,
    DeriveFromCelQuery,
}

/// A value of any resource in the target's cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConnectionDetail {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub api_version: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub kind: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// The value's path. What is under `data` in a Secret is decoded.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub field_path: String,
    /// The value's key in the connection Secret.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub to_connection_secret_key: String,
    /// Without effect.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    /// Without effect.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resource_version: Option<String>,
}

/// The Secret on the management cluster that receives the connection details.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("required" = ["name", "namespace"]))]
pub struct SecretName {
    pub name: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
}

/// What was last seen.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ObjectStatus {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at_provider: Option<AtProvider>,
    /// Ready and Synced.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// Where each reference stands, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub references: Vec<ReferenceStatus>,
    /// Never written; the Synced condition has the generation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

/// The target's cluster's side.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AtProvider {
    /// The live target.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "embedded_resource")]
    pub manifest: Option<Json>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReferenceStatus {
    #[serde(flatten)]
    pub referent: Referent,
    /// NotReady: it exists, but is not ready or lacks the field. Unknown: it cannot be read.
    pub status: ReferenceState,
    /// Why it is not Ready.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ReferenceState {
    Ready,
    NotReady,
    NotFound,
    Unknown,
}
