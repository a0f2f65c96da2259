//! Adding and removing a finalizer without touching those of others.

use kube::core::ObjectMeta;
use serde_json::{Value, json};

/// The guarded merge patch that makes the finalizer `wanted` or not; `None` if there is nothing to do.
pub fn patch(metadata: &ObjectMeta, name: &str, wanted: bool) -> Option<Value> {
    let mut finalizers = metadata.finalizers.clone().unwrap_or_default();
    match (finalizers.iter().any(|present| present == name), wanted) {
        // The server takes no new finalizer once a deletion has begun.
        (false, true) if metadata.deletion_timestamp.is_none() => finalizers.push(name.into()),
        (true, false) => finalizers.retain(|present| present != name),
        _ => return None,
    }
    Some(
        json!({"metadata": {"resourceVersion": metadata.resource_version, "finalizers": finalizers}}),
    )
}
