//! Connection details: values from the target's cluster, to be published in a Secret on the hub.

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::ByteString;
use serde_json::Value;

use super::resource::{self, ResourceError};
use crate::api::field_path::{FieldPath, FieldPathError};
use crate::api::provider_kubernetes::object::{ConnectionDetail, Referent};
use crate::client::Session;

/// Why a connection detail has no value. No variant holds any part of the value.
#[derive(Debug, thiserror::Error)]
pub enum DetailError {
    #[error(transparent)]
    Unreadable(#[from] ResourceError),
    #[error("it does not exist")]
    MissingResource,
    #[error(transparent)]
    InvalidPath(#[from] FieldPathError),
    #[error("it has no {path}")]
    MissingField { path: String },
    #[error("{path} is not one base64 value")]
    NotBase64 { path: String },
}

/// The resource that the detail is read from.
pub fn source(detail: &ConnectionDetail) -> Referent {
    Referent {
        api_version: detail.api_version.clone(),
        kind: detail.kind.clone(),
        namespace: detail.namespace.clone(),
        name: detail.name.clone(),
    }
}

/// Reads the detail from the cluster. A value from a Secret's data is decoded.
pub async fn read(session: &Session, detail: &ConnectionDetail) -> Result<ByteString, DetailError> {
    let address = resource::locate(session, &source(detail)).await?;
    let resource = resource::read(session, &address)
        .await
        .map_err(ResourceError::Request)?
        .ok_or(DetailError::MissingResource)?;

    let path = &detail.field_path;
    let Some(field) = path.parse::<FieldPath>()?.get(&resource) else {
        return Err(DetailError::MissingField { path: path.clone() });
    };
    let text = go_format(field);
    if detail.api_version == "v1" && detail.kind == "Secret" && path.starts_with("data") {
        return BASE64_STANDARD
            .decode(text)
            .map(ByteString)
            .map_err(|_| DetailError::NotBase64 { path: path.clone() });
    }
    Ok(ByteString(text.into()))
}

/// Prints a value as Go does, since consumers of provider-kubernetes' Secrets parse that form.
fn go_format(value: &Value) -> String {
    match value {
        Value::Null => "<nil>".into(),
        Value::String(text) => text.clone(),
        Value::Array(items) => {
            let items: Vec<_> = items.iter().map(go_format).collect();
            format!("[{}]", items.join(" "))
        }
        Value::Object(fields) => {
            let pairs: Vec<_> = fields
                .iter()
                .map(|(key, field)| format!("{key}:{}", go_format(field)))
                .collect();
            format!("map[{}]", pairs.join(" "))
        }
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_read_as_go_prints_them() {
        let value = json!({"k": ["a", 42, 0.5, true, null], "b": {}});
        assert_eq!(go_format(&value), "map[b:map[] k:[a 42 0.5 true <nil>]]");
    }
}
