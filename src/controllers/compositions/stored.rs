//! What is held of the kinds that define and compose, and how any object names another.

use kube::core::ObjectMeta;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::api::crossplane::composition::{
    CompositionSpec, FunctionSpec, FunctionStatus, RevisionSpec,
};
use crate::api::crossplane::xrd::{XrdSpec, XrdStatus};
use crate::api::{Key, Kind};
use crate::runtime::Mirrored;

pub type Xrd = Stored<XrdSpec, XrdStatus>;
pub type Composition = Stored<CompositionSpec, Option<Value>>;
pub type Revision = Stored<RevisionSpec, Option<Value>>;
pub type Function = Stored<FunctionSpec, FunctionStatus>;

#[derive(Debug, PartialEq, Deserialize)]
pub struct Stored<Spec, Status: Default> {
    pub metadata: ObjectMeta,
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
}

impl<Spec, Status> Mirrored for Stored<Spec, Status>
where
    Spec: DeserializeOwned + PartialEq + Send + Sync + 'static,
    Status: DeserializeOwned + Default + PartialEq + Send + Sync + 'static,
{
    type Stored = Self;

    fn shrink(mut stored: Self) -> Self {
        stored.metadata.managed_fields = None;
        stored
    }
}

impl<Spec, Status: Default> Stored<Spec, Status> {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.metadata.labels.as_ref()?.get(key).map(String::as_str)
    }

    pub fn as_controller(&self, kind: &Kind) -> Value {
        controller_reference(
            &json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": self.name(), "uid": self.uid()}}),
        )
    }
}

/// Empty if the value is no text.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The place that a reference, or an object's metadata, names.
pub fn key(reference: &Value) -> Key {
    Key::new(text(&reference["namespace"]), text(&reference["name"]))
}

pub fn controller_reference(owner: &Value) -> Value {
    let (name, uid) = (&owner["metadata"]["name"], text(&owner["metadata"]["uid"]));
    json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid, "controller": true, "blockOwnerDeletion": true})
}

pub fn controller_of(object: &Value) -> Option<&Value> {
    object["metadata"]["ownerReferences"]
        .as_array()?
        .iter()
        .find(|owner| owner["controller"] == true)
}

/// Whether both are of one kind, in whatever version.
pub fn is_same_kind(one: &Value, other: &Value) -> bool {
    one["kind"] == other["kind"]
        && Kind::group_of(text(&one["apiVersion"])) == Kind::group_of(text(&other["apiVersion"]))
}
