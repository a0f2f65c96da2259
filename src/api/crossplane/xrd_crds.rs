//! The CRDs that an XRD stands for: its composite's and its claim's.

use serde_json::{Map, Value, json};

use super::xrd::{LEGACY_SCOPE, Version, XrdNames, XrdSpec};
use crate::api::Kind;
use crate::api::selector::Labels;

const MAX_NAME_LENGTH: u64 = 63;
/// What is taken from the user's schemas of `spec` and `status`.
const KEPT: [&str; 4] = [
    "required",
    "oneOf",
    "x-kubernetes-validations",
    "description",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Composite,
    Claim,
}

/// Why no CRDs can be made from an XRD.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum XrdError {
    #[error(
        "XRDs of the v2 API (scope: {scope}) are not supported; use \
         apiextensions.crossplane.io/v1, and claimNames for a namespaced kind"
    )]
    UnsupportedScope { scope: String },
    #[error("the XRD's name must be {expected}")]
    WrongName { expected: String },
    #[error("exactly one version must be referenceable, and that one served")]
    NoSingleReferenceableVersion,
    #[error("version {version} has no schema.openAPIV3Schema")]
    MissingSchema { version: String },
    #[error("{name:?} conflicts with composite resource name")]
    ClaimNameConflict { name: String },
}

impl XrdSpec {
    /// Checks that CRDs can be made from this spec, in an XRD that is called `name`.
    pub fn validate(&self, name: &str) -> Result<(), XrdError> {
        if self.scope != LEGACY_SCOPE {
            return Err(XrdError::UnsupportedScope {
                scope: self.scope.clone(),
            });
        }
        let expected = self.crd_name(&self.names);
        if name != expected {
            return Err(XrdError::WrongName { expected });
        }
        let referenceable: Vec<_> = self
            .versions
            .iter()
            .filter(|version| version.referenceable)
            .collect();
        if !matches!(referenceable.as_slice(), [only] if only.served) {
            return Err(XrdError::NoSingleReferenceableVersion);
        }
        for version in &self.versions {
            if !schema_of(version).is_object() {
                return Err(XrdError::MissingSchema {
                    version: version.name.clone(),
                });
            }
        }
        match self.conflicting_name() {
            Some(name) => Err(XrdError::ClaimNameConflict { name: name.clone() }),
            None => Ok(()),
        }
    }

    /// The first of the claim's names that the composite has too, if there is one.
    fn conflicting_name(&self) -> Option<&String> {
        let claim = self.claim_names.as_ref()?;
        let composite = &self.names;
        let pairs = [
            (Some(&claim.kind), Some(&composite.kind)),
            (Some(&claim.plural), Some(&composite.plural)),
            (claim.singular.as_ref(), composite.singular.as_ref()),
            (claim.list_kind.as_ref(), composite.list_kind.as_ref()),
        ];
        pairs
            .into_iter()
            .filter(|(of_claim, of_composite)| of_claim == of_composite)
            .find_map(|(of_claim, _)| of_claim)
    }

    pub fn crd_name(&self, names: &XrdNames) -> String {
        format!("{}.{}", names.plural, self.group)
    }

    pub fn names_of(&self, side: Side) -> Option<&XrdNames> {
        if side == Side::Claim {
            self.claim_names.as_ref()
        } else {
            Some(&self.names)
        }
    }

    /// In the referenceable version.
    pub fn kind(&self, side: Side) -> Option<Kind> {
        let (names, version) = (
            self.names_of(side)?,
            self.versions.iter().find(|it| it.referenceable)?,
        );
        let api_version = format!("{}/{}", self.group, version.name);
        Some(Kind {
            api_version,
            name: names.kind.clone(),
            plural: names.plural.clone(),
            namespaced: side == Side::Claim,
        })
    }

    /// `labels` are the XRD's own.
    pub fn crd(&self, side: Side, labels: &Labels, owner: &Value) -> Option<Value> {
        let (mut names, extra) = (
            self.names_of(side)?.clone(),
            self.metadata.clone().unwrap_or_default(),
        );
        names.categories.push(side.category().into());
        let labels: Labels = labels.clone().into_iter().chain(extra.labels).collect();
        let metadata = json!({"name": self.crd_name(&names), "labels": labels, "annotations": extra.annotations, "ownerReferences": [owner]});
        let versions: Vec<_> = self
            .versions
            .iter()
            .map(|version| self.version(side, version))
            .collect();
        let scope = if side == Side::Claim {
            "Namespaced"
        } else {
            "Cluster"
        };
        let mut spec =
            json!({"group": self.group, "names": names, "scope": scope, "versions": versions});
        if let Some(conversion) = &self.conversion {
            spec["conversion"] = conversion.clone();
        }
        Some(
            json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec}),
        )
    }

    fn version(&self, side: Side, version: &Version) -> Value {
        let users = schema_of(version);
        let mut spec = section(&users["properties"]["spec"], self.spec_fields(side));
        copy(
            &users["properties"]["spec"],
            &["x-kubernetes-preserve-unknown-fields"],
            &mut spec,
        );
        let longest = users["properties"]["metadata"]["properties"]["name"]["maxLength"]
            .as_u64()
            .unwrap_or(MAX_NAME_LENGTH);
        let metadata = json!({"type": "object", "properties": {"name": {"type": "string", "maxLength": longest.min(MAX_NAME_LENGTH)}}});
        let status = section(&users["properties"]["status"], status_fields());
        let properties = json!({"apiVersion": text(), "kind": text(), "metadata": metadata, "spec": spec, "status": status});
        let mut root = json!({"type": "object", "required": ["spec"], "properties": properties});
        copy(users, &["description"], &mut root);

        let columns: Vec<_> = version
            .additional_printer_columns
            .iter()
            .cloned()
            .chain(side.columns())
            .collect();
        let mut made = json!({
            "name": version.name, "served": version.served, "storage": version.referenceable, "subresources": {"status": {}},
            "additionalPrinterColumns": columns, "schema": {"openAPIV3Schema": root},
        });
        copy(
            &json!(version),
            &["deprecated", "deprecationWarning"],
            &mut made,
        );
        made
    }

    fn spec_fields(&self, side: Side) -> Value {
        let labels = json!({"type": "object", "additionalProperties": text()});
        let selector = json!({"type": "object", "required": ["matchLabels"], "properties": {"matchLabels": labels}});
        let store = json!({"type": "object", "default": {"name": "default"}, "properties": {"name": text()}});
        let metadata = json!({"type": "object", "properties": {"labels": labels, "annotations": labels, "type": text()}});
        let mut fields = json!({
            "compositionRef": texts(&["name"], &[]), "compositionSelector": selector,
            "compositionRevisionRef": texts(&["name"], &[]), "compositionRevisionSelector": selector,
            "compositionUpdatePolicy": {"type": "string", "enum": ["Automatic", "Manual"]},
            "publishConnectionDetailsTo": {
                "type": "object", "description": "Not supported.", "required": ["name"],
                "properties": {"name": text(), "configRef": store, "metadata": metadata},
            },
        });
        if side == Side::Claim {
            let policies = json!({"type": "string", "enum": ["Background", "Foreground"], "default": self.default_composite_delete_policy});
            fields["resourceRef"] = texts(&["apiVersion", "kind", "name"], &[]);
            (
                fields["writeConnectionSecretToRef"],
                fields["compositeDeletePolicy"],
            ) = (texts(&["name"], &[]), policies);
        } else {
            let reference = texts(&["apiVersion", "kind"], &["name", "namespace"]);
            fields["compositionUpdatePolicy"]["default"] =
                json!(self.default_composition_update_policy);
            fields["claimRef"] = texts(&["apiVersion", "kind", "namespace", "name"], &[]);
            fields["writeConnectionSecretToRef"] = texts(&["name", "namespace"], &[]);
            fields["resourceRefs"] =
                json!({"type": "array", "items": reference, "x-kubernetes-list-type": "atomic"});
        }
        fields
    }
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Composite, Self::Claim];

    pub fn category(self) -> &'static str {
        if self == Self::Claim {
            "claim"
        } else {
            "composite"
        }
    }

    fn columns(self) -> Vec<Value> {
        let column =
            |name: &str, path: &str| json!({"name": name, "type": "string", "jsonPath": path});
        let state = |type_: &str| {
            column(
                &type_.to_uppercase(),
                &format!(".status.conditions[?(@.type=='{type_}')].status"),
            )
        };
        let mut revision = column("COMPOSITIONREVISION", ".spec.compositionRevisionRef.name");
        revision["priority"] = 1.into();
        let own = match self {
            Self::Composite => vec![column("COMPOSITION", ".spec.compositionRef.name"), revision],
            Self::Claim => vec![column(
                "CONNECTION-SECRET",
                ".spec.writeConnectionSecretToRef.name",
            )],
        };
        let age = json!({"name": "AGE", "type": "date", "jsonPath": ".metadata.creationTimestamp"});
        [vec![state("Synced"), state("Ready")], own, vec![age]].concat()
    }
}

fn status_fields() -> Value {
    let time = json!({"type": "string", "format": "date-time"});
    let mut condition = texts(
        &["type", "status", "reason", "lastTransitionTime"],
        &["message"],
    );
    condition["properties"]["lastTransitionTime"] = time.clone();
    condition["properties"]["observedGeneration"] = json!({"type": "integer", "format": "int64"});
    json!({
        "conditions": {"type": "array", "items": condition, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]},
        "connectionDetails": {"type": "object", "properties": {"lastPublishedTime": time}},
        "claimConditionTypes": {"type": "array", "items": text(), "x-kubernetes-list-type": "set"},
    })
}

fn schema_of(version: &Version) -> &Value {
    version
        .schema
        .as_ref()
        .map_or(&Value::Null, |schema| &schema["openAPIV3Schema"])
}

/// The machinery's fields win a clash of names.
fn section(users: &Value, machinery: Value) -> Value {
    let mut properties = users["properties"].as_object().cloned().unwrap_or_default();
    if let Value::Object(mut machinery) = machinery {
        properties.append(&mut machinery);
    }
    let mut section = json!({"type": "object", "properties": properties});
    copy(users, &KEPT, &mut section);
    section
}

fn copy(from: &Value, fields: &[&str], to: &mut Value) {
    for (field, value) in fields
        .iter()
        .filter_map(|field| Some((field, from.get(field)?)))
    {
        to[field] = value.clone();
    }
}

fn text() -> Value {
    json!({"type": "string"})
}

/// An object of text fields.
fn texts(required: &[&str], optional: &[&str]) -> Value {
    let properties: Map<_, _> = required
        .iter()
        .chain(optional)
        .map(|field| ((*field).into(), text()))
        .collect();
    json!({"type": "object", "required": required, "properties": properties})
}
