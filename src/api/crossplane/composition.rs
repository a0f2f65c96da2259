//! Crossplane's `Composition`, `CompositionRevision` and `Function`.

use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::condition::Condition;
use crate::api::selector::Labels;

pub const GROUP: &str = "apiextensions.crossplane.io";

pub const FUNCTION_GROUP: &str = "pkg.crossplane.io";

/// The schema of an object that may have any field.
pub(super) fn free_form(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

pub(super) fn free_forms(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "items": free_form(generator)})
}

/// How composites of one kind are turned into resources.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "apiextensions.crossplane.io",
    version = "v1",
    kind = "Composition",
    category = "crossplane",
    shortname = "comp"
)]
#[kube(
    doc = "A pipeline of functions that turns a composite into the resources that it stands for."
)]
#[kube(printcolumn(
    name = "XR-KIND",
    type_ = "string",
    json_path = ".spec.compositeTypeRef.kind"
))]
#[kube(printcolumn(
    name = "XR-APIVERSION",
    type_ = "string",
    json_path = ".spec.compositeTypeRef.apiVersion"
))]
#[kube(printcolumn(
    name = "AGE",
    type_ = "date",
    json_path = ".metadata.creationTimestamp"
))]
#[serde(rename_all = "camelCase")]
pub struct CompositionSpec {
    /// The kind of composite that this is for. It cannot change.
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self == oldSelf", "message": "Value is immutable"}]))]
    pub composite_type_ref: TypeRef,
    /// Only Pipeline is supported.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<CompositionMode>,
    /// The steps, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 99), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["step"]))]
    pub pipeline: Vec<PipelineStep>,
    /// Where a composite that names no connection Secret gets one. Without it, a claim gets none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub write_connection_secrets_to_namespace: Option<String>,
    /// Not supported: a Composition that has any fails its composites.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "free_forms")]
    pub resources: Vec<Value>,
    /// Accepted, and without effect.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "free_forms")]
    pub patch_sets: Vec<Value>,
    /// Accepted, and without effect.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub publish_connection_details_with_store_config_ref: Option<NameRef>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum CompositionMode {
    Pipeline,
    Resources,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TypeRef {
    pub api_version: String,
    pub kind: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NameRef {
    pub name: String,
}

/// One call of a function.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_field_names, reason = "Crossplane's name")]
pub struct PipelineStep {
    /// The step's name.
    pub step: String,
    /// The Function to call.
    pub function_ref: NameRef,
    /// What the function is told; for function-kcl, a KCLInput.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "free_form")]
    pub input: Option<Value>,
    /// Secrets for the function. They must exist, and no built-in function reads them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub credentials: Vec<Credential>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requirements: Option<Requirements>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Credential {
    pub name: String,
    #[schemars(extend("enum" = ["None", "Secret"]))]
    pub source: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretRef>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretRef {
    pub namespace: String,
    pub name: String,
}

/// What is fetched before the step's first call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Requirements {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub required_resources: Vec<RequiredResource>,
}

/// Objects of the management cluster, by name or else by labels.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RequiredResource {
    /// The key under which the function finds them.
    pub requirement_name: String,
    pub api_version: String,
    pub kind: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub match_labels: Labels,
}

/// A Composition's spec as it once was.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "apiextensions.crossplane.io",
    version = "v1",
    kind = "CompositionRevision",
    category = "crossplane",
    shortname = "comprev"
)]
#[kube(
    doc = "A snapshot of a Composition, which a composite can be pinned to. Outfitter makes one for every edit."
)]
#[kube(printcolumn(name = "REVISION", type_ = "string", json_path = ".spec.revision"))]
#[kube(printcolumn(
    name = "XR-KIND",
    type_ = "string",
    json_path = ".spec.compositeTypeRef.kind"
))]
#[kube(printcolumn(
    name = "XR-APIVERSION",
    type_ = "string",
    json_path = ".spec.compositeTypeRef.apiVersion"
))]
#[kube(printcolumn(
    name = "AGE",
    type_ = "date",
    json_path = ".metadata.creationTimestamp"
))]
pub struct RevisionSpec {
    /// The highest is the newest.
    pub revision: i64,
    #[serde(flatten)]
    pub composition: CompositionSpec,
}

/// Which function this is. Other fields are accepted, and without effect.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "pkg.crossplane.io",
    version = "v1",
    kind = "Function",
    status = "FunctionStatus",
    category = "crossplane",
    category = "pkg"
)]
#[kube(
    doc = "Gives a name to a function, for the steps of Compositions. Nothing is pulled or run as a Pod."
)]
#[kube(printcolumn(
    name = "INSTALLED",
    type_ = "string",
    json_path = ".status.conditions[?(@.type=='Installed')].status"
))]
#[kube(printcolumn(
    name = "HEALTHY",
    type_ = "string",
    json_path = ".status.conditions[?(@.type=='Healthy')].status"
))]
#[kube(printcolumn(name = "PACKAGE", type_ = "string", json_path = ".spec.package"))]
#[kube(printcolumn(
    name = "AGE",
    type_ = "date",
    json_path = ".metadata.creationTimestamp"
))]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct FunctionSpec {
    /// An image whose last path segment is function-kcl or function-auto-ready. Its tag does not matter.
    pub package: String,
}

/// Whether the function can run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FunctionStatus {
    /// Installed: it is built in. Healthy: it has what it needs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}
