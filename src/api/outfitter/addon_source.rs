//! The entries of an AddonSet's `spec.resources`: where manifests or a chart come from.

use std::fmt;
use std::sync::LazyLock;

use regex::Regex;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::Key;
use crate::api::source::{SourceKind, SourceRef};
use crate::api::units::{SPAN_PATTERN, Span};

pub const DNS_LABEL: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";
const RELEASE_NAME: &str = "^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$";

/// A source of manifests, or a Helm chart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = rules()))]
pub struct SourceSpec {
    /// ConfigMap or Secret: one in the set's namespace. A Secret must have the type
    /// addons.cluster.x-k8s.io/resource-set. Chart: a chart in a Helm repository or an OCI
    /// registry. OCI: an artifact in a registry. Git: a folder of a repository. URL: one file.
    pub kind: ResourceKind,
    /// The name of the ConfigMap or Secret. For the other kinds, a DNS label that is unique in the
    /// set.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// If true, each ${...} in the keys and strings of the manifests and patches is a CEL
    /// expression, and is replaced for each cluster. For a chart, that applies to its values and
    /// patches, and never to its output. The variable `cluster` is the whole Cluster or
    /// ProviderConfig, as in ${cluster.metadata.name}. Write $${ for a literal ${. The default is
    /// false.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub template: bool,
    /// Where the content is fetched from: an https:// or oci:// address without credentials.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 2048))]
    pub url: Option<String>,
    /// The chart's name in the repository, or below the oci:// path. The default is name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub chart: Option<String>,
    /// For Chart, a version or a range in Helm's syntax. For OCI, a tag. For Git, a branch, a tag or
    /// a full commit id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub version: Option<String>,
    /// The SHA-256 of the OCI manifest, or else of the file, as sha256:HEX. URL needs it, and Git
    /// and ranges cannot have one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 71), regex(pattern = "^sha256:[0-9a-f]{64}$"))]
    pub digest: Option<String>,
    /// A folder of the repository or archive. The default is its root.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub path: Option<String>,
    /// How often a range, a tag or a branch is checked. The default is 10m, and the least 10s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    // As a string, since the rule of a `Span` costs more than a CRD allows in a list this long.
    #[schemars(with = "Option<String>", regex(pattern = SPAN_PATTERN))]
    pub interval: Option<Span>,
    /// A Secret in this namespace with the label outfitter.dev/credentials: "true". It may have the
    /// keys username and password, .dockerconfigjson, ca.crt, tls.crt and tls.key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub secret_name: Option<String>,
    /// For oci://, public keys as PEM. One of them must have signed the manifest with cosign.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), inner(length(max = 4096)))]
    pub public_keys: Vec<String>,
    /// Changes to the source's objects and hooks, as in a kustomization.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub patches: Vec<PatchSpec>,
    /// Says that the content is a chart, and how it is installed. The kind Chart implies it. A
    /// ConfigMap or Secret then holds the chart under one key that ends in .tgz.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<ReleaseSpec>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum ResourceKind {
    Secret,
    #[default]
    ConfigMap,
    Chart,
    #[serde(rename = "OCI")]
    Oci,
    Git,
    #[serde(rename = "URL")]
    Url,
}

/// A change to some objects of a source.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PatchSpec {
    /// A strategic merge patch or a JSON patch, as YAML or JSON.
    pub patch: String,
    /// Which objects it changes. Without this, a strategic merge patch changes the one it names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<PatchTarget>,
}

/// An object must match every field that is given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PatchTarget {
    /// The API group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// The API version, without the group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The kind.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// The name, or a regular expression for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The namespace that the manifest gives, or a regular expression for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// A selector over the labels, such as app=web.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label_selector: Option<String>,
    /// A selector over the annotations.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub annotation_selector: Option<String>,
}

/// How a chart is installed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReleaseSpec {
    /// The release's name. The default is the source's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 53), regex(pattern = RELEASE_NAME))]
    pub name: Option<String>,
    /// The release's namespace, which is created if it is missing. The default is default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), regex(pattern = DNS_LABEL))]
    pub namespace: Option<String>,
    /// Values from ConfigMaps and Secrets in this namespace, merged in this order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub values_from: Vec<ValuesSource>,
    /// Values that are merged last: a map, or a string of YAML. Only in a string does a null, which
    /// removes a default, survive kubectl apply.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_value")]
    pub values: Option<Value>,
    /// If true, no hook runs. This is not part of a revision, and acts at once.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skip_hooks: bool,
    /// If true, the chart's folder crds is left out. This is not part of a revision, and acts at
    /// once.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skip_crds: bool,
}

/// A values file in a ConfigMap or Secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ValuesSource {
    #[serde(flatten)]
    pub source: SourceRef,
    /// The key that holds the values. The default is values.yaml.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub key: Option<String>,
}

fn any_value(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-preserve-unknown-fields": true})
}

/// Which kinds must have a field, and which others may.
const FIELDS_BY_KIND: [(&str, &[ResourceKind], &[ResourceKind]); 8] = {
    use ResourceKind::{Chart, Git, Oci, Url};
    [
        ("url", &[Chart, Oci, Git, Url], &[]),
        ("version", &[Chart, Oci, Git], &[]),
        ("digest", &[Url], &[Chart, Oci]),
        ("chart", &[], &[Chart]),
        ("path", &[], &[Oci, Git, Url]),
        ("interval", &[], &[Chart, Oci, Git]),
        ("secretName", &[], &[Chart, Oci, Git, Url]),
        ("publicKeys", &[], &[Chart, Oci]),
    ]
};

/// The CRD's form of [`SourceSpec::misfits`].
fn rules() -> Value {
    let mut rules = Vec::new();
    for (field, needed_by, allowed_for) in FIELDS_BY_KIND {
        let kinds = [needed_by, allowed_for].concat();
        rules.push(json!({
            "rule": format!("!has(self.{field}) || self.kind in {}", json!(kinds)),
            "message": format!("{field} is only for {}", ResourceKind::list(&kinds)),
        }));
        if !needed_by.is_empty() {
            rules.push(json!({
                "rule": format!("has(self.{field}) || !(self.kind in {})", json!(needed_by)),
                "message": format!("{field} is required for {}", ResourceKind::list(needed_by)),
            }));
        }
    }
    rules.into()
}

/// A field that does not fit the kind of its source.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Misfit {
    #[error("{field} is required for the kind {kind}")]
    Missing {
        field: &'static str,
        kind: ResourceKind,
    },
    #[error("{field} is not for the kind {kind}")]
    Unwanted {
        field: &'static str,
        kind: ResourceKind,
    },
}

/// Whether a chart's version is one version, and not a range.
pub fn is_exact_version(version: &str) -> bool {
    static EXACT: LazyLock<Regex> =
        crate::pattern!(r"^v?[0-9]+\.[0-9]+\.[0-9]+([-+][0-9A-Za-z.+-]+)?$");
    EXACT.is_match(version)
}

impl ResourceKind {
    fn list(kinds: &[Self]) -> String {
        let words: Vec<_> = kinds.iter().map(Self::to_string).collect();
        words.join(", ")
    }
}

impl fmt::Display for ResourceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// For example `ConfigMap cni`. Bindings store this.
impl fmt::Display for SourceSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

impl SourceSpec {
    /// An entry for the manifests in a ConfigMap or Secret.
    pub fn of(source: SourceRef, template: bool) -> Self {
        Self {
            kind: match source.kind {
                SourceKind::Secret => ResourceKind::Secret,
                SourceKind::ConfigMap => ResourceKind::ConfigMap,
            },
            name: source.name,
            template,
            ..Self::default()
        }
    }

    /// The ConfigMap or Secret that holds the content. `None` if that is fetched from elsewhere.
    pub fn on_hub(&self) -> Option<SourceRef> {
        let kind = match self.kind {
            ResourceKind::Secret => SourceKind::Secret,
            ResourceKind::ConfigMap => SourceKind::ConfigMap,
            _ => return None,
        };
        let name = self.name.clone();
        Some(SourceRef { kind, name })
    }

    pub fn values_from(&self) -> &[ValuesSource] {
        (self.release.as_ref()).map_or(&[], |release| &release.values_from)
    }

    /// The ConfigMaps and Secrets with its content and its values, in that order.
    pub fn hub_inputs(&self) -> impl Iterator<Item = SourceRef> {
        let values = self.values_from().iter().map(|it| it.source.clone());
        self.on_hub().into_iter().chain(values)
    }

    pub fn is_chart(&self) -> bool {
        self.kind == ResourceKind::Chart || self.release.is_some()
    }

    pub fn release_name(&self) -> &str {
        let name = self.release.as_ref().and_then(|it| it.name.as_deref());
        name.unwrap_or(&self.name)
    }

    pub fn release_namespace(&self) -> &str {
        let namespace = self.release.as_ref().and_then(|it| it.namespace.as_deref());
        namespace.unwrap_or("default")
    }

    pub fn release_key(&self) -> Key {
        Key::new(self.release_namespace(), self.release_name())
    }

    /// What a revision keeps of the entry: nothing about where the content came from.
    pub fn content(&self) -> Self {
        Self {
            kind: self.kind,
            name: self.name.clone(),
            template: self.template,
            patches: self.patches.clone(),
            release: self.is_chart().then(|| ReleaseSpec {
                name: Some(self.release_name().into()),
                namespace: Some(self.release_namespace().into()),
                skip_hooks: false,
                skip_crds: false,
                ..self.release.clone().unwrap_or_default()
            }),
            ..Self::default()
        }
    }

    /// The fields that the kind needs and the entry lacks, and those that the kind has no use for.
    pub fn misfits(&self) -> Vec<Misfit> {
        let written = json!(self);
        let kind = self.kind;
        let mut misfits = Vec::new();
        for (field, needed_by, allowed_for) in FIELDS_BY_KIND {
            match (written[field].is_null(), needed_by.contains(&kind)) {
                (true, true) => misfits.push(Misfit::Missing { field, kind }),
                (false, false) if !allowed_for.contains(&kind) => {
                    misfits.push(Misfit::Unwanted { field, kind });
                }
                _ => {}
            }
        }
        misfits
    }
}

impl ValuesSource {
    pub fn key(&self) -> &str {
        self.key.as_deref().unwrap_or("values.yaml")
    }
}
