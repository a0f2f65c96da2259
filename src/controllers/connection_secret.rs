//! Publishing connection details in a Secret on the hub, for Objects, composites and claims alike.

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::{Map, Value, json};

use crate::api::provider_kubernetes::object::CONNECTION_SECRET_TYPE;
use crate::api::{Key, builtin};
use crate::client::Request;
pub use crate::functions::Details;

/// What becomes of the Secret's keys that are not among the connection details.
#[derive(Clone, Copy, PartialEq)]
pub enum Others {
    Stay,
    Go,
}

/// Why an existing Secret may not be used as a connection Secret.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ForeignSecret {
    #[error("it is controlled by another owner, {kind} {name}")]
    OtherController { kind: String, name: String },
    #[error("it exists, and is not of type {CONNECTION_SECRET_TYPE}")]
    OtherType,
}

/// The write that puts `details` in the Secret. `None` if the stored Secret is up to date.
///
/// A Secret with no controller is adopted, but only if it has the type of a connection Secret.
pub fn publish(
    key: &Key,
    stored: Option<Secret>,
    owner: OwnerReference,
    details: &Details,
    others: Others,
) -> Result<Option<Request>, ForeignSecret> {
    let Some(stored) = stored else {
        let secret = json!({
            "metadata": {"name": key.name, "ownerReferences": [owner]},
            "type": CONNECTION_SECRET_TYPE,
            "data": details,
        });
        let create = Request::create(&builtin::SECRET, &key.namespace, secret.to_string());
        return Ok(Some(create));
    };

    let mut owners = stored.metadata.owner_references.unwrap_or_default();
    let is_ours = match owners.iter().find(|other| other.controller == Some(true)) {
        Some(controller) if controller.uid == owner.uid => true,
        Some(controller) => {
            return Err(ForeignSecret::OtherController {
                kind: controller.kind.clone(),
                name: controller.name.clone(),
            });
        }
        None if stored.type_.as_deref() == Some(CONNECTION_SECRET_TYPE) => false,
        None => return Err(ForeignSecret::OtherType),
    };

    let data = data_patch(&stored.data.unwrap_or_default(), details, others);
    if is_ours && data.is_empty() {
        return Ok(None);
    }
    owners.retain(|other| other.uid != owner.uid);
    owners.push(owner);
    let patch = json!({
        "metadata": {
            "resourceVersion": stored.metadata.resource_version,
            "ownerReferences": owners,
        },
        "data": data,
    });
    Ok(Some(Request::merge(&builtin::SECRET, key, &patch)))
}

/// The merge patch of a Secret's data. It is empty if that is up to date.
pub fn data_patch(stored: &Details, details: &Details, others: Others) -> Map<String, Value> {
    let changed = (details.iter()).filter(|(name, value)| stored.get(*name) != Some(value));
    let gone = (stored.keys()).filter(|name| others == Others::Go && !details.contains_key(*name));
    let changed = changed.map(|(name, value)| (name.clone(), json!(value)));
    changed
        .chain(gone.map(|name| (name.clone(), Value::Null)))
        .collect()
}

pub fn is_controlled_by(secret: &Secret, object: &Value) -> bool {
    let mut owners = secret.metadata.owner_references.iter().flatten();
    owners.any(|owner| owner.controller == Some(true) && owner.uid == object["metadata"]["uid"])
}
