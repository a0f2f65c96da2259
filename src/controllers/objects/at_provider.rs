//! `status.atProvider.manifest`: a copy of the live target, with its Secret values redacted.

use serde_json::{Value, json};

use crate::api::field_path::FieldPath;
use crate::apply::LAST_APPLIED;

/// This must be a valid label value, since the API server validates the copy's labels too.
const REDACTED: &str = "REDACTED";
/// The only key of a redacted Secret's data.
const REDACTED_KEY: &str = "redacted";
const ROOT: [&str; 3] = ["status", "atProvider", "manifest"];

pub fn digest(manifest: &Value) -> String {
    crate::payload::digest::of::<16>([manifest.to_string()])
}

/// Redacts a Secret's data and annotations. In a target of any kind, also redacts the values that
/// were `patched` in from a Secret.
pub fn sanitize(target: &mut Value, patched: &[Value]) {
    let is_secret = is_secret(target);
    if is_secret {
        target["data"] = redacted_data();
    }
    if let Some(Value::Object(annotations)) = target.pointer_mut("/metadata/annotations") {
        for (key, value) in annotations {
            if is_secret || (key == LAST_APPLIED && !patched.is_empty()) {
                *value = REDACTED.into();
            }
        }
    }

    let mut secrets = Vec::new();
    for value in patched {
        collect_strings(value, &mut secrets);
    }
    let Some(fields) = target.as_object_mut() else {
        return;
    };
    for (field, value) in fields {
        match field.as_str() {
            "apiVersion" | "kind" => {}
            // The rest of the metadata stays, because it says which resource this is.
            "metadata" => {
                for pointer in ["/labels", "/annotations"] {
                    if let Some(part) = value.pointer_mut(pointer) {
                        redact(part, &secrets);
                    }
                }
            }
            _ => redact(value, &secrets),
        }
    }
}

/// Whether `path` leads to something that was redacted in the status of this Object.
pub fn is_redacted(object: &Value, path: &FieldPath) -> bool {
    if !path.overlaps(&ROOT) {
        return false;
    }
    let target = ROOT.iter().fold(object, |value, key| &value[key]);
    let has_redacted_data = is_secret(target) && target["data"] == redacted_data();
    if has_redacted_data && path.overlaps(&[&ROOT[..], &["data"]].concat()) {
        return true;
    }
    let mut strings = Vec::new();
    if let Some(value) = path.get(object) {
        collect_strings(value, &mut strings);
    }
    strings.contains(&REDACTED)
}

pub fn is_secret(object: &Value) -> bool {
    object["apiVersion"] == "v1" && object["kind"] == "Secret"
}

/// What provider-kubernetes shows in place of a Secret's data.
fn redacted_data() -> Value {
    json!({REDACTED_KEY: null})
}

/// Whether there is a Secret, at any depth, whose data was copied from a redacted one.
pub fn has_redacted_secret(value: &Value) -> bool {
    // A program that decodes or converts each value may turn the null into empty text.
    let is_placeholder = |data: &Value| {
        data.get(REDACTED_KEY)
            .is_some_and(|value| value.is_null() || value == "")
    };
    match value {
        Value::Object(_) if is_secret(value) => {
            is_placeholder(&value["data"]) || is_placeholder(&value["stringData"])
        }
        Value::Object(fields) => fields.values().any(has_redacted_secret),
        Value::Array(items) => items.iter().any(has_redacted_secret),
        _ => false,
    }
}

/// Collects the strings that are not empty, at any depth.
fn collect_strings<'v>(value: &'v Value, found: &mut Vec<&'v str>) {
    match value {
        Value::String(text) if !text.is_empty() => found.push(text),
        Value::Array(items) => items.iter().for_each(|item| collect_strings(item, found)),
        Value::Object(fields) => fields
            .values()
            .for_each(|field| collect_strings(field, found)),
        _ => {}
    }
}

/// Redacts by value and not by path, since a list item can have another index in the live target.
fn redact(value: &mut Value, secrets: &[&str]) {
    match value {
        Value::String(text) if secrets.contains(&text.as_str()) => *text = REDACTED.into(),
        Value::Array(items) => items.iter_mut().for_each(|item| redact(item, secrets)),
        Value::Object(fields) => fields.values_mut().for_each(|field| redact(field, secrets)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redacted_paths(mut target: Value, patched: &[Value], paths: [&str; 4]) -> [bool; 4] {
        sanitize(&mut target, patched);
        assert!(!target.to_string().contains("HUSH"), "{target}");
        let object = json!({"status": {"atProvider": {"manifest": target}}});
        paths.map(|path| {
            is_redacted(
                &object,
                &format!("status.atProvider.{path}").parse().unwrap(),
            )
        })
    }

    #[test]
    fn a_secret_shows_neither_data_nor_annotations() {
        let metadata = json!({"name": "a", "annotations": {"copy": "HUSH"}});
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": metadata,
            "data": {"a": "HUSH"},
        });
        let paths = [
            "manifest.data.a",
            "manifest.metadata.annotations.copy",
            "manifest",
            "manifest.metadata.name",
        ];
        assert_eq!(
            redacted_paths(secret, &[], paths),
            [true, true, true, false]
        );
    }

    #[test]
    fn a_value_from_a_secret_is_hidden_wherever_it_lands() {
        let metadata = json!({"annotations": {LAST_APPLIED: "{HUSH}"}, "labels": {"a": "HUSH"}});
        let pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": metadata,
            "spec": {"env": ["open", "HUSH"]},
        });
        let paths = [
            "manifest.spec.env[1]",
            "manifest.metadata.labels",
            "manifest.spec.env[0]",
            "manifest.data.a",
        ];
        assert_eq!(
            redacted_paths(pod, &[json!({"key": "HUSH"})], paths),
            [true, true, false, false]
        );
    }
}
