//! provider-kubernetes' `Object`: one manifest, kept in the cluster that a config points to.
//!
//! These types are those of the cluster-scoped kind. The namespaced one differs in a few fields;
//! see `crds`.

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
/// The prefix of the finalizer that an Object puts on each resource that it refers to. The Object's
/// UID follows.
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

/// Which resource to keep in which cluster, and what may be done to it. That resource is called the
/// target.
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
    /// The target's manifest, and how the target is deleted.
    pub for_provider: ForProvider,
    /// The provider config that says how to reach the target's cluster. The default is the one
    /// called default.
    #[serde(default)]
    pub provider_config_ref: ConfigRef,
    /// What Outfitter may do to the target. The default, `*`, allows everything. Any other list
    /// needs Observe, and may add Create, Update, Delete and `LateInitialize`; Delete together with
    /// Update or `LateInitialize` also needs Create. An empty list pauses the Object.
    #[serde(default = "every_action")]
    pub management_policies: Vec<ManagementAction>,
    /// The form of managementPolicies in v1alpha1. If both are set, only what both allow is done.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub management_policy: Option<OldPolicy>,
    /// What happens to the target when the Object is deleted. Delete, the default, deletes it.
    /// Orphan leaves it. This counts only while managementPolicies is `*`; any other list decides
    /// by whether it has Delete.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
    /// Resources on the management cluster to wait for, or to copy values from, before the target
    /// is synced. Each gets a finalizer for as long as it is listed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub references: Vec<Reference>,
    /// When the Object counts as ready. By default, once the target has been seen up to date.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub readiness: Option<Readiness>,
    /// Values to copy from resources in the target's cluster into the Secret that
    /// writeConnectionSecretToRef names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub connection_details: Vec<ConnectionDetail>,
    /// The Secret on the management cluster that receives the connectionDetails. Without it, none
    /// is written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub write_connection_secret_to_ref: Option<SecretName>,
    /// If true, the Object is synced as soon as the target or a reference changes. If false, the
    /// default, such a change is noticed at the next poll.
    #[serde(default)]
    pub watch: bool,
    /// Has no effect; use providerConfigRef. It is accepted so that v1alpha1 manifests stay valid.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider_ref: Option<ConfigRef>,
}

fn every_action() -> Vec<ManagementAction> {
    vec![ManagementAction::All]
}

/// The target's manifest, and how the target is deleted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ForProvider {
    /// The target: any Kubernetes object. Without a name, it takes the Object's. Its namespace is
    /// never defaulted.
    #[schemars(schema_with = "embedded_resource")]
    pub manifest: Json,
    /// What the garbage collector does with the target's dependents when the target is deleted.
    /// Background, the default, deletes them afterwards. Foreground deletes them first. Orphan
    /// leaves them.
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
    json_schema!({
        "type": "object",
        "x-kubernetes-embedded-resource": true,
        "x-kubernetes-preserve-unknown-fields": true,
    })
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

/// A resource on the management cluster that the Object needs. Set dependsOn or patchesFrom; if
/// both are set, patchesFrom is used.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Reference {
    /// A resource that must exist before the target is synced. If the Object has the annotation
    /// outfitter.dev/wait-for-ready: "true", the resource must also be ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub depends_on: Option<Referent>,
    /// A value of another resource to copy into the manifest. The Object waits until that value
    /// exists. The Object's own spec is not changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub patches_from: Option<PatchSource>,
    /// Where in the manifest the value of patchesFrom goes, such as `data.key`. The default is the
    /// fieldPath that it came from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to_field_path: Option<String>,
}

/// A resource that an Object refers to.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "camelCase")]
pub struct Referent {
    /// The resource's API group and version. The default is that of an Object. An Object is read in
    /// its stored version, whichever version is named here.
    #[serde(default = "object_api_version")]
    pub api_version: String,
    /// The resource's kind. The default is Object.
    #[serde(default = "object_kind")]
    pub kind: String,
    /// The resource's namespace. Required if its kind is namespaced.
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
    /// The path of the value from the resource's root, such as `data.key`, `spec.ports[0].port` or
    /// `metadata.labels[example.org/a]`.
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
    /// `SuccessfulCreate`, the default: ready once the target has been seen up to date.
    /// `DeriveFromObject`: when the target's Ready condition is true. `AllTrue`: when the target
    /// has conditions, and all are true. `DeriveFromCelQuery`: when celQuery is true.
    #[serde(default)]
    pub policy: ReadinessPolicy,
    /// A CEL expression that is true when the target is ready. The variable `object` is the live
    /// target. Required for the policy `DeriveFromCelQuery`, and ignored otherwise.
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

/// One value to copy into the connection Secret, from any resource in the target's cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConnectionDetail {
    /// The API group and version of the resource that has the value.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub api_version: String,
    /// The kind of the resource that has the value.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub kind: String,
    /// The namespace of the resource that has the value, if its kind is namespaced.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// The name of the resource that has the value.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// The path of the value from the resource's root, such as `data.token`. A value under `data`
    /// in a Secret is decoded from base64.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub field_path: String,
    /// The key under which the value is stored in the connection Secret.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub to_connection_secret_key: String,
    /// Has no effect. It is accepted for compatibility with provider-kubernetes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    /// Has no effect. It is accepted for compatibility with provider-kubernetes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resource_version: Option<String>,
}

/// The Secret on the management cluster that receives the connection details.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("required" = ["name", "namespace"]))]
pub struct SecretName {
    /// The Secret's name.
    pub name: String,
    /// The Secret's namespace.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
}

/// What Outfitter last saw of the target and of the references.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ObjectStatus {
    /// What was last seen in the target's cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at_provider: Option<AtProvider>,
    /// Synced says whether the last attempt to sync the target succeeded, and if not, why. Ready
    /// says whether the target is ready, as spec.readiness defines it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The state of each of spec.references, in the same order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub references: Vec<ReferenceStatus>,
    /// Never written. Read observedGeneration in the Synced condition instead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

/// What was last seen in the target's cluster.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AtProvider {
    /// The live target. By default, a Secret's data and annotations are redacted, and so are values
    /// that were patched in from a Secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "embedded_resource")]
    pub manifest: Option<Json>,
}

/// The state of one reference.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReferenceStatus {
    #[serde(flatten)]
    pub referent: Referent,
    /// Ready: the reference does not block the Object. NotReady: the resource exists, but is not
    /// ready or lacks the field. `NotFound`: it does not exist. Unknown: it cannot be read, or the
    /// reference is invalid.
    pub status: ReferenceState,
    /// Why the status is not Ready.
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
