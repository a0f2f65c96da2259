//! Reading and rewriting `metadata.managedFields`, which says who owns each field of an object.
//!
//! Each entry has a field manager, an operation and a *field set*. That is a tree whose keys, or
//! *steps*, name a field (`f:spec`) or a list item, by its keys (`k:{"port":80}`), its value
//! (`v:"a"`) or its index (`i:0`).

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry};
use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::payload::digest;

/// A field set.
pub(super) type Fields = Map<String, Value>;

pub(super) const APPLY: &str = "Apply";
const UPDATE: &str = "Update";

/// The field manager of Cluster API's own controller.
pub const CLUSTER_API_MANAGER: &str = "manager";

/// Whether this is the field manager of an AddonSet or of a ClusterResourceSet.
pub fn is_manager_of_a_set(manager: &str) -> bool {
    ["outfitter/AddonSet/", "outfitter/ClusterResourceSet/"]
        .iter()
        .any(|prefix| manager.starts_with(prefix))
}

/// The field manager `prefix/name`, shortened with a hash if it is past the API server's limit.
pub fn manager(prefix: &str, name: &str) -> String {
    const MAX_BYTES: usize = 128;
    let full = format!("{prefix}/{name}");
    if full.len() <= MAX_BYTES {
        return full;
    }
    let hash = digest::of::<16>([name]);
    format!(
        "{}-{hash}",
        &full[..full.floor_char_boundary(MAX_BYTES - hash.len() - 1)]
    )
}

/// The object's metadata. Empty if it does not decode.
pub fn metadata(object: &Value) -> ObjectMeta {
    ObjectMeta::deserialize(&object["metadata"]).unwrap_or_default()
}

/// The values of the fields that `manager` has applied, in the shape of its field set.
pub fn extract(object: &Value, metadata: &ObjectMeta, manager: &str) -> Value {
    let ours = entries(metadata)
        .find(|entry| is(entry, manager, APPLY))
        .map(fields)
        .unwrap_or_default();
    owned_values(object, &ours, &everyones(metadata).into()).into()
}

/// Whether applying `body` again would change nothing.
///
/// This makes no dry run, so it is right only for kinds whose values the server stores as given.
pub fn is_as_applied(live: &Value, body: &Value, manager: &str, subresource: Option<&str>) -> bool {
    let metadata = metadata(live);
    let is_ours = |entry: &&ManagedFieldsEntry| {
        entry.manager.as_deref() == Some(manager)
            && entry.operation.as_deref() == Some(APPLY)
            && entry.subresource.as_deref() == subresource
    };
    let Some(ours) = entries(&metadata).find(is_ours).map(fields) else {
        return false;
    };
    let everyones = everyones(&metadata).into();
    owned_values(live, &ours, &everyones) == owned_values(body, &ours, &everyones)
        && super::shape::first_difference(live, body).is_none()
}

/// The union of the field sets of all managers.
pub(super) fn everyones(live: &ObjectMeta) -> Fields {
    let mut everyones = Fields::new();
    for entry in entries(live) {
        union(&mut everyones, fields(entry));
    }
    everyones
}

/// The field set below a step. `None` if the set ends there.
pub(super) fn children(below: &Value) -> Option<&Fields> {
    below.as_object().filter(|fields| !fields.is_empty())
}

/// The field set `ours`, with the value of each field as its leaf. Empty maps are left out.
fn owned_values(value: &Value, ours: &Fields, everyones: &Value) -> Fields {
    let mut values = Fields::new();
    for (step, below) in ours {
        let Some(child) = child(value, step) else {
            continue;
        };
        let found: Value = match children(below) {
            Some(below) => owned_values(child, below, &everyones[step]).into(),
            // We applied an empty map or list, and other managers own what is in it now.
            None if children(&everyones[step]).is_some() => continue,
            None => child.clone(),
        };
        if !found.as_object().is_some_and(Fields::is_empty) {
            values.insert(step.clone(), found);
        }
    }
    values
}

/// The field or list item of `value` that a step names, if it has one.
pub(super) fn child<'v>(value: &'v Value, step: &str) -> Option<&'v Value> {
    let (prefix, name) = step.split_once(':')?;
    if prefix == "f" {
        return value.get(name);
    }
    let selector: Value = name.parse().ok()?;
    let items = value.as_array()?;
    match prefix {
        "k" => items.iter().find(|item| {
            let mut keys = selector.as_object().into_iter().flatten();
            keys.all(|(key, wanted)| item[key] == *wanted)
        }),
        "v" => items.iter().find(|item| **item == selector),
        _ => items.get(usize::try_from(selector.as_u64()?).ok()?),
    }
}

/// Who owns an object's `spec.replicas`.
#[derive(Debug, PartialEq)]
pub enum Replicas {
    /// It was set through the scale subresource, which every autoscaler uses, and not by a person's
    /// `kubectl scale`.
    Autoscaled,
    /// It was never set, or was scaled to zero. The server then forgets who did that.
    Unowned,
    Owned,
}

pub fn replicas(live: &ObjectMeta) -> Replicas {
    let has_replicas = |fields: &FieldsV1| fields.0.pointer("/f:spec/f:replicas").is_some();
    let mut replicas = Replicas::Unowned;
    for entry in entries(live) {
        if !entry.fields_v1.as_ref().is_some_and(has_replicas) {
            continue;
        }
        let manager = entry.manager.as_deref().unwrap_or_default();
        if entry.subresource.as_deref() == Some("scale") && !manager.starts_with("kubectl") {
            return Replicas::Autoscaled;
        }
        replicas = Replicas::Owned;
    }
    replicas
}

/// Whether `manager` has an Apply entry on the object.
pub fn is_applied(live: &ObjectMeta, manager: &str) -> bool {
    entries(live).any(|entry| is(entry, manager, APPLY))
}

/// Moves the fields of the manager `from` into the Apply entry of `to`, so that the next apply can
/// remove them.
///
/// Takes Update entries, and Apply entries only if `from` is a set. Returns the object's new
/// `managedFields`, or `None` if nothing changes.
pub fn take_over(live: &ObjectMeta, from: &str, to: &str) -> Option<Vec<ManagedFieldsEntry>> {
    let mut kept = Vec::new();
    let mut taken = Fields::new();
    // If `to` has no entry yet, it gets the API version and the time of this one.
    let mut template = None;
    for entry in entries(live) {
        if is(entry, from, UPDATE) {
            let FieldSplit { movable, reserved } = split(fields(entry), &[]);
            if !reserved.is_empty() {
                kept.push(with_fields(entry.clone(), reserved));
            }
            union(&mut taken, movable);
            template = Some(entry);
        } else if is(entry, from, APPLY) && from != to && is_manager_of_a_set(from) {
            union(&mut taken, fields(entry));
            template = Some(entry);
        } else {
            kept.push(entry.clone());
        }
    }
    if taken.is_empty() {
        return None;
    }
    let ours = match kept.iter().position(|entry| is(entry, to, APPLY)) {
        Some(index) => {
            union(&mut taken, fields(&kept[index]));
            kept.remove(index)
        }
        None => ManagedFieldsEntry {
            manager: Some(to.into()),
            operation: Some(APPLY.into()),
            ..template?.clone()
        },
    };
    kept.push(with_fields(ours, taken));
    Some(kept)
}

/// A field set, divided by whether its fields may move to another manager.
#[derive(Default)]
struct FieldSplit {
    movable: Fields,
    reserved: Fields,
}

fn split(fields: Fields, path: &[&str]) -> FieldSplit {
    let mut parts = FieldSplit::default();
    for (step, value) in fields {
        if is_reserved(path, &step) {
            parts.reserved.insert(step, value);
            continue;
        }
        match value {
            Value::Object(inside) if !inside.is_empty() => {
                let below = split(inside, &[path, &[&step]].concat());
                // An empty set would mean that the manager owns the field itself.
                if !below.movable.is_empty() {
                    parts.movable.insert(step.clone(), below.movable.into());
                }
                if !below.reserved.is_empty() {
                    parts.reserved.insert(step, below.reserved.into());
                }
            }
            leaf => {
                parts.movable.insert(step, leaf);
            }
        }
    }
    parts
}

/// Whether a field is never taken over. Many operators write under the same manager name, and they
/// set these fields. If we owned them, our next apply would remove them.
fn is_reserved(path: &[&str], step: &str) -> bool {
    matches!(
        (path, step),
        ([], "f:status")
            | (["f:metadata"], "f:finalizers" | "f:ownerReferences")
            | (_, "f:caBundle")
    )
}

/// Adds the field set `from` to `into`.
pub(super) fn union(into: &mut Fields, from: Fields) {
    for (name, value) in from {
        match (into.get_mut(&name), value) {
            (Some(Value::Object(ours)), Value::Object(theirs)) => {
                // Ownership of the field itself is written `{}` if the set has nothing below it,
                // and as the key `"."` if it has.
                if ours.is_empty() != theirs.is_empty() {
                    ours.insert(".".into(), Fields::new().into());
                }
                union(ours, theirs);
            }
            (_, value) => {
                into.insert(name, value);
            }
        }
    }
}

pub(super) fn entries(live: &ObjectMeta) -> impl Iterator<Item = &ManagedFieldsEntry> {
    live.managed_fields.iter().flatten()
}

/// Whether the entry has this manager and operation, and is not for a subresource.
pub(super) fn is(entry: &ManagedFieldsEntry, manager: &str, operation: &str) -> bool {
    entry.manager.as_deref() == Some(manager)
        && entry.operation.as_deref() == Some(operation)
        && entry.subresource.as_deref().is_none_or(str::is_empty)
}

pub(super) fn fields(entry: &ManagedFieldsEntry) -> Fields {
    entry
        .fields_v1
        .as_ref()
        .and_then(|fields| fields.0.as_object())
        .cloned()
        .unwrap_or_default()
}

pub(super) fn with_fields(entry: ManagedFieldsEntry, fields: Fields) -> ManagedFieldsEntry {
    ManagedFieldsEntry {
        fields_v1: Some(FieldsV1(fields.into())),
        ..entry
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn entry(manager: &str, operation: &str, fields: &Value) -> Value {
        json!({"manager": manager, "operation": operation, "fieldsV1": fields})
    }

    fn taken_over(entries: &[Value]) -> Value {
        json!(take_over(
            &serde_json::from_value(json!({"managedFields": entries})).unwrap(),
            "manager",
            "ours"
        ))
    }

    #[test]
    fn status_finalizers_owners_and_ca_bundles_stay_with_their_manager() {
        let theirs = json!({
            "f:metadata": {"f:finalizers": {".": {}}, "f:ownerReferences": {".": {}}},
            "f:spec": {"f:client": {"f:caBundle": {}}},
            "f:status": {},
        });
        let mut all = theirs.clone();
        all["f:spec"]["f:status"] = json!({});
        assert_eq!(
            taken_over(&[entry("manager", UPDATE, &all)]),
            json!([
                entry("manager", UPDATE, &theirs),
                entry("ours", APPLY, &json!({"f:spec": {"f:status": {}}}))
            ])
        );
        assert_eq!(
            taken_over(&[entry("manager", UPDATE, &theirs)]),
            Value::Null
        );
    }

    #[test]
    fn long_names_keep_distinct_managers_within_the_limit() {
        assert_eq!(manager("outfitter/Set", "cni"), "outfitter/Set/cni");
        assert!(manager("a", &"a".repeat(126)).ends_with("aaa"));
        let [one, other] = ["1", "2"].map(|end| manager("a", &format!("{}{end}", "a".repeat(200))));
        assert!(one != other && one.len() == 128 && other.len() == 128);
    }

    #[test]
    fn an_extraction_sees_our_values_and_nobody_elses() {
        let ours = json!({
            "f:labels": {},
            "f:ports": {r#"k:{"port":80}"#: {".": {}, "f:name": {}}},
            "f:set": {r#"v:"a""#: {}},
        });
        let extracted = |mut object: Value, theirs: Value| {
            let entries = [entry("ours", APPLY, &ours), entry("other", UPDATE, &theirs)];
            object["metadata"] = json!({"managedFields": entries});
            extract(&object, &metadata(&object), "ours")
        };
        let alone = extracted(
            json!({"ports": [{"port": 80, "name": "web"}], "set": ["a"]}),
            json!({}),
        );
        let shared = json!({
            "labels": {"b": "1"},
            "ports": [{"port": 1}, {"port": 80, "name": "web", "more": 1}],
            "set": ["b", "a"],
        });
        assert_eq!(extracted(shared, json!({"f:labels": {"f:b": {}}})), alone);
        assert_ne!(
            extracted(
                json!({"ports": [{"port": 80, "name": "www"}], "set": ["a"]}),
                json!({})
            ),
            alone
        );
        assert_ne!(
            extracted(
                json!({"ports": [{"port": 80, "name": "web"}], "set": []}),
                json!({})
            ),
            alone
        );
    }

    #[test]
    fn fields_join_those_that_we_have_and_other_entries_stay() {
        let other = entry("manager", APPLY, &json!({"f:other": {}}));
        let entries = [
            entry("ours", APPLY, &json!({"f:data": {}})),
            entry("manager", UPDATE, &json!({"f:data": {"f:b": {}}})),
            other.clone(),
        ];
        assert_eq!(
            taken_over(&entries),
            json!([
                other,
                entry("ours", APPLY, &json!({"f:data": {".": {}, "f:b": {}}}))
            ])
        );
    }
}
