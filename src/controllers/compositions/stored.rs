//! XRDs, Compositions, their revisions and Functions, as the mirrors hold them.

use serde_json::{Value, json};

use super::object_json;
use crate::api::crossplane::composition::{CompositionSpec, RevisionSpec};
use crate::api::crossplane::function::{FunctionSpec, FunctionStatus};
use crate::api::crossplane::xrd::{XrdSpec, XrdStatus};
use crate::api::{Kind, Stored};

pub type Xrd = Stored<XrdSpec, XrdStatus>;
pub type Composition = Stored<CompositionSpec, Option<Value>>;
pub type CompositionRevision = Stored<RevisionSpec, Option<Value>>;
/// An object of the kind Function, which names a package.
pub type FunctionPackage = Stored<FunctionSpec, FunctionStatus>;

/// Drops what no pass reads, before a mirror keeps the object.
pub fn shrink<Spec, Status>(mut object: Stored<Spec, Status>) -> Stored<Spec, Status> {
    object.metadata.managed_fields = None;
    object
}

pub fn label<'a, Spec, Status>(object: &'a Stored<Spec, Status>, key: &str) -> Option<&'a str> {
    let labels = object.metadata.labels.as_ref()?;
    labels.get(key).map(String::as_str)
}

/// The owner reference that makes `owner`, which is of this `kind`, an object's controller.
pub fn controller_reference<Spec, Status>(owner: &Stored<Spec, Status>, kind: &Kind) -> Value {
    object_json::controller_reference(&json!({
        "apiVersion": kind.api_version,
        "kind": kind.name,
        "metadata": {"name": owner.name(), "uid": owner.uid()},
    }))
}
