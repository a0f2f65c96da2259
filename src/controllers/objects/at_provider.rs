//! `status.atProvider.manifest`: the live target, without what is secret.

use serde_json::{Value, json};

use crate::api::field_path::FieldPath;
use crate::apply::LAST_APPLIED;

/// Valid as a label's value too, which the server checks even here.
const REDACTED: &str = "REDACTED";
const ROOT: [&str; 3] = ["status", "atProvider", "manifest"];

pub fn digest(manifest: &Value) -> String {
    crate::payload::digest::of::<16>([manifest.to_string()])
}

/// Hides a Secret's data and annotations, and in any target the values that were patched in from a Secret.
pub fn sanitize(target: &mut Value, patched: &[Value]) {
    let is_secret = is_secret(target);
    if is_secret {
        // As provider-kubernetes shows it.
        target["data"] = json!({"redacted": null});
    }
    let annotations = target
        .pointer_mut("/metadata/annotations")
        .and_then(Value::as_object_mut)
        .into_iter()
        .flatten();
    for (_, value) in
        annotations.filter(|(key, _)| is_secret || (*key == LAST_APPLIED && !patched.is_empty()))
    {
        *value = REDACTED.into();
    }
    let mut hidden = Vec::new();
    for value in patched {
        texts(value, &mut hidden);
    }
    for (field, value) in target.as_object_mut().into_iter().flatten() {
        match field.as_str() {
            "apiVersion" | "kind" => {}
            // The rest of the metadata says which object this is.
            "metadata" => ["/labels", "/annotations"].into_iter().for_each(|part| {
                value
                    .pointer_mut(part)
                    .into_iter()
                    .for_each(|part| hide(part, &hidden));
            }),
            _ => hide(value, &hidden),
        }
    }
}

/// Whether `path` leads to something that was hidden in the status of this Object.
pub fn is_redacted(object: &Value, path: &FieldPath) -> bool {
    let target = ROOT.iter().fold(object, |value, key| &value[key]);
    let hides_data = is_secret(target) && target["data"] == json!({"redacted": null});
    let mut found = Vec::new();
    path.get(object)
        .into_iter()
        .for_each(|value| texts(value, &mut found));
    path.overlaps(&ROOT)
        && (found.contains(&REDACTED)
            || (hides_data && path.overlaps(&[&ROOT[..], &["data"]].concat())))
}

pub fn is_secret(object: &Value) -> bool {
    object["apiVersion"] == "v1" && object["kind"] == "Secret"
}

fn texts<'v>(value: &'v Value, found: &mut Vec<&'v str>) {
    match value {
        Value::String(text) if !text.is_empty() => found.push(text),
        Value::Array(items) => items.iter().for_each(|item| texts(item, found)),
        Value::Object(fields) => fields.values().for_each(|field| texts(field, found)),
        _ => {}
    }
}

/// By value and not by path, since a list's items can stand elsewhere in the live object.
fn hide(value: &mut Value, hidden: &[&str]) {
    match value {
        Value::String(text) if hidden.contains(&text.as_str()) => *text = REDACTED.into(),
        Value::Array(items) => items.iter_mut().for_each(|item| hide(item, hidden)),
        Value::Object(fields) => fields.values_mut().for_each(|field| hide(field, hidden)),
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
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"a": "HUSH"}});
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
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"env": ["open", "HUSH"]}});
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
