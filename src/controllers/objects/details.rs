//! Connection details: values from the target's cluster, published in a Secret on the hub.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::{Value, json};

use crate::api::field_path::FieldPath;
use crate::api::object::{CONNECTION_SECRET_TYPE, ConnectionDetail, Referent};
use crate::api::{Key, builtin};
use crate::fleet::Request;

pub type Details = BTreeMap<String, ByteString>;

pub fn source(detail: &ConnectionDetail) -> Referent {
    let ConnectionDetail { api_version, kind, namespace, name, .. } = detail.clone();
    Referent { api_version, kind, namespace, name }
}

pub fn value(detail: &ConnectionDetail, resource: &Value) -> Result<ByteString, String> {
    let path = &detail.field_path;
    let text = go_format(path.parse::<FieldPath>()?.get(resource).ok_or_else(|| format!("it has no {path}"))?);
    if detail.api_version == "v1" && detail.kind == "Secret" && path.starts_with("data") {
        return BASE64_STANDARD.decode(text).map(ByteString).map_err(|_| format!("{path} is not one base64 value"));
    }
    Ok(ByteString(text.into()))
}

/// As Go prints a value, which is what consumers of provider-kubernetes' Secrets have come to parse.
fn go_format(value: &Value) -> String {
    match value {
        Value::Null => "<nil>".into(),
        Value::String(text) => text.clone(),
        Value::Array(items) => format!("[{}]", items.iter().map(go_format).collect::<Vec<_>>().join(" ")),
        Value::Object(fields) => {
            let pairs: Vec<_> = fields.iter().map(|(key, field)| format!("{key}:{}", go_format(field))).collect();
            format!("map[{}]", pairs.join(" "))
        }
        other => other.to_string(),
    }
}

/// The write that puts `details` in the Secret, if one is needed. Keys are never removed.
pub fn publish(
    key: &Key,
    stored: Option<Secret>,
    owner: OwnerReference,
    details: &Details,
) -> Result<Option<Request>, String> {
    let Some(stored) = stored else {
        let metadata = json!({"name": key.name, "ownerReferences": [owner]});
        let secret = json!({"metadata": metadata, "type": CONNECTION_SECRET_TYPE, "data": details});
        return Ok(Some(Request::create(&builtin::SECRET, &key.namespace, secret.to_string())));
    };
    let mut owners = stored.metadata.owner_references.unwrap_or_default();
    let is_ours = match owners.iter().find(|other| other.controller == Some(true)) {
        Some(other) if other.uid != owner.uid => {
            return Err(format!("it is controlled by another owner, {} {}", other.kind, other.name));
        }
        None if stored.type_.as_deref() != Some(CONNECTION_SECRET_TYPE) => {
            return Err(format!("it exists, and is not of type {CONNECTION_SECRET_TYPE}"));
        }
        controller => controller.is_some(),
    };
    let data = stored.data.unwrap_or_default();
    if is_ours && details.iter().all(|(key, value)| data.get(key) == Some(value)) {
        return Ok(None);
    }
    owners.retain(|other| other.uid != owner.uid);
    owners.push(owner);
    let metadata = json!({"resourceVersion": stored.metadata.resource_version, "ownerReferences": owners});
    Ok(Some(Request::merge(&builtin::SECRET, key, &json!({"metadata": metadata, "data": details}))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_read_as_go_prints_them() {
        let value = json!({"k": ["a", 42, 0.5, true, null], "b": {}});
        assert_eq!(go_format(&value), "map[b:map[] k:[a 42 0.5 true <nil>]]");
    }
}
