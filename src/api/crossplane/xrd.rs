//! Crossplane's `CompositeResourceDefinition`, the XRD.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::composition::{NameRef, TypeRef, free_form};
use crate::api::condition::Condition;
use crate::api::selector::Labels;

/// The kinds to define: a composite and, with the scope LegacyCluster, perhaps its namespaced claim.
/// Outfitter generates a CRD for each.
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
    {
        "rule": "self.group == oldSelf.group && self.names == oldSelf.names",
        "message": "group and names are immutable",
    },
    {
        "rule": "!has(oldSelf.claimNames) || \
                 has(self.claimNames) && self.claimNames == oldSelf.claimNames",
        "message": "claimNames is immutable",
    },
    {"rule": "self.scope == oldSelf.scope", "message": "scope is immutable"},
    {
        "rule": "self.scope == 'LegacyCluster' || !has(self.claimNames)",
        "message": "only the scope LegacyCluster, the default of the v1 API, allows claimNames",
    },
    {
        "rule": "self.scope == 'LegacyCluster' || !has(self.connectionSecretKeys)",
        "message": "only the scope LegacyCluster, the default of the v1 API, allows \
                    connectionSecretKeys",
    },
]))]
pub struct XrdSpec {
    /// The API group of the composite and the claim. The XRD's name must be names.plural, a dot,
    /// and this group. It cannot change.
    pub group: String,
    /// The names of the composite kind. They cannot change.
    pub names: XrdNames,
    /// The names of the claim kind, which is namespaced. They must differ from the composite's, and
    /// cannot change once set. Without them, no claim is offered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim_names: Option<XrdNames>,
    /// The scope of the composite, which cannot change. Namespaced, the default of the v2 API,
    /// composes only in its own namespace, and Cluster anywhere. LegacyCluster, the default of the
    /// v1 API, is like Cluster, and can have a claim and a connection Secret.
    #[serde(default)]
    pub scope: XrdScope,
    /// The connection details that are written to a composite's connection Secret. By default, all
    /// are.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub connection_secret_keys: Vec<String>,
    /// The Composition for a composite that neither names nor selects one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_composition_ref: Option<NameRef>,
    /// The compositionRevisionSelector for a composite that neither names nor selects a revision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_composition_revision_selector: Option<MatchLabels>,
    /// The Composition for every composite of this kind, even one that names another. It cannot
    /// change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "self == oldSelf", "message": "Value is immutable"},
    ]))]
    pub enforced_composition_ref: Option<NameRef>,
    /// The default for a claim's compositeDeletePolicy. Under Background, the default, a deleted
    /// claim does not wait for the composed resources. Under Foreground, it stays until its
    /// composite and all of them are gone.
    #[serde(default)]
    pub default_composite_delete_policy: DeletePolicy,
    /// The default for a composite's compositionUpdatePolicy. Under Automatic, the default, every
    /// edit of its Composition reaches it at once. Under Manual, it stays at its
    /// CompositionRevision.
    #[serde(default)]
    pub default_composition_update_policy: UpdatePolicy,
    /// How objects are converted between versions. It is copied to spec.conversion of the generated
    /// CRDs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "free_form")]
    pub conversion: Option<Value>,
    /// Labels and annotations for the generated CRDs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metadata: Option<CrdMetadata>,
    /// The API versions of the composite and the claim. Exactly one must be referenceable.
    pub versions: Vec<Version>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum XrdScope {
    #[default]
    LegacyCluster,
    Namespaced,
    Cluster,
}

impl XrdScope {
    /// Only such a composite has a claim, connection details and secret stores. The others keep the
    /// fields that Outfitter acts on under `spec.crossplane`.
    pub fn is_legacy(self) -> bool {
        self == Self::LegacyCluster
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MatchLabels {
    /// Labels that an object must have, with exactly these values.
    #[serde(default)]
    pub match_labels: Labels,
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

/// The names of a kind, as in a CustomResourceDefinition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct XrdNames {
    /// The name of the kind, such as Monitoring.
    pub kind: String,
    /// The lowercase plural, as it appears in URLs, such as monitorings.
    pub plural: String,
    /// The lowercase singular. The default is the kind in lowercase.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub singular: Option<String>,
    /// The kind of a list of these objects. The default is the kind followed by List.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub list_kind: Option<String>,
    /// Abbreviations that kubectl accepts for the kind.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub short_names: Vec<String>,
    /// Groups of kinds that `kubectl get` can list together. The category composite, or claim, is
    /// always added.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub categories: Vec<String>,
}

/// Labels and annotations for the generated CRDs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CrdMetadata {
    /// Labels for the generated CRDs, in addition to the XRD's own.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    /// Annotations for the generated CRDs.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub annotations: Labels,
}

/// One API version of the composite and the claim.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Version {
    /// The version's name, such as v1alpha1.
    pub name: String,
    /// Whether the API server serves this version.
    pub served: bool,
    /// Whether this is the version that is stored, and that Compositions name. Exactly one version
    /// must be referenceable, and it must be served.
    pub referenceable: bool,
    /// If true, the API server warns clients that use this version. The default is false.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deprecated: Option<bool>,
    /// Replaces the API server's standard warning for a deprecated version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deprecation_warning: Option<String>,
    /// Columns for `kubectl get`, as in a CustomResourceDefinition. They come before the standard
    /// ones.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "super::composition::free_forms")]
    pub additional_printer_columns: Vec<Value>,
    /// The schema of spec and status, under the key openAPIV3Schema, which every version needs. The
    /// standard fields, such as compositionRef and conditions, are added to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "free_form")]
    pub schema: Option<Value>,
    /// The subresources besides status, which every version has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subresources: Option<Subresources>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Subresources {
    /// Lets `kubectl scale` and autoscalers work on the kind, as in a CustomResourceDefinition.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "free_form")]
    pub scale: Option<Value>,
}

/// Whether the composite and the claim are served.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct XrdStatus {
    /// Established says whether the composite is served, and Offered whether the claim is. If one
    /// is false, its message says what to do.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The kinds that Outfitter is watching for this XRD.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub controllers: Option<XrdControllers>,
}

/// The types that are being watched.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct XrdControllers {
    /// The composite kind, and the version in which it is watched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub composite_resource_type: Option<TypeRef>,
    /// The claim kind, and the version in which it is watched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub composite_resource_claim_type: Option<TypeRef>,
}
