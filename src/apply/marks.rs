//! The labels and annotations by which an object says which AddonSet owns it.
//!
//! They are stored on workload clusters, so their names and values cannot change.

use serde_json::{Value, json};

use crate::api::Key;
use crate::payload::ManifestError;

/// A label with the set's namespace. Watches select by it.
pub const NAMESPACE: &str = "outfitter.dev/namespace";
/// An annotation with the set's `namespace/name`. A UID would not survive a restore.
pub const OWNER: &str = "outfitter.dev/addon-set";
/// An annotation on an object that was there before any set applied it.
pub const ADOPTED: &str = "outfitter.dev/adopted";
/// An annotation with a digest of the manifest that was last written to the object. Format version
/// 1 may lack it on anything but a Job or Pod.
pub const VERSION: &str = "outfitter.dev/version";

/// Marks a manifest as owned by the AddonSet `set`.
pub fn stamp(object: &mut Value, set: &Key) -> Result<(), ManifestError> {
    put(object, "labels", NAMESPACE, &set.namespace)?;
    put(object, "annotations", OWNER, &set.to_string())
}

pub fn stamp_version(object: &mut Value, version: &str) -> Result<(), ManifestError> {
    put(object, "annotations", VERSION, version)
}

/// Adds the [`ADOPTED`] annotation to a manifest that [`stamp`] has marked.
pub(super) fn adopt(object: &mut Value) {
    // This cannot fail, since a marked manifest has a map of annotations.
    put(object, "annotations", ADOPTED, "true").ok();
}

/// The manifest as it was before it got its marks.
pub fn without(mut object: Value) -> Value {
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.retain(|_, part| {
            let Value::Object(map) = part else {
                return true;
            };
            map.retain(|key, _| ![NAMESPACE, OWNER, VERSION].contains(&key.as_str()));
            !map.is_empty()
        });
    }
    object
}

/// A merge patch that sets the marks of this manifest, and nothing else.
pub(super) fn only(object: &Value) -> Value {
    let pick = |part: &str, keys: &[&str]| -> Value {
        keys.iter()
            .filter_map(|key| Some((*key, object["metadata"][part].get(key)?.clone())))
            .collect()
    };
    let labels = pick("labels", &[NAMESPACE]);
    let annotations = pick("annotations", &[OWNER, ADOPTED, VERSION]);
    json!({"metadata": {"labels": labels, "annotations": annotations}})
}

/// Sets a label or an annotation. `part` is the field of the metadata that holds it.
pub fn put(
    object: &mut Value,
    part: &'static str,
    key: &str,
    value: &str,
) -> Result<(), ManifestError> {
    let metadata = object
        .get_mut("metadata")
        .and_then(Value::as_object_mut)
        .ok_or(ManifestError::Missing { field: "metadata" })?;
    match metadata.entry(part).or_insert(Value::Null) {
        map @ (Value::Null | Value::Object(_)) => map[key] = value.into(),
        _ => return Err(ManifestError::NotAMap { field: part }),
    }
    Ok(())
}
