//! Fields that are set once and then left to others.
//!
//! A server-side apply removes a field that it leaves out, unless another field manager owns it. So
//! an ignored field is first handed to a second manager, the *holder*, which never writes.
//!
//! Fields are named by JSON pointers into the manifest. A *token* is one part of a pointer, and a
//! *step* is one key of a field set, such as `f:spec` or `k:{"name":"a"}`.

use std::cmp::Reverse;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::core::ObjectMeta;
use serde_json::Value;

use super::field_set::{self, Fields};
use crate::apply::managed_fields::{self as managed, APPLY};

const HOLDER: &str = "outfitter/ignored";

/// The object's `managedFields`, with the ignored fields moved from `manager` to the holder. `None`
/// if `manager` owns none of them.
pub(super) fn hand_over(
    live: &ObjectMeta,
    manifest: &Value,
    pointers: &[String],
    manager: &str,
) -> Option<Vec<ManagedFieldsEntry>> {
    let mut entries = live.managed_fields.clone()?;
    let ours = entries
        .iter()
        .position(|entry| managed::is(entry, manager, APPLY))?;
    let mut kept = managed::fields(&entries[ours]);
    let mut given = Fields::new();
    for pointer in pointers {
        let path = find_steps(&kept, manifest, &tokens(pointer));
        if let Some(ignored) = path.and_then(|path| field_set::take_out(&mut kept, &path)) {
            field_set::union(&mut given, ignored);
        }
    }
    if given.is_empty() {
        return None;
    }
    entries[ours] = managed::with_fields(entries[ours].clone(), kept);
    let holder = ManagedFieldsEntry {
        manager: Some(HOLDER.into()),
        ..entries[ours].clone()
    };
    for earlier in entries.extract_if(.., |entry| managed::is(entry, HOLDER, APPLY)) {
        field_set::union(&mut given, managed::fields(&earlier));
    }
    entries.push(managed::with_fields(holder, given));
    Some(entries)
}

/// Edits `manifest` so that applying it leaves the ignored fields as `live` has them.
///
/// Most fields are removed from the manifest. An atomic list or map is replaced as a whole, so a
/// field inside one takes its live value instead.
pub fn leave_out(manifest: &mut Value, live: &Value, pointers: &[String]) {
    let owned = managed::everyones(&managed::metadata(live));
    let mut paths: Vec<_> = pointers.iter().map(|pointer| tokens(pointer)).collect();
    // Work from the end of each list, so that removing an item moves none that is still to be
    // edited. Comparing lengths first puts indexes in numeric order.
    paths.sort_by_cached_key(|path| {
        let key: Vec<_> = path
            .iter()
            .map(|token| (token.len(), token.clone()))
            .collect();
        Reverse(key)
    });
    paths.dedup();
    // Find every live value before the first edit, while the paths still fit the manifest.
    let live_values: Vec<_> = paths
        .iter()
        .map(|path| atomic_value(&owned, manifest, live, path))
        .collect();
    for (path, live_value) in paths.iter().zip(live_values) {
        replace(manifest, path, live_value);
    }
}

/// Puts `new` at `path`, or removes what is there if `new` is `None`. Does nothing if the manifest
/// has no such place.
fn replace(manifest: &mut Value, path: &[String], new: Option<Value>) {
    let Some((last, parents)) = path.split_last() else {
        return;
    };
    let parent = parents
        .iter()
        .try_fold(manifest, |value, token| below_mut(value, token));
    match parent {
        Some(Value::Object(fields)) => {
            match new {
                Some(value) => fields.insert(last.clone(), value),
                None => fields.remove(last),
            };
        }
        Some(Value::Array(items)) => {
            if let Ok(index) = last.parse::<usize>()
                && index < items.len()
            {
                items.splice(index..=index, new);
            }
        }
        _ => {}
    }
}

/// The live value at `path`, if that is inside an atomic list or map.
fn atomic_value(fields: &Fields, manifest: &Value, live: &Value, path: &[String]) -> Option<Value> {
    let (token, rest) = path.split_first()?;
    let step = find_step(fields, manifest, token)?;
    let live = field_set::child(live, &step)?;
    if let Some(inside) = field_set::children(&fields[&step]) {
        return atomic_value(inside, below(manifest, token)?, live, rest);
    }
    // The field set ends here. If the path does too, the field has an owner of its own.
    if rest.is_empty() {
        return None;
    }
    rest.iter()
        .try_fold(live, |value, token| below(value, token))
        .cloned()
}

/// The steps of the field set that stand for a path into the manifest, if it has them all.
fn find_steps(fields: &Fields, manifest: &Value, path: &[String]) -> Option<Vec<String>> {
    let (token, rest) = path.split_first()?;
    let mut steps = vec![find_step(fields, manifest, token)?];
    if !rest.is_empty() {
        let inside = fields[&steps[0]].as_object()?;
        // Under `takeOver`, the set may own an ignored field that is not in the manifest.
        let manifest = below(manifest, token).unwrap_or(&Value::Null);
        steps.extend(find_steps(inside, manifest, rest)?);
    }
    Some(steps)
}

/// The step of the field set that stands for this key or index of the manifest, if it has one.
fn find_step(fields: &Fields, manifest: &Value, token: &str) -> Option<String> {
    if !manifest.is_array() {
        let step = field_set::field_step(token);
        return fields.contains_key(&step).then_some(step);
    }
    let steps = field_set::item_steps(manifest, fields);
    steps.get(token.parse::<usize>().ok()?)?.cloned()
}

/// Splits a JSON pointer, and undoes its escapes.
fn tokens(pointer: &str) -> Vec<String> {
    pointer
        .split('/')
        .skip(1)
        .map(|token| token.replace("~1", "/").replace("~0", "~"))
        .collect()
}

fn below<'v>(value: &'v Value, token: &str) -> Option<&'v Value> {
    if value.is_array() {
        value.get(token.parse::<usize>().ok()?)
    } else {
        value.get(token)
    }
}

fn below_mut<'v>(value: &'v mut Value, token: &str) -> Option<&'v mut Value> {
    if value.is_array() {
        value.get_mut(token.parse::<usize>().ok()?)
    } else {
        value.get_mut(token)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn spec(replicas: u8, image: &str, argument: &str) -> Value {
        let pod = json!({"name": "a", "image": image, "args": ["run", argument]});
        json!({"spec": {"replicas": replicas, "pods": [pod]}})
    }

    fn live() -> Value {
        let pod = json!({".": {}, "f:name": {}, "f:image": {}, "f:args": {}});
        let fields = json!({"f:spec": {"f:replicas": {}, "f:pods": {r#"k:{"name":"a"}"#: pod}}});
        let mut live = spec(5, "theirs", "--theirs");
        live["spec"]["pods"]
            .as_array_mut()
            .unwrap()
            .insert(0, json!({"name": "injected", "args": ["x", "y"]}));
        live["metadata"] =
            json!({"managedFields": [{"manager": "us", "operation": "Apply", "fieldsV1": fields}]});
        live
    }

    fn pointers() -> [String; 4] {
        [
            "/spec/replicas",
            "/spec/pods/0/image",
            "/spec/pods/0/args/1",
            "/spec/absent/9",
        ]
        .map(String::from)
    }

    #[test]
    fn what_can_have_an_owner_of_its_own_goes_to_the_holder_once() {
        let mut live = managed::metadata(&live());
        let manifest = spec(1, "ours", "--ours");
        live.managed_fields = hand_over(&live, &manifest, &pointers(), "us");
        let owned: Vec<Value> = managed::entries(&live)
            .map(|entry| managed::fields(entry).into())
            .collect();
        let pods = |pod: Value| json!({r#"k:{"name":"a"}"#: pod});
        let kept =
            json!({"f:spec": {"f:pods": pods(json!({".": {}, "f:name": {}, "f:args": {}}))}});
        assert_eq!(
            owned,
            [
                kept,
                json!({"f:spec": {"f:replicas": {}, "f:pods": pods(json!({"f:image": {}}))}})
            ]
        );
        assert_eq!(hand_over(&live, &manifest, &pointers(), "us"), None);
    }

    #[test]
    fn an_ignored_field_is_left_out_or_inside_an_atomic_list_takes_its_live_value() {
        let mut manifest = spec(1, "ours", "--ours");
        leave_out(&mut manifest, &live(), &pointers());
        assert_eq!(
            manifest,
            json!({"spec": {"pods": [{"name": "a", "args": ["run", "--theirs"]}]}})
        );
    }
}
