//! Turns the resources that a pipeline desires into the objects to apply. All of this is pure.
//!
//! A resource's `name` here is its name in the pipeline, which need not be its `metadata.name`.

use std::collections::BTreeMap;

use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::view::CompositeView;
use super::{CLAIM_NAME_LABEL, CLAIM_NAMESPACE_LABEL, COMPOSITE_LABEL, NAME_ANNOTATION};
use crate::api::Kind;
use crate::controllers::compositions::object_json::{
    controller_reference, elements, is_same_kind, remove_field, text, uid,
};
use crate::controllers::objects::has_redacted_secret;
use crate::functions::pipeline::PipelineOutput;
use crate::functions::{FunctionResult, PipelineState, ResultSeverity};

const MAX_NAME_BYTES: usize = 63;
/// The fields of `metadata` that a function may set. The others are dropped, since a program may
/// well start from the observed object, which has the server's fields too.
const SETTABLE_METADATA: [&str; 7] = [
    "name",
    "generateName",
    "namespace",
    "labels",
    "annotations",
    "finalizers",
    "ownerReferences",
];

/// Why a desired resource cannot be applied, or could not be found again afterwards.
#[derive(Debug, thiserror::Error)]
pub enum ComposeError {
    #[error("composed resource {name:?}: {cause}")]
    InvalidMetadata { name: String, cause: NotAMap },
    #[error("composed resource {name:?} has no {field}")]
    MissingField { name: String, field: &'static str },
    #[error(
        "a composed {kind} has no name: give it metadata.name or, in KCL, the annotation \
         krm.kcl.dev/composition-resource-name"
    )]
    Unnamed { kind: String },
    #[error("two composed resources are both {identity}")]
    Duplicate { identity: String },
    #[error(
        "composed resource {name:?} has the placeholder `redacted` as a Secret's data, which is what \
         an Object's status shows in place of it: read the Object's connection details instead, or \
         run with --no-sanitize-secrets"
    )]
    RedactedSecret { name: String },
    #[error(
        "cannot apply cluster scoped composed resource {name:?} (a {kind} named {object_name}) for \
         a namespaced composite resource."
    )]
    ClusterScoped {
        name: String,
        kind: String,
        object_name: String,
    },
    #[error("cannot place composed resource {name:?}: a {kind} needs metadata.namespace")]
    NamespaceMissing { name: String, kind: String },
    #[error(
        "composed resource {name:?} is a {kind}, and Usages are not supported: nothing here would \
         hold up a deletion for it; remove it from the Composition"
    )]
    Usage { name: String, kind: String },
    #[error(
        "cannot place composed resource {name:?}: the cluster serves no {kind} in {api_version}; \
         of Crossplane's providers, Outfitter has only the kinds of provider-kubernetes, so any \
         other kind needs its own CRD and controller"
    )]
    NotServed {
        name: String,
        kind: String,
        api_version: String,
    },
}

impl ComposeError {
    /// For a desired object whose kind the hub does not serve.
    pub fn not_served(name: &str, object: &Value) -> Self {
        let api_version = text(&object["apiVersion"]);
        let (name, kind) = (name.to_owned(), text(&object["kind"]).to_owned());
        match (Kind::group_of(api_version), kind.as_str()) {
            (
                "apiextensions.crossplane.io" | "protection.crossplane.io",
                "Usage" | "ClusterUsage",
            ) => Self::Usage { name, kind },
            _ => Self::NotServed {
                name,
                kind,
                api_version: api_version.into(),
            },
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("its {path} must be a map")]
pub struct NotAMap {
    path: &'static str,
}

/// The name of the outermost composite that this one is a part of, or else its own.
pub fn root_name(composite: &Value) -> &str {
    composite["metadata"]["labels"][COMPOSITE_LABEL]
        .as_str()
        .unwrap_or_else(|| text(&composite["metadata"]["name"]))
}

/// Each desired object by its name, with its `metadata.name`, its labels and its owner filled in. A
/// namespaced composite's are all in its own namespace.
pub fn objects(
    composite: CompositeView<'_>,
    observed: &PipelineState,
    desired: &PipelineState,
) -> Result<BTreeMap<String, Value>, ComposeError> {
    let mut objects = BTreeMap::new();
    for (name, resource) in &desired.resources {
        let live = observed.resources.get(name).map(|live| &live.object);
        let live = live.filter(|live| is_same_kind(live, &resource.object));
        let rendered = render(composite.object, name, resource.object.clone(), live);
        let mut object = rendered.map_err(|cause| {
            let name = name.clone();
            ComposeError::InvalidMetadata { name, cause }
        })?;
        if let Some(namespace) = composite.namespace() {
            object["metadata"]["namespace"] = namespace.into();
        }
        objects.insert(name.clone(), object);
    }
    Ok(objects)
}

/// Adds a warning for each resource that asks for another namespace than its composite's.
pub fn warn_of_other_namespaces(composite: CompositeView<'_>, output: &mut PipelineOutput) {
    let Some(own) = composite.namespace() else {
        return;
    };
    for (name, resource) in &output.desired.resources {
        let wanted = text(&resource.object["metadata"]["namespace"]);
        if !wanted.is_empty() && wanted != own {
            let message = format!(
                "composed resource {name:?} asks for the namespace {wanted}, and is put in {own}, \
                 since a namespaced composite composes only in its own"
            );
            output.results.push(FunctionResult {
                severity: ResultSeverity::Warning,
                reason: Some("NamespaceOverridden".into()),
                message: output.secrets.hide(&message),
                ..FunctionResult::default()
            });
        }
    }
}

/// Makes the object's namespace fit its kind, if the composite may compose such an object.
pub fn fit_to_scope(
    composite: CompositeView<'_>,
    name: &str,
    kind: &Kind,
    object: &mut Value,
) -> Result<(), ComposeError> {
    let metadata = &mut object["metadata"];
    let (name, is_namespaced, kind) = (name.to_owned(), kind.namespaced, kind.name.clone());
    if is_namespaced {
        if text(&metadata["namespace"]).is_empty() {
            return Err(ComposeError::NamespaceMissing { name, kind });
        }
    } else if composite.namespace().is_some() {
        let object_name = text(&metadata["name"]).into();
        return Err(ComposeError::ClusterScoped {
            name,
            kind,
            object_name,
        });
    } else {
        remove_field(metadata, "namespace");
    }
    Ok(())
}

/// Checks that the object has a type and a name in the pipeline, and delivers no placeholder.
pub fn check(name: &str, object: &Value) -> Result<(), ComposeError> {
    for field in ["apiVersion", "kind"] {
        if text(&object[field]).is_empty() {
            let name = name.into();
            return Err(ComposeError::MissingField { name, field });
        }
    }
    if name.is_empty() {
        let kind = text(&object["kind"]).into();
        return Err(ComposeError::Unnamed { kind });
    }
    if has_redacted_secret(object) {
        let name = name.into();
        return Err(ComposeError::RedactedSecret { name });
    }
    Ok(())
}

/// Fills in the object's metadata. `live` is the object that stands for this resource on the hub.
fn render(
    composite: &Value,
    name: &str,
    mut object: Value,
    live: Option<&Value>,
) -> Result<Value, NotAMap> {
    let mut metadata = take_map(&mut object["metadata"], "metadata")?;
    metadata.retain(|field, value| !value.is_null() && SETTABLE_METADATA.contains(&field.as_str()));
    let mut metadata = Value::from(metadata);

    // An object that exists keeps its name and namespace, whatever the function asks for now.
    if let Some(live) = live {
        for field in ["name", "namespace"] {
            if let Some(kept) = live["metadata"].get(field) {
                metadata[field] = kept.clone();
            }
        }
    }
    if metadata.get("name").is_none_or(|name| name == "") {
        let prefix = match metadata["generateName"].as_str() {
            Some(prefix) => prefix.to_owned(),
            None => format!("{}-", root_name(composite)),
        };
        metadata["name"] = generated_name(&prefix, uid(composite), name).into();
    }
    // The name is settled, so `generateName` is not sent. The second apply would remove it again.
    remove_field(&mut metadata, "generateName");

    let mut labels = take_map(&mut metadata["labels"], "metadata.labels")?;
    labels.insert(COMPOSITE_LABEL.into(), root_name(composite).into());
    for key in [CLAIM_NAME_LABEL, CLAIM_NAMESPACE_LABEL] {
        if let Some(value) = composite["metadata"]["labels"].get(key) {
            labels.insert(key.into(), value.clone());
        }
    }
    metadata["labels"] = labels.into();

    let mut annotations = take_map(&mut metadata["annotations"], "metadata.annotations")?;
    annotations.insert(NAME_ANNOTATION.into(), name.into());
    metadata["annotations"] = annotations.into();

    let mut owners = elements(&metadata["ownerReferences"]).to_vec();
    owners.retain(|owner| owner["controller"] != true);
    owners.push(controller_reference(composite));
    metadata["ownerReferences"] = owners.into();

    object["metadata"] = metadata;
    Ok(object)
}

/// Takes the map that is at `path` in its object. Null counts as an empty map.
fn take_map(value: &mut Value, path: &'static str) -> Result<Map<String, Value>, NotAMap> {
    match value.take() {
        Value::Null => Ok(Map::new()),
        Value::Object(fields) => Ok(fields),
        _ => Err(NotAMap { path }),
    }
}

/// The same composite and resource always give the same name, so a pass that is cut short leaves no
/// second object.
fn generated_name(prefix: &str, composite_uid: &str, name: &str) -> String {
    let suffix = hex::encode(&Sha256::digest(format!("{composite_uid}{name}"))[..6]);
    let room = MAX_NAME_BYTES - suffix.len() - 1;
    let prefix = prefix[..prefix.floor_char_boundary(room)].trim_end_matches(['-', '.']);
    format!("{prefix}-{suffix}")
}

/// The field manager under which a composite applies its resources. Each composite has its own.
pub fn manager(composite: &Value) -> String {
    let name = text(&composite["metadata"]["name"]);
    let kind = text(&composite["kind"]);
    let group = Kind::group_of(text(&composite["apiVersion"]));
    let digest = hex::encode(Sha256::digest(format!("{name}{kind}.{group}")));
    format!("apiextensions.crossplane.io/composed/{digest}")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_that_was_copied_from_a_redacted_status_is_refused_at_any_depth() {
        let secret = |field: &str, value: Value| json!({"apiVersion": "v1", "kind": "Secret", field: {"redacted": value, "more": "YQ=="}});
        let wrapped = |manifest: Value| json!({"apiVersion": "a/v1", "kind": "A", "spec": {"manifests": [manifest]}});
        for copied in [
            secret("data", Value::Null),
            secret("stringData", json!("")),
            wrapped(secret("data", Value::Null)),
        ] {
            let refusal = check("copy", &copied).unwrap_err().to_string();
            assert!(refusal.contains("--no-sanitize-secrets"), "{refusal}");
        }
        check("own", &wrapped(secret("data", json!("YQ==")))).unwrap();
        let config_map = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"redacted": ""}});
        check("own", &config_map).unwrap();
    }

    #[test]
    fn an_object_is_named_once_and_then_keeps_its_name() {
        let labels = json!({COMPOSITE_LABEL: "r".repeat(63)});
        let composite = json!({"metadata": {"name": "inner", "uid": "1", "labels": labels}});
        let made = |metadata: Value, earlier| {
            render(
                &composite,
                "part",
                json!({"apiVersion": "v1", "kind": "A", "metadata": metadata}),
                earlier,
            )
        };
        let first = made(Value::Null, None).unwrap();
        assert_eq!(
            text(&first["metadata"]["name"]),
            format!(
                "{}-{}",
                "r".repeat(50),
                &hex::encode(Sha256::digest("1part"))[..12]
            )
        );
        assert_eq!(
            made(json!({"name": "other", "uid": "stale"}), Some(&first)).unwrap(),
            first
        );
        assert!(
            text(&made(json!({"generateName": "own-"}), None).unwrap()["metadata"]["name"])
                .starts_with("own-")
        );
        assert_eq!(
            made(json!({"labels": []}), None).unwrap_err().to_string(),
            "its metadata.labels must be a map"
        );
    }
}
