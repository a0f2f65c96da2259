//! Connection details: values from the target's cluster, published in a Secret on the hub.

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::ByteString;
use serde_json::Value;

use crate::api::field_path::FieldPath;
use crate::api::provider_kubernetes::object::{ConnectionDetail, Referent};

pub fn source(detail: &ConnectionDetail) -> Referent {
    let ConnectionDetail {
        api_version,
        kind,
        namespace,
        name,
        ..
    } = detail.clone();
    Referent {
        api_version,
        kind,
        namespace,
        name,
    }
}

pub fn value(detail: &ConnectionDetail, resource: &Value) -> Result<ByteString, String> {
    let path = &detail.field_path;
    let text = go_format(
        path.parse::<FieldPath>()
            .map_err(|error| error.to_string())?
            .get(resource)
            .ok_or_else(|| format!("it has no {path}"))?,
    );
    if detail.api_version == "v1" && detail.kind == "Secret" && path.starts_with("data") {
        return BASE64_STANDARD
            .decode(text)
            .map(ByteString)
            .map_err(|_| format!("{path} is not one base64 value"));
    }
    Ok(ByteString(text.into()))
}

/// As Go prints a value, which is what consumers of provider-kubernetes' Secrets have come to parse.
fn go_format(value: &Value) -> String {
    match value {
        Value::Null => "<nil>".into(),
        Value::String(text) => text.clone(),
        Value::Array(items) => format!(
            "[{}]",
            items.iter().map(go_format).collect::<Vec<_>>().join(" ")
        ),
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
