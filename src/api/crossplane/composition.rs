//! Crossplane's `Composition` and `CompositionRevision`.

use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::selector::Labels;

pub const GROUP: &str = "apiextensions.crossplane.io";

/// The schema of an object that may have any field.
pub(super) fn free_form(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

pub(super) fn free_forms(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "items": free_form(generator)})
}

/// How the composites of one kind are turned into resources.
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
    /// The kind of composite that this Composition is for. It cannot change.
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "self == oldSelf", "message": "Value is immutable"},
    ]))]
    pub composite_type_ref: TypeRef,
    /// How resources are composed. Only Pipeline, the default, is supported; Resources
    /// (patch-and-transform) is not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<CompositionMode>,
    /// The functions to call, in order. Each step gets the resources that the steps before it have
    /// composed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 99))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["step"]))]
    pub pipeline: Vec<PipelineStep>,
    /// The namespace for the connection Secret of a composite that does not name one itself.
    /// Without this, a claim gets no connection Secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub write_connection_secrets_to_namespace: Option<String>,
    /// Patch-and-transform is not supported: the composites of a Composition that has resources
    /// fail. Use pipeline instead.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "free_forms")]
    pub resources: Vec<Value>,
    /// Has no effect. It is accepted for compatibility with Crossplane.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "free_forms")]
    pub patch_sets: Vec<Value>,
    /// The StoreConfig for the connection details of a composite that does not name one itself.
    /// The name default is ignored if there is no such StoreConfig.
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
    /// The API group and version of the kind, such as platform.example.org/v1.
    pub api_version: String,
    /// The name of the kind.
    pub kind: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NameRef {
    /// The name of the object that this refers to.
    pub name: String,
}

/// One call of a function.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PipelineStep {
    /// The step's name. It must be unique in the pipeline.
    pub step: String,
    /// The Function that this step calls.
    pub function_ref: NameRef,
    /// The input for the function, such as a KCLInput for function-kcl. Optional.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "free_form")]
    pub input: Option<Value>,
    /// Secrets to pass to the function. They must exist, and no other step gets them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub credentials: Vec<Credential>,
    /// Objects to fetch from the management cluster before the function is first called.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requirements: Option<Requirements>,
}

/// A Secret to pass to the function.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Credential {
    /// The name under which the function finds the credential.
    pub name: String,
    /// Where the credential comes from: Secret for the one in secretRef, or None.
    #[schemars(extend("enum" = ["None", "Secret"]))]
    pub source: String,
    /// The Secret, on the management cluster, that holds the credential.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretRef>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretRef {
    /// The Secret's namespace.
    pub namespace: String,
    /// The Secret's name.
    pub name: String,
}

/// What is fetched before the step's first call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Requirements {
    /// The objects to fetch. A KCL program finds them in requiredResources.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub required_resources: Vec<RequiredResource>,
}

/// Selects objects on the management cluster, by name or else by labels. It may select at most
/// 1,000.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RequiredResource {
    /// The key under which the function finds the objects.
    pub requirement_name: String,
    /// The API group and version of the objects.
    pub api_version: String,
    /// The kind of the objects.
    pub kind: String,
    /// The namespace of the objects, if their kind is namespaced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// The name of the one object to fetch. If it is set, matchLabels is ignored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Labels that the objects must have, with exactly these values.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub match_labels: Labels,
}

/// A copy of a Composition's spec at one point in its history.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "apiextensions.crossplane.io",
    version = "v1",
    kind = "CompositionRevision",
    category = "crossplane",
    shortname = "comprev"
)]
#[kube(
    doc = "A snapshot of a Composition, which a composite can be pinned to. Outfitter makes one \
           for every edit."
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
    /// The revision's number. Among the revisions of one Composition, the highest is the newest.
    pub revision: i64,
    #[serde(flatten)]
    pub composition: CompositionSpec,
}
