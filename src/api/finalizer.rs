//! Adding and removing a finalizer without touching those of others.

use kube::core::ObjectMeta;
use serde_json::{Value, json};

/// The merge patch that adds the finalizer. `None` if the object has it already, or is being
/// deleted: the API server takes no new finalizer then.
pub fn add(metadata: &ObjectMeta, name: &str) -> Option<Value> {
    if has(metadata, name) || metadata.deletion_timestamp.is_some() {
        return None;
    }
    let mut finalizers = metadata.finalizers.clone().unwrap_or_default();
    finalizers.push(name.into());
    Some(patch(metadata, &finalizers))
}

/// The merge patch that removes the finalizer. `None` if the object does not have it.
pub fn remove(metadata: &ObjectMeta, name: &str) -> Option<Value> {
    if !has(metadata, name) {
        return None;
    }
    let mut finalizers = metadata.finalizers.clone().unwrap_or_default();
    finalizers.retain(|present| present != name);
    Some(patch(metadata, &finalizers))
}

pub fn has(metadata: &ObjectMeta, name: &str) -> bool {
    metadata
        .finalizers
        .iter()
        .flatten()
        .any(|present| present == name)
}

/// A merge patch replaces the whole list. The resourceVersion makes it fail if another controller
/// has changed the object meanwhile.
fn patch(metadata: &ObjectMeta, finalizers: &[String]) -> Value {
    json!({"metadata": {"resourceVersion": metadata.resource_version, "finalizers": finalizers}})
}
