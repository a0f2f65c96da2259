//! Publishing connection details in a Secret on the hub, for Objects, composites and claims alike.

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::{Value, json};

use crate::api::provider_kubernetes::object::CONNECTION_SECRET_TYPE;
use crate::api::{Key, builtin};
use crate::client::Request;
pub use crate::functions::Details;

/// What becomes of the Secret's other keys.
#[derive(Clone, Copy, PartialEq)]
pub enum Others {
    Stay,
    Go,
}

/// The write that puts `details` in the Secret, if one is needed.
pub fn publish(
    key: &Key,
    stored: Option<Secret>,
    owner: OwnerReference,
    details: &Details,
    others: Others,
) -> Result<Option<Request>, String> {
    let Some(stored) = stored else {
        let metadata = json!({"name": key.name, "ownerReferences": [owner]});
        let secret = json!({"metadata": metadata, "type": CONNECTION_SECRET_TYPE, "data": details});
        return Ok(Some(Request::create(
            &builtin::SECRET,
            &key.namespace,
            secret.to_string(),
        )));
    };
    let mut owners = stored.metadata.owner_references.unwrap_or_default();
    let is_ours = match owners.iter().find(|other| other.controller == Some(true)) {
        Some(other) if other.uid != owner.uid => {
            return Err(format!(
                "it is controlled by another owner, {} {}",
                other.kind, other.name
            ));
        }
        None if stored.type_.as_deref() != Some(CONNECTION_SECRET_TYPE) => {
            return Err(format!(
                "it exists, and is not of type {CONNECTION_SECRET_TYPE}"
            ));
        }
        controller => controller.is_some(),
    };
    let data = stored.data.unwrap_or_default();
    let dropped: Vec<_> = data
        .keys()
        .filter(|key| others == Others::Go && !details.contains_key(*key))
        .collect();
    if is_ours
        && dropped.is_empty()
        && details
            .iter()
            .all(|(key, value)| data.get(key) == Some(value))
    {
        return Ok(None);
    }
    owners.retain(|other| other.uid != owner.uid);
    owners.push(owner);
    let metadata =
        json!({"resourceVersion": stored.metadata.resource_version, "ownerReferences": owners});
    let data: Value = details
        .iter()
        .map(|(key, value)| (key, json!(value)))
        .chain(dropped.into_iter().map(|key| (key, Value::Null)))
        .collect();
    Ok(Some(Request::merge(
        &builtin::SECRET,
        key,
        &json!({"metadata": metadata, "data": data}),
    )))
}
