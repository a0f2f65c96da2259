//! One object, checked, tidied and serialised once for every cluster.

use std::fmt;

use bytes::Bytes;
use serde_json::Value;

use super::appliable::{RepeatedVariable, make_appliable, needs_restating};
use super::tidy::{remove, tidy};
use super::{Hook, Identity, Sensitivity, Wave, digest};
use crate::api::outfitter::addon_set;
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

/// The kind that a CRD defines.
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

/// One object as it is sent to clusters.
#[derive(Clone, PartialEq)]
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
    /// The object has `generateName` and no name, so it can be created but not applied.
    pub generates_name: bool,
    /// The object has `spec.replicas`, which an autoscaler may want to own.
    pub sets_replicas: bool,
    /// The body cannot be applied as it is. See [`Self::appliable`].
    pub needs_restating: bool,
    /// The object has a `status`, and its kind is not built in.
    pub sets_custom_status: bool,
    /// What its annotations say about its deletion.
    pub prunable: Option<bool>,
    /// When it runs, if it is a hook.
    pub hook: Option<Hook>,
    /// For a CRD, the kind that it defines.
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
        let api_version = required_text(&object["apiVersion"], "apiVersion")?;
        let kind = required_text(&object["kind"], "kind")?;
        let group = Kind::group_of(&api_version).to_owned();
        if group == "kustomize.config.k8s.io" {
            return Err(ManifestError::IsKustomization);
        }
        let metadata = &object["metadata"];
        let name = path_segment(&metadata["name"], "metadata.name")?;
        let prefix = path_segment(&metadata["generateName"], "metadata.generateName")?;
        let namespace = path_segment(&metadata["namespace"], "metadata.namespace")?;
        let built_in = builtin::find(&api_version, &kind);
        let namespace = match built_in {
            Some(known) if known.namespaced => namespace.unwrap_or_else(|| "default".into()),
            Some(_) => String::new(),
            None => namespace.unwrap_or_default(),
        };

        tidy(&mut object, &group, &kind);
        let body = Bytes::from(object.to_string());
        let generates_name = name.is_none();
        let name = match (name, prefix) {
            (Some(name), _) => name,
            // The real name is not known yet, so a digest tells objects with one prefix apart.
            (None, Some(prefix)) => format!("{prefix}<{}>", digest::of::<6>([&body])),
            (None, None) => {
                return Err(ManifestError::Missing {
                    field: "metadata.name",
                });
            }
        };
        let defines = if api_version == builtin::CRD.api_version && kind == builtin::CRD.name {
            Some(DefinedKind::new(&object["spec"]))
        } else {
            None
        };
        let identity = Identity {
            group,
            kind,
            key: Key::new(namespace, name),
        };
        Ok(Self {
            wave: Wave::of(&identity.group, &identity.kind, &object),
            confidential: sensitivity.is_confidential() || identity.is("", "Secret"),
            sets_replicas: object["spec"]["replicas"].is_number(),
            needs_restating: needs_restating(&object, &identity),
            sets_custom_status: !object["status"].is_null() && built_in.is_none(),
            prunable: prunable(&object),
            hook: Hook::of(&object),
            defines,
            identity,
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
        let can_take_name =
            object.is_object() && (object["metadata"].is_object() || object["metadata"].is_null());
        if can_take_name
            && (object["metadata"]["name"].is_null() || object["metadata"]["name"] == "")
        {
            object["metadata"]["name"] = name.into();
        }
        Self::new(object, sensitivity)
    }

    /// The body, parsed again.
    pub fn object(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// Whether it is a hook that [must not be created](Hook::is_withheld) with the addon.
    pub fn is_withheld(&self) -> bool {
        self.hook.as_ref().is_some_and(Hook::is_withheld)
    }

    pub fn sensitivity(&self) -> Sensitivity {
        Sensitivity::confidential_if(self.confidential)
    }

    /// Where the object lives if its kind is namespaced.
    pub fn key(&self) -> Key {
        self.identity.place()
    }

    /// `body`, which is made from this manifest, in a form that server-side apply takes.
    pub fn appliable(&self, body: Bytes) -> Result<Bytes, RepeatedVariable> {
        if !self.needs_restating {
            return Ok(body);
        }
        let mut object = serde_json::from_slice(&body).unwrap_or_default();
        make_appliable(&mut object, &self.identity, self.sensitivity())?;
        Ok(object.to_string().into())
    }

    pub fn body_without_replicas(&self) -> Bytes {
        let mut object = self.object();
        remove(&mut object, "/spec", "replicas");
        object.to_string().into()
    }
}

/// What the annotations of a manifest or template say about its deletion.
pub(super) fn prunable(object: &Value) -> Option<bool> {
    addon_set::prunable(|key| object["metadata"]["annotations"][key].as_str())
}

/// `None` if the field is absent or empty.
fn text(value: &Value, field: &'static str) -> Result<Option<String>, ManifestError> {
    match value {
        Value::Null => Ok(None),
        Value::String(text) if text.is_empty() => Ok(None),
        Value::String(text) if text.len() > MAX_NAME_BYTES => Err(ManifestError::TooLong { field }),
        Value::String(text) => Ok(Some(text.clone())),
        _ => Err(ManifestError::NotText { field }),
    }
}

fn required_text(value: &Value, field: &'static str) -> Result<String, ManifestError> {
    text(value, field)?.ok_or(ManifestError::Missing { field })
}

/// Like [`text`], for a field that becomes one segment of a URL's path.
fn path_segment(value: &Value, field: &'static str) -> Result<Option<String>, ManifestError> {
    let Some(name) = text(value, field)? else {
        return Ok(None);
    };
    if name == "." || name == ".." || name.contains(['/', '%']) || name.contains(char::is_control) {
        return Err(ManifestError::NotAPathSegment { field });
    }
    Ok(Some(name))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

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
