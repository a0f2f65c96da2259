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

    let stored_data = stored.data.unwrap_or_default();
    let is_up_to_date = match others {
        Others::Stay => details
            .iter()
            .all(|(name, value)| stored_data.get(name) == Some(value)),
        Others::Go => stored_data == *details,
    };
    if is_ours && is_up_to_date {
        return Ok(None);
    }

    let mut data = Map::new();
    for (name, value) in details {
        data.insert(name.clone(), json!(value));
    }
    if others == Others::Go {
        for name in stored_data.into_keys() {
            data.entry(name).or_insert(Value::Null);
        }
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
