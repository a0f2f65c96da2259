//! One object, checked, tidied and serialised once for every cluster.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde_json::{Map, Value};

use super::{Identity, Sensitivity, Wave, digest};
use crate::api::{Key, Kind, builtin};

/// Far above any valid name, and low enough that a URL can always carry it.
const MAX_NAME_BYTES: usize = 1024;

/// Why a JSON value is no manifest.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ManifestError {
    #[error("expected a Kubernetes object, found a list")]
    IsList,
    #[error("expected a Kubernetes object, found a single value")]
    IsScalar,
    #[error("a kustomization is no manifest; use the output of `kustomize build`")]
    IsKustomization,
    #[error("the object has no {field}")]
    Missing { field: &'static str },
    #[error("{field} is too long")]
    TooLong { field: &'static str },
    #[error("{field} must be text; quote it if it looks like a number or a boolean")]
    NotText { field: &'static str },
    #[error("{field} may not be . or .., or contain /, % or a control character")]
    NotAPathSegment { field: &'static str },
    /// `field` is `labels` or `annotations`.
    #[error("metadata.{field} must be a map")]
    NotAMap { field: &'static str },
}

/// The kind that a CRD brings into being.
#[derive(Clone, PartialEq)]
pub struct DefinedKind {
    pub group: String,
    pub kind: String,
    pub namespaced: bool,
    /// Each `apiVersion` in which it is served.
    pub api_versions: Vec<String>,
}

impl DefinedKind {
    fn new(spec: &Value) -> Self {
        let group = spec["group"].as_str().unwrap_or_default();
        let served = spec["versions"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|version| version["served"] == true);
        Self {
            group: group.into(),
            kind: spec["names"]["kind"].as_str().unwrap_or_default().into(),
            namespaced: spec["scope"] != "Cluster",
            api_versions: served
                .filter_map(|version| Some(format!("{group}/{}", version["name"].as_str()?)))
                .collect(),
        }
    }
}

#[derive(PartialEq)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "independent facts about the body, each saving a parse"
)]
pub struct Manifest {
    pub identity: Identity,
    pub api_version: String,
    pub wave: Wave,
    /// The JSON to send.
    pub body: Bytes,
    /// The object is a Secret or came out of one.
    pub confidential: bool,
    /// The server chooses the name, so the object can be created but not applied.
    pub generates_name: bool,
    pub sets_replicas: bool,
    pub sets_custom_status: bool,
    pub defines: Option<DefinedKind>,
}

/// The body stays out, since it may hold a Secret.
impl fmt::Debug for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Manifest({})", self.identity)
    }
}

impl Manifest {
    pub fn new(mut object: Value, sensitivity: Sensitivity) -> Result<Self, ManifestError> {
        match object {
            Value::Object(_) => {}
            Value::Array(_) => return Err(ManifestError::IsList),
            _ => return Err(ManifestError::IsScalar),
        }
        let required = |field: &'static str, found: Option<String>| {
            found.ok_or(ManifestError::Missing { field })
        };
        let api_version = required("apiVersion", text(&object["apiVersion"], "apiVersion")?)?;
        let kind = required("kind", text(&object["kind"], "kind")?)?;
        if Kind::group_of(&api_version) == "kustomize.config.k8s.io" {
            return Err(ManifestError::IsKustomization);
        }
        let name = segment(&object["metadata"]["name"], "metadata.name")?;
        let prefix = segment(&object["metadata"]["generateName"], "metadata.generateName")?;
        let namespace = segment(&object["metadata"]["namespace"], "metadata.namespace")?;
        let namespace = match builtin::find(&api_version, &kind) {
            Some(known) if known.namespaced => namespace.unwrap_or_else(|| "default".into()),
            Some(_) => String::new(),
            None => namespace.unwrap_or_default(),
        };
        let group = Kind::group_of(&api_version).to_owned();

        tidy(&mut object, &group, &kind);
        let body = Bytes::from(object.to_string());
        let generates_name = name.is_none();
        let name = name.or_else(|| Some(format!("{}<{}>", prefix?, digest::of::<6>([&body]))));
        Ok(Self {
            wave: Wave::of(&group, &kind, &object),
            confidential: sensitivity.is_confidential() || (group.is_empty() && kind == "Secret"),
            sets_replicas: object["spec"]["replicas"].is_number(),
            sets_custom_status: !object["status"].is_null()
                && builtin::find(&api_version, &kind).is_none(),
            defines: (api_version == builtin::CRD.api_version && kind == builtin::CRD.name)
                .then(|| DefinedKind::new(&object["spec"])),
            identity: Identity {
                group,
                kind,
                key: Key::new(namespace, required("metadata.name", name)?),
            },
            api_version,
            body,
            generates_name,
        })
    }

    /// Like [`Self::new`], where an object without a name takes this one.
    pub fn named(
        mut object: Value,
        name: &str,
        sensitivity: Sensitivity,
    ) -> Result<Self, ManifestError> {
        let has_place =
            object.is_object() && (object["metadata"].is_object() || object["metadata"].is_null());
        if has_place && (object["metadata"]["name"].is_null() || object["metadata"]["name"] == "") {
            object["metadata"]["name"] = name.into();
        }
        Self::new(object, sensitivity)
    }

    pub fn object(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    pub fn key(&self) -> Key {
        self.identity.place()
    }

    pub fn body_without_replicas(&self) -> Bytes {
        let mut object = self.object();
        remove(&mut object, "/spec", "replicas");
        object.to_string().into()
    }
}

fn text(value: &Value, field: &'static str) -> Result<Option<String>, ManifestError> {
    match value {
        Value::Null => Ok(None),
        Value::String(text) if text.len() > MAX_NAME_BYTES => Err(ManifestError::TooLong { field }),
        Value::String(text) => Ok(Some(text.clone()).filter(|text| !text.is_empty())),
        _ => Err(ManifestError::NotText { field }),
    }
}

fn segment(value: &Value, field: &'static str) -> Result<Option<String>, ManifestError> {
    match text(value, field)? {
        Some(name)
            if name == "."
                || name == ".."
                || name.contains(['/', '%'])
                || name.contains(char::is_control) =>
        {
            Err(ManifestError::NotAPathSegment { field })
        }
        name => Ok(name),
    }
}

/// Leaves out what belongs to a server or to another controller.
fn tidy(object: &mut Value, group: &str, kind: &str) {
    if remove(object, "/metadata", "uid").is_some_and(|uid| uid.is_string()) {
        // An export's owners live in another cluster; here the garbage collector would delete their dependant.
        remove(object, "/metadata", "ownerReferences");
    }
    for field in [
        "resourceVersion",
        "creationTimestamp",
        "generation",
        "managedFields",
        "selfLink",
    ] {
        remove(object, "/metadata", field);
    }
    remove(
        object,
        "/metadata/annotations",
        "kubectl.kubernetes.io/last-applied-configuration",
    );
    match (group, kind) {
        ("", "Secret") => fold_string_data(object),
        ("rbac.authorization.k8s.io", "ClusterRole") if object["aggregationRule"].is_object() => {
            remove(object, "", "rules");
        }
        ("apiregistration.k8s.io", "APIService") => drop_blank_ca_bundle(object, "/spec"),
        ("apiextensions.k8s.io", _) => {
            drop_blank_ca_bundle(object, "/spec/conversion/webhook/clientConfig")
        }
        ("admissionregistration.k8s.io", _) => {
            for webhook in object
                .get_mut("webhooks")
                .and_then(Value::as_array_mut)
                .into_iter()
                .flatten()
            {
                drop_blank_ca_bundle(webhook, "/clientConfig");
            }
        }
        _ => {}
    }
}

/// Server-side apply does not track `stringData`, so a key that left it would stay in the Secret.
fn fold_string_data(secret: &mut Value) {
    let encode = |(key, value): (&String, &Value)| {
        Some((key.clone(), BASE64_STANDARD.encode(value.as_str()?).into()))
    };
    let encoded: Option<Map<String, Value>> = secret["stringData"]
        .as_object()
        .and_then(|fields| fields.iter().map(encode).collect());
    // Anything malformed stays as it is, for the server to refuse.
    if let Some(encoded) =
        encoded.filter(|_| secret["data"].is_object() || secret["data"].is_null())
    {
        remove(secret, "", "stringData");
        for (key, value) in encoded {
            secret["data"][key] = value;
        }
    }
}

/// A blank bundle is a placeholder for the one that a certificate manager injects.
fn drop_blank_ca_bundle(object: &mut Value, parent: &str) {
    let blank = match object.pointer(parent).map(|parent| &parent["caBundle"]) {
        Some(Value::String(encoded)) => BASE64_STANDARD
            .decode(encoded.trim())
            .is_ok_and(|pem| matches!(pem.trim_ascii(), b"" | b"\\n")),
        other => other.is_some_and(Value::is_null),
    };
    if blank {
        remove(object, parent, "caBundle");
    }
}

fn remove(object: &mut Value, parent: &str, field: &str) -> Option<Value> {
    object.pointer_mut(parent)?.as_object_mut()?.remove(field)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn sent(api_version: &str, kind: &str, mut object: Value) -> Value {
        (
            object["apiVersion"],
            object["kind"],
            object["metadata"]["name"],
        ) = (api_version.into(), kind.into(), "a".into());
        serde_json::from_slice(&Manifest::new(object, Sensitivity::Public).unwrap().body).unwrap()
    }

    #[test]
    fn an_export_loses_what_its_cluster_added() {
        let metadata = json!({
            "uid": "1", "resourceVersion": "7", "generation": 2, "creationTimestamp": null, "managedFields": [],
            "ownerReferences": [{"uid": "2"}], "labels": {"a": "b"},
            "annotations": {"kubectl.kubernetes.io/last-applied-configuration": "{}", "c": "d"},
        });
        assert_eq!(
            sent("v1", "ConfigMap", json!({"metadata": metadata}))["metadata"],
            json!({"name": "a", "labels": {"a": "b"}, "annotations": {"c": "d"}})
        );
    }

    #[test]
    fn only_a_blank_ca_bundle_is_left_out() {
        let webhooks = [
            json!(""),
            json!("Cg=="),
            json!("XG4="),
            json!(null),
            json!("cGVt"),
        ]
        .map(|bundle| json!({"clientConfig": {"caBundle": bundle}}));
        let sent = sent(
            "admissionregistration.k8s.io/v1",
            "MutatingWebhookConfiguration",
            json!({"webhooks": webhooks}),
        );
        let kept: Vec<_> = (0..5)
            .map(|index| sent["webhooks"][index]["clientConfig"].get("caBundle"))
            .collect();
        assert_eq!(kept, [None, None, None, None, Some(&json!("cGVt"))]);
    }

    #[test]
    fn string_data_overrides_data() {
        let secret = sent(
            "v1",
            "Secret",
            json!({"data": {"a": "b2xk", "b": "b2xk"}, "stringData": {"a": "new"}}),
        );
        assert_eq!(
            (&secret["data"], secret.get("stringData")),
            (&json!({"a": "bmV3", "b": "b2xk"}), None)
        );
    }

    #[test]
    fn a_name_that_is_no_path_segment_is_refused() {
        for name in [
            json!("a/b"),
            json!(".."),
            json!("a%2Fb"),
            json!(7),
            json!("a".repeat(2000)),
        ] {
            let object = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}});
            assert!(
                Manifest::new(object, Sensitivity::Public)
                    .unwrap_err()
                    .to_string()
                    .starts_with("metadata.name ")
            );
        }
    }
}
