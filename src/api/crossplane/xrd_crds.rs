//! The CRDs that are generated from an XRD: its composite's and its claim's.

use serde_json::{Map, Value, json};

use super::xrd::{Version, XrdNames, XrdScope, XrdSpec};
use crate::api::Kind;
use crate::api::selector::Labels;

const MAX_NAME_LENGTH: u64 = 63;
/// The keywords, besides `properties`, that are kept from the declared schemas of `spec` and
/// `status`.
const KEPT_KEYWORDS: [&str; 4] = [
    "required",
    "oneOf",
    "x-kubernetes-validations",
    "description",
];

/// One of the two kinds that an XRD defines.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Composite,
    Claim,
}

/// Why no CRDs can be made from an XRD.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum XrdError {
    #[error("only the scope LegacyCluster, the default of the v1 API, allows claimNames")]
    ClaimOfNewScope,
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
        if !self.scope.is_legacy() && self.claim_names.is_some() {
            return Err(XrdError::ClaimOfNewScope);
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

    /// `None` for the claim of an XRD that offers none.
    pub fn names_of(&self, side: Side) -> Option<&XrdNames> {
        match side {
            Side::Composite => Some(&self.names),
            Side::Claim => self.claim_names.as_ref(),
        }
    }

    pub fn is_namespaced(&self, side: Side) -> bool {
        side == Side::Claim || self.scope == XrdScope::Namespaced
    }

    /// The kind in its referenceable version. `None` if the XRD has no such side or version.
    pub fn kind(&self, side: Side) -> Option<Kind> {
        let names = self.names_of(side)?;
        let version = self.versions.iter().find(|version| version.referenceable)?;
        Some(Kind {
            api_version: format!("{}/{}", self.group, version.name),
            name: names.kind.clone(),
            plural: names.plural.clone(),
            namespaced: self.is_namespaced(side),
        })
    }

    /// The CRD of one side, given the XRD's own `labels` and an owner reference to it. `None` for
    /// the claim of an XRD that offers none.
    pub fn crd(&self, side: Side, labels: &Labels, owner: &Value) -> Option<Value> {
        let mut names = self.names_of(side)?.clone();
        names.categories.push(side.category().into());
        let extra = self.metadata.clone().unwrap_or_default();
        let mut labels = labels.clone();
        labels.extend(extra.labels);
        let versions: Vec<_> = self
            .versions
            .iter()
            .map(|version| self.crd_version(side, version))
            .collect();
        let scope = if self.is_namespaced(side) {
            "Namespaced"
        } else {
            "Cluster"
        };
        let mut crd = json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {
                "name": self.crd_name(&names),
                "labels": labels,
                "annotations": extra.annotations,
                "ownerReferences": [owner],
            },
            "spec": {"group": self.group, "names": names, "scope": scope, "versions": versions},
        });
        if let Some(conversion) = &self.conversion {
            crd["spec"]["conversion"] = conversion.clone();
        }
        Some(crd)
    }

    fn crd_version(&self, side: Side, version: &Version) -> Value {
        let mut columns = version.additional_printer_columns.clone();
        columns.extend(side.columns(self.scope));
        let mut crd_version = json!({
            "name": version.name,
            "served": version.served,
            "storage": version.referenceable,
            "subresources": {"status": {}},
            "additionalPrinterColumns": columns,
            "schema": {"openAPIV3Schema": self.root_schema(side, schema_of(version))},
        });
        copy(
            &json!(version),
            &["deprecated", "deprecationWarning"],
            &mut crd_version,
        );
        let subresources = json!(version.subresources);
        copy(&subresources, &["scale"], &mut crd_version["subresources"]);
        crd_version
    }

    /// The schema that the XRD's author `declared`, with the standard fields added.
    fn root_schema(&self, side: Side, declared: &Value) -> Value {
        let sections = &declared["properties"];
        let mut spec = section(&sections["spec"], self.standard_spec_fields(side));
        copy(
            &sections["spec"],
            &["x-kubernetes-preserve-unknown-fields"],
            &mut spec,
        );
        let max_name_length = sections["metadata"]["properties"]["name"]["maxLength"]
            .as_u64()
            .unwrap_or(MAX_NAME_LENGTH)
            .min(MAX_NAME_LENGTH);
        let mut root = json!({
            "type": "object",
            "required": ["spec"],
            "properties": {
                "apiVersion": string(),
                "kind": string(),
                "metadata": {
                    "type": "object",
                    "properties": {"name": {"type": "string", "maxLength": max_name_length}},
                },
                "spec": spec,
                "status": section(&sections["status"], standard_status_fields(self.scope)),
            },
        });
        copy(declared, &["description"], &mut root);
        root
    }

    /// The fields that every composite, or every claim, has in its spec.
    fn standard_spec_fields(&self, side: Side) -> Value {
        let selector = json!({
            "type": "object",
            "required": ["matchLabels"],
            "properties": {"matchLabels": string_map()},
        });
        let mut fields = json!({
            "compositionRef": strings(&["name"], &[]),
            "compositionSelector": selector,
            "compositionRevisionRef": strings(&["name"], &[]),
            "compositionRevisionSelector": selector,
            "compositionUpdatePolicy": {"type": "string", "enum": ["Automatic", "Manual"]},
        });
        if side == Side::Composite {
            fields["compositionUpdatePolicy"]["default"] =
                json!(self.default_composition_update_policy);
            let optional: &[&str] = match self.scope {
                XrdScope::Namespaced => &["name"],
                XrdScope::LegacyCluster | XrdScope::Cluster => &["name", "namespace"],
            };
            fields["resourceRefs"] = json!({
                "type": "array",
                "items": strings(&["apiVersion", "kind"], optional),
                "x-kubernetes-list-type": "atomic",
            });
        }
        if self.scope.is_legacy() {
            self.add_legacy_fields(side, &mut fields);
            return fields;
        }
        let description = "Which Composition this composite uses, and what it has composed.";
        json!({"crossplane": {"type": "object", "description": description, "properties": fields}})
    }

    /// Adds the fields for claims and connection details.
    fn add_legacy_fields(&self, side: Side, fields: &mut Value) {
        let labels = string_map();
        fields["publishConnectionDetailsTo"] = json!({
            "type": "object",
            "description": "The Secret, in a StoreConfig's cluster, that gets the connection details.",
            "required": ["name"],
            "properties": {
                "name": string(),
                "configRef": {
                    "type": "object",
                    "default": {"name": "default"},
                    "properties": {"name": string()},
                },
                "metadata": {
                    "type": "object",
                    "properties": {"labels": labels, "annotations": labels, "type": string()},
                },
            },
        });
        match side {
            Side::Claim => {
                fields["resourceRef"] = strings(&["apiVersion", "kind", "name"], &[]);
                fields["writeConnectionSecretToRef"] = strings(&["name"], &[]);
                fields["compositeDeletePolicy"] = json!({
                    "type": "string",
                    "enum": ["Background", "Foreground"],
                    "default": self.default_composite_delete_policy,
                });
            }
            Side::Composite => {
                fields["claimRef"] = strings(&["apiVersion", "kind", "namespace", "name"], &[]);
                fields["writeConnectionSecretToRef"] = strings(&["name", "namespace"], &[]);
            }
        }
    }
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Composite, Self::Claim];

    pub fn category(self) -> &'static str {
        match self {
            Self::Composite => "composite",
            Self::Claim => "claim",
        }
    }

    fn columns(self, scope: XrdScope) -> Vec<Value> {
        let column =
            |name: &str, path: &str| json!({"name": name, "type": "string", "jsonPath": path});
        let state = |type_: &str| {
            column(
                &type_.to_uppercase(),
                &format!(".status.conditions[?(@.type=='{type_}')].status"),
            )
        };
        let choice = |name: &str, field: &str| {
            let section = if scope.is_legacy() { "" } else { ".crossplane" };
            column(name, &format!(".spec{section}.{field}.name"))
        };
        let mut revision = choice("COMPOSITIONREVISION", "compositionRevisionRef");
        revision["priority"] = 1.into();
        let own = match self {
            Self::Composite => vec![choice("COMPOSITION", "compositionRef"), revision],
            Self::Claim => vec![column(
                "CONNECTION-SECRET",
                ".spec.writeConnectionSecretToRef.name",
            )],
        };
        let age = json!({"name": "AGE", "type": "date", "jsonPath": ".metadata.creationTimestamp"});
        [vec![state("Synced"), state("Ready")], own, vec![age]].concat()
    }
}

/// The fields that every composite and claim has in its status.
fn standard_status_fields(scope: XrdScope) -> Value {
    let time = json!({"type": "string", "format": "date-time"});
    let mut condition = strings(
        &["type", "status", "reason", "lastTransitionTime"],
        &["message"],
    );
    condition["properties"]["lastTransitionTime"] = time.clone();
    condition["properties"]["observedGeneration"] = json!({"type": "integer", "format": "int64"});
    let mut fields = json!({
        "conditions": {
            "type": "array",
            "items": condition,
            "x-kubernetes-list-type": "map",
            "x-kubernetes-list-map-keys": ["type"],
        },
    });
    if scope.is_legacy() {
        fields["connectionDetails"] =
            json!({"type": "object", "properties": {"lastPublishedTime": time}});
        fields["claimConditionTypes"] =
            json!({"type": "array", "items": string(), "x-kubernetes-list-type": "set"});
    }
    fields
}

/// The version's `openAPIV3Schema`, or null if it has none.
fn schema_of(version: &Version) -> &Value {
    version
        .schema
        .as_ref()
        .map_or(&Value::Null, |schema| &schema["openAPIV3Schema"])
}

/// The schema of `spec` or `status`. A standard field replaces a declared one of the same name.
fn section(declared: &Value, standard_fields: Value) -> Value {
    let mut properties = declared["properties"]
        .as_object()
        .cloned()
        .unwrap_or_default();
    if let Value::Object(mut standard_fields) = standard_fields {
        properties.append(&mut standard_fields);
    }
    let mut section = json!({"type": "object", "properties": properties});
    copy(declared, &KEPT_KEYWORDS, &mut section);
    section
}

/// Copies those of the `fields` that `from` has.
fn copy(from: &Value, fields: &[&str], to: &mut Value) {
    for field in fields {
        if let Some(value) = from.get(field) {
            to[field] = value.clone();
        }
    }
}

fn string() -> Value {
    json!({"type": "string"})
}

fn string_map() -> Value {
    json!({"type": "object", "additionalProperties": string()})
}

/// The schema of an object whose fields are all strings.
fn strings(required: &[&str], optional: &[&str]) -> Value {
    let properties: Map<_, _> = required
        .iter()
        .chain(optional)
        .map(|field| ((*field).into(), string()))
        .collect();
    json!({"type": "object", "required": required, "properties": properties})
}
