//! Comparing a live object with a manifest by the manifest's shape, with no schema.

use serde_json::{Value, json};

/// The part of `live` that `manifest` has a field or a list item for.
pub fn project(live: &Value, manifest: &Value) -> Value {
    match manifest {
        Value::Object(fields) => fields
            .iter()
            .map(|(key, field)| (key, project(&live[key], field)))
            .collect(),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .map(|(index, item)| project(&live[index], item))
            .collect(),
        _ => live.clone(),
    }
}

/// The path of the first field to which `manifest` gives another value than `live` has, such as
/// `.spec.ports[0].port`. `None` if there is none. A null in the manifest matches anything.
pub fn first_difference(live: &Value, manifest: &Value) -> Option<String> {
    let below =
        |step: String, live, manifest| first_difference(live, manifest).map(|path| step + &path);
    match manifest {
        Value::Object(fields) => fields
            .iter()
            .find_map(|(key, field)| below(format!(".{key}"), &live[key], field)),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .find_map(|(at, item)| below(format!("[{at}]"), &live[at], item)),
        Value::Null => None,
        _ if live == manifest => None,
        _ => Some(String::new()),
    }
}

/// Merges maps key by key, at any depth. Any other value of `from` replaces that of `into`.
pub fn merge(into: &mut Value, from: Value) {
    match (into, from) {
        (Value::Object(into), Value::Object(from)) => {
            for (key, field) in from {
                merge(into.entry(key).or_insert(Value::Null), field);
            }
        }
        (into, from) => *into = from,
    }
}

/// Makes the merge patch also remove each field that `last` has and the patch has not.
///
/// A dropped map loses only the keys that it has in `last`, since others may have added their own.
pub fn null_dropped(patch: &mut Value, last: &Value) {
    let (Some(patch), Some(last)) = (patch.as_object_mut(), last.as_object()) else {
        return;
    };
    for (key, old) in last {
        let dropped = if old.is_object() {
            Value::Object(serde_json::Map::new())
        } else {
            Value::Null
        };
        null_dropped(patch.entry(key).or_insert(dropped), old);
    }
}

/// A JSON patch that turns `live` into `wanted`, by replacing each top-level field and each field of
/// the metadata that differs.
pub fn replacing_patch(live: &Value, wanted: &Value) -> Value {
    let mut operations = Vec::new();
    for parent in ["", "/metadata"] {
        let [live, wanted] = [live, wanted].map(|it| it.pointer(parent).and_then(Value::as_object));
        let Some((live, wanted)) = live.zip(wanted) else {
            continue;
        };
        let added = wanted.keys().filter(|name| !live.contains_key(*name));
        for name in live.keys().chain(added).filter(|name| *name != "metadata") {
            let path = format!("{parent}/{}", name.replace('~', "~0").replace('/', "~1"));
            match wanted.get(name) {
                None => operations.push(json!({"op": "remove", "path": path})),
                Some(value) if live.get(name) == Some(value) => {}
                Some(value) => operations.push(json!({"op": "add", "path": path, "value": value})),
            }
        }
    }
    operations.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_manifest_sets_is_compared() {
        let manifest = json!({"spec": {"ports": [{"port": 80}], "empty": null}});
        let live = |port: u16| {
            let ports = json!([{"port": port, "protocol": "TCP"}, {"port": 1}]);
            json!({"status": {}, "spec": {"ports": ports}})
        };
        assert_eq!(project(&live(80), &manifest), manifest);
        assert_eq!(first_difference(&live(80), &manifest), None);
        assert_eq!(
            first_difference(&live(81), &manifest).unwrap(),
            ".spec.ports[0].port"
        );
    }

    #[test]
    fn a_dropped_map_takes_no_key_of_others_along() {
        let mut patch = json!({"data": {"a": "2"}});
        null_dropped(
            &mut patch,
            &json!({"data": {"a": "1", "b": "1"}, "labels": {"c": "1"}, "list": [1]}),
        );
        assert_eq!(
            patch,
            json!({"data": {"a": "2", "b": null}, "labels": {"c": null}, "list": null})
        );
    }
}
