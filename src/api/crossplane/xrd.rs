//! Crossplane's `CompositeResourceDefinition`, the XRD.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::composition::{NameRef, TypeRef, free_form};
use crate::api::condition::Condition;
use crate::api::selector::Labels;

/// The scope of the v1 API, and the only one that is served.
pub const LEGACY_SCOPE: &str = "LegacyCluster";

/// The kinds to define.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "apiextensions.crossplane.io",
    version = "v1",
    kind = "CompositeResourceDefinition",
    status = "XrdStatus"
)]
#[kube(category = "crossplane", shortname = "xrd", shortname = "xrds")]
#[kube(doc = "Defines a kind of composite and, for application teams, a namespaced claim of it.")]
#[kube(printcolumn(
    name = "ESTABLISHED",
    type_ = "string",
    json_path = ".status.conditions[?(@.type=='Established')].status"
))]
#[kube(printcolumn(
    name = "OFFERED",
    type_ = "string",
    json_path = ".status.conditions[?(@.type=='Offered')].status"
))]
#[kube(printcolumn(
    name = "AGE",
    type_ = "date",
    json_path = ".metadata.creationTimestamp"
))]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self.group == oldSelf.group && self.names == oldSelf.names", "message": "group and names are immutable"},
    {
        "rule": "!has(oldSelf.claimNames) || has(self.claimNames) && self.claimNames == oldSelf.claimNames",
        "message": "claimNames is immutable",
    },
]))]
pub struct XrdSpec {
    /// The API group of both kinds. The XRD's name must be <names.plural>.<group>.
    pub group: String,
    /// The names of the composite, which is cluster-scoped.
    pub names: XrdNames,
    /// The names of the claim. Without them there is none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim_names: Option<XrdNames>,
    /// Only LegacyCluster, the scope of the v1 API, is supported.
    #[serde(default = "legacy_scope")]
    #[schemars(extend("enum" = [LEGACY_SCOPE, "Namespaced", "Cluster"]))]
    pub scope: String,
    /// The connection details that are published. Empty means all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub connection_secret_keys: Vec<String>,
    /// The Composition for a composite that names and selects none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_composition_ref: Option<NameRef>,
    /// The Composition for every composite, whatever it names. It cannot change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self == oldSelf", "message": "Value is immutable"}]))]
    pub enforced_composition_ref: Option<NameRef>,
    /// Under Foreground, a claim's deletion waits until its composite and all that it composed are gone.
    #[serde(default)]
    pub default_composite_delete_policy: DeletePolicy,
    /// Under Manual, a composite stays at its revision of the Composition.
    #[serde(default)]
    pub default_composition_update_policy: UpdatePolicy,
    /// As in a CustomResourceDefinition.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "free_form")]
    pub conversion: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metadata: Option<CrdMetadata>,
    /// The versions of both kinds.
    pub versions: Vec<Version>,
}

fn legacy_scope() -> String {
    LEGACY_SCOPE.into()
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum DeletePolicy {
    #[default]
    Background,
    Foreground,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum UpdatePolicy {
    #[default]
    Automatic,
    Manual,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_field_names, reason = "Kubernetes' name")]
pub struct XrdNames {
    pub kind: String,
    pub plural: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub singular: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub list_kind: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub short_names: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub categories: Vec<String>,
}

/// For the generated CRDs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CrdMetadata {
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub annotations: Labels,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Version {
    pub name: String,
    pub served: bool,
    /// The one version that is stored, and that Compositions name.
    pub referenceable: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deprecated: Option<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deprecation_warning: Option<String>,
    /// They come before the standard ones.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "super::composition::free_forms")]
    pub additional_printer_columns: Vec<Value>,
    /// Under openAPIV3Schema, the fields of spec and status. The machinery's own are added.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "free_form")]
    pub schema: Option<Value>,
}

/// Whether the kinds are served.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct XrdStatus {
    /// Established for the composite, and Offered for the claim.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub controllers: Option<XrdControllers>,
}

/// The types that are being watched.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct XrdControllers {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub composite_resource_type: Option<TypeRef>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub composite_resource_claim_type: Option<TypeRef>,
}
