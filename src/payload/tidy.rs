//! Removes from a manifest what belongs to an API server or to another controller.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value};

/// Tidies `object`, which is of this `group` and `kind`.
pub fn tidy(object: &mut Value, group: &str, kind: &str) {
    if remove(object, "/metadata", "uid").is_some_and(|uid| uid.is_string()) {
        // A UID shows that the manifest was exported from a cluster. Its owners do not exist in the
        // next one, where the garbage collector would therefore delete it.
        remove(object, "/metadata", "ownerReferences");
    }
    for field in [
        "resourceVersion",
        "creationTimestamp",
        "generation",
        "managedFields",
        "selfLink",
    ] {
        remove(object, "/metadata", field);
    }
    remove(
        object,
        "/metadata/annotations",
        "kubectl.kubernetes.io/last-applied-configuration",
    );
    match (group, kind) {
        ("", "Secret") => fold_string_data(object),
        // The aggregation controller writes these rules.
        ("rbac.authorization.k8s.io", "ClusterRole") if object["aggregationRule"].is_object() => {
            remove(object, "", "rules");
        }
        ("apiregistration.k8s.io", "APIService") => drop_blank_ca_bundle(object, "/spec"),
        ("apiextensions.k8s.io", _) => {
            drop_blank_ca_bundle(object, "/spec/conversion/webhook/clientConfig");
        }
        ("admissionregistration.k8s.io", _) => {
            let webhooks = object.get_mut("webhooks").and_then(Value::as_array_mut);
            for webhook in webhooks.into_iter().flatten() {
                drop_blank_ca_bundle(webhook, "/clientConfig");
            }
        }
        _ => {}
    }
}

/// Moves a Secret's `stringData` into its `data`. Server-side apply does not track `stringData`, so
/// a key that was removed from it would stay in the Secret.
fn fold_string_data(secret: &mut Value) {
    // Anything malformed stays as it is, for the API server to refuse.
    let Some(string_data) = secret["stringData"].as_object() else {
        return;
    };
    if !(secret["data"].is_object() || secret["data"].is_null()) {
        return;
    }
    let mut encoded = Map::new();
    for (key, value) in string_data {
        let Some(text) = value.as_str() else {
            return;
        };
        encoded.insert(key.clone(), BASE64_STANDARD.encode(text).into());
    }
    remove(secret, "", "stringData");
    for (key, value) in encoded {
        secret["data"][key] = value;
    }
}

/// A blank `caBundle` is a placeholder for the one that a certificate manager injects. Sending it
/// would overwrite the injected one.
fn drop_blank_ca_bundle(object: &mut Value, parent: &str) {
    let blank = match object.pointer(parent).map(|parent| &parent["caBundle"]) {
        Some(Value::String(encoded)) => BASE64_STANDARD
            .decode(encoded.trim())
            .is_ok_and(|pem| matches!(pem.trim_ascii(), b"" | b"\\n")),
        other => other.is_some_and(Value::is_null),
    };
    if blank {
        remove(object, parent, "caBundle");
    }
}

/// Removes `field` from the map at the JSON pointer `parent`, and returns its value if it had one.
pub fn remove(object: &mut Value, parent: &str, field: &str) -> Option<Value> {
    object.pointer_mut(parent)?.as_object_mut()?.remove(field)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::payload::{Manifest, Sensitivity};

    fn sent(api_version: &str, kind: &str, mut object: Value) -> Value {
        object["apiVersion"] = api_version.into();
        object["kind"] = kind.into();
        object["metadata"]["name"] = "a".into();
        serde_json::from_slice(&Manifest::new(object, Sensitivity::Public).unwrap().body).unwrap()
    }

    #[test]
    fn an_export_loses_what_its_cluster_added() {
        let metadata = json!({
            "uid": "1", "resourceVersion": "7", "generation": 2, "creationTimestamp": null,
            "managedFields": [], "ownerReferences": [{"uid": "2"}], "labels": {"a": "b"},
            "annotations": {"kubectl.kubernetes.io/last-applied-configuration": "{}", "c": "d"},
        });
        assert_eq!(
            sent("v1", "ConfigMap", json!({"metadata": metadata}))["metadata"],
            json!({"name": "a", "labels": {"a": "b"}, "annotations": {"c": "d"}})
        );
    }

    #[test]
    fn only_a_blank_ca_bundle_is_left_out() {
        let webhooks = [
            json!(""),
            json!("Cg=="),
            json!("XG4="),
            json!(null),
            json!("cGVt"),
        ]
        .map(|bundle| json!({"clientConfig": {"caBundle": bundle}}));
        let sent = sent(
            "admissionregistration.k8s.io/v1",
            "MutatingWebhookConfiguration",
            json!({"webhooks": webhooks}),
        );
        let kept: Vec<_> = (0..5)
            .map(|index| sent["webhooks"][index]["clientConfig"].get("caBundle"))
            .collect();
        assert_eq!(kept, [None, None, None, None, Some(&json!("cGVt"))]);
    }

    #[test]
    fn string_data_overrides_data() {
        let secret = sent(
            "v1",
            "Secret",
            json!({"data": {"a": "b2xk", "b": "b2xk"}, "stringData": {"a": "new"}}),
        );
        assert_eq!(
            (&secret["data"], secret.get("stringData")),
            (&json!({"a": "bmV3", "b": "b2xk"}), None)
        );
    }
}
