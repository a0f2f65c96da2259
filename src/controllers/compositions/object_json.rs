//! Reading objects that are held as JSON. Users define the kinds of claims, composites and composed
//! resources, so those have no Rust type.

use serde_json::{Value, json};

use crate::api::{Key, Kind};

/// Empty if the value is not a string.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

pub fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// The elements of a list. Empty if the value is not a list.
pub fn elements(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The namespace and name in a reference, or in an object's `metadata`.
pub fn key_in(reference: &Value) -> Key {
    Key::new(text(&reference["namespace"]), text(&reference["name"]))
}

/// The owner reference that makes `owner` an object's controller.
pub fn controller_reference(owner: &Value) -> Value {
    json!({
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": owner["metadata"]["name"],
        "uid": uid(owner),
        "controller": true,
        "blockOwnerDeletion": true,
    })
}

/// The owner reference of the object's controller, if it has one.
pub fn controller_of(object: &Value) -> Option<&Value> {
    elements(&object["metadata"]["ownerReferences"])
        .iter()
        .find(|owner| owner["controller"] == true)
}

/// Whether two objects or references have the same group and kind, in whatever version.
pub fn is_same_kind(one: &Value, other: &Value) -> bool {
    one["kind"] == other["kind"]
        && Kind::group_of(text(&one["apiVersion"])) == Kind::group_of(text(&other["apiVersion"]))
}

/// Removes a field, if the value is a map that has it.
pub fn remove_field(map: &mut Value, field: &str) {
    if let Some(fields) = map.as_object_mut() {
        fields.remove(field);
    }
}
