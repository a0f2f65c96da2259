//! Fields that are set once and then left to others.
//!
//! An apply removes a field that it leaves out if nobody else owns it. So such a field first goes to a second
//! manager, which never writes.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::core::ObjectMeta;
use serde_json::Value;

use super::managed_fields::{self as managed, APPLY, Fields};

const HOLDER: &str = "outfitter/ignored";

/// The object's entries with the ignored fields moved from `manager` to the holder; `None` if nothing moves.
pub fn hand_over(
    live: &ObjectMeta,
    manifest: &Value,
    pointers: &[String],
    manager: &str,
) -> Option<Vec<ManagedFieldsEntry>> {
    let mut entries = live.managed_fields.clone()?;
    let ours = entries
        .iter()
        .position(|entry| managed::is(entry, manager, APPLY))?;
    let (mut kept, mut given) = (managed::fields(&entries[ours]), Fields::new());
    for pointer in pointers {
        managed::union(
            &mut given,
            cut(&mut kept, manifest, &tokens(pointer)).unwrap_or_default(),
        );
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
        managed::union(&mut given, managed::fields(&earlier));
    }
    entries.push(managed::with_fields(holder, given));
    Some(entries)
}

/// Makes `manifest` leave the ignored fields as `live` has them. Inside a list or map that has one owner as a
/// whole, a field cannot be left out, so it takes its live value.
pub fn leave_out(manifest: &mut Value, live: &Value, pointers: &[String]) {
    let everyones = managed::everyones(&managed::metadata(live));
    let places = pointers.iter().map(|pointer| tokens(pointer));
    let mut edits: Vec<_> = places
        .map(|path| (atomic_value(&everyones, manifest, live, &path), path))
        .collect();
    // From the end of each list, so that taking an item out moves none that is still to be found.
    edits.sort_by_key(|(_, path)| {
        std::cmp::Reverse(
            path.iter()
                .map(|it| (it.len(), it.clone()))
                .collect::<Vec<_>>(),
        )
    });
    edits.dedup_by(|one, other| one.1 == other.1);
    for (kept, path) in edits {
        let Some((last, parents)) = path.split_last() else {
            continue;
        };
        match (
            parents
                .iter()
                .try_fold(&mut *manifest, |value, token| below_mut(value, token)),
            kept,
        ) {
            (Some(Value::Object(fields)), Some(kept)) => _ = fields.insert(last.clone(), kept),
            (Some(Value::Object(fields)), None) => _ = fields.remove(last),
            (Some(Value::Array(items)), kept) => {
                if let Some(index) = last
                    .parse::<usize>()
                    .ok()
                    .filter(|index| *index < items.len())
                {
                    items.splice(index..=index, kept);
                }
            }
            _ => {}
        }
    }
}

/// The live value at `path`, if that is inside something atomic.
fn atomic_value(fields: &Fields, manifest: &Value, live: &Value, path: &[String]) -> Option<Value> {
    let (token, rest) = path.split_first()?;
    let step = step(fields, manifest, token)?;
    let live = managed::child(live, &step)?;
    match fields[&step]
        .as_object()
        .filter(|inside| !inside.is_empty())
    {
        Some(inside) => atomic_value(inside, below(manifest, token)?, live, rest),
        None if rest.is_empty() => None,
        None => rest
            .iter()
            .try_fold(live, |value, token| below(value, token))
            .cloned(),
    }
}

/// Takes what is at `path` out of a field set, and returns it as a field set.
fn cut(fields: &mut Fields, manifest: &Value, path: &[String]) -> Option<Fields> {
    let (token, rest) = path.split_first()?;
    let step = step(fields, manifest, token)?;
    if rest.is_empty() {
        return fields
            .remove(&step)
            .map(|found| Fields::from_iter([(step, found)]));
    }
    let inside = fields.get_mut(&step)?.as_object_mut()?;
    let found = cut(inside, below(manifest, token)?, rest)?;
    // An empty set would claim the parent itself.
    if inside.is_empty() {
        fields.remove(&step);
    }
    Some(Fields::from_iter([(step, found.into())]))
}

/// The field set's name for a key or an index of the manifest. A list item goes by its keys or its value.
fn step(fields: &Fields, manifest: &Value, token: &str) -> Option<String> {
    if !manifest.is_array() {
        return Some(format!("f:{token}")).filter(|step| fields.contains_key(step));
    }
    let item = below(manifest, token)?;
    let names_item = |step: &&String| match step
        .split_once(':')
        .map(|(how, what)| (how, what.parse::<Value>()))
    {
        // A key that the manifest leaves out has its default.
        Some(("k", Ok(Value::Object(keys)))) => keys
            .iter()
            .all(|(key, it)| item[key].is_null() || item[key] == *it),
        Some(("v", Ok(value))) => value == *item,
        _ => false,
    };
    fields.keys().find(names_item).cloned()
}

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
        json!({"spec": {"replicas": replicas, "pods": [{"name": "a", "image": image, "args": ["run", argument]}]}})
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
        let (mut live, manifest) = (managed::metadata(&live()), spec(1, "ours", "--ours"));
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
