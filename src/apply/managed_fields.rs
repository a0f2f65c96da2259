//! Reading and rewriting who owns an object's fields.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry};
use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::payload::digest;

pub(super) type Fields = Map<String, Value>;

pub(super) const APPLY: &str = "Apply";
const UPDATE: &str = "Update";

/// The field manager of Cluster API's own controller.
pub const CLUSTER_API_MANAGER: &str = "manager";

/// Whether a set of either kind writes under this name.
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

pub fn metadata(object: &Value) -> ObjectMeta {
    ObjectMeta::deserialize(&object["metadata"]).unwrap_or_default()
}

/// The values of the fields that `manager` has applied, in the shape of its field set.
pub fn extract(object: &Value, metadata: &ObjectMeta, manager: &str) -> Value {
    let ours = entries(metadata)
        .find(|entry| is(entry, manager, APPLY))
        .map(fields)
        .unwrap_or_default();
    owned(object, &ours, &everyones(metadata).into()).into()
}

/// Whether applying `body` again would change nothing. It needs no dry run, and so holds only where the server
/// stores each value as it is given.
pub fn is_as_applied(live: &Value, body: &Value, manager: &str, subresource: Option<&str>) -> bool {
    let metadata = metadata(live);
    let is_ours = |it: &&ManagedFieldsEntry| {
        (
            it.manager.as_deref(),
            it.operation.as_deref(),
            it.subresource.as_deref(),
        ) == (Some(manager), Some(APPLY), subresource)
    };
    let Some(ours) = entries(&metadata).find(is_ours).map(fields) else {
        return false;
    };
    let everyones = everyones(&metadata).into();
    owned(live, &ours, &everyones) == owned(body, &ours, &everyones)
        && super::shape::first_difference(live, body).is_none()
}

pub(super) fn everyones(live: &ObjectMeta) -> Fields {
    let mut everyones = Fields::new();
    entries(live).for_each(|entry| union(&mut everyones, fields(entry)));
    everyones
}

fn owned(value: &Value, ours: &Fields, everyones: &Value) -> Fields {
    let field = |(step, below): (&String, &Value)| {
        let child = child(value, step)?;
        let found = match below.as_object().filter(|below| !below.is_empty()) {
            Some(below) => owned(child, below, &everyones[step]).into(),
            // We own an empty map or list itself, and what is in it is others'.
            None if everyones[step]
                .as_object()
                .is_some_and(|inside| !inside.is_empty()) =>
            {
                Fields::new().into()
            }
            None => child.clone(),
        };
        Some((step.clone(), found))
    };
    let is_hollow = |value: &Value| value.as_object().is_some_and(Fields::is_empty);
    ours.iter()
        .filter_map(field)
        .filter(|(_, found)| !is_hollow(found))
        .collect()
}

/// Follows one step of a field set: a field's name, or a list item's keys, value or index.
pub(super) fn child<'v>(value: &'v Value, step: &str) -> Option<&'v Value> {
    let (how, what) = step.split_once(':')?;
    if how == "f" {
        return value.get(what);
    }
    let (what, mut items): (Value, _) = (what.parse().ok()?, value.as_array()?.iter());
    match how {
        "k" => items.find(|item| {
            what.as_object()
                .into_iter()
                .flatten()
                .all(|(key, wanted)| item[key] == *wanted)
        }),
        "v" => items.find(|item| **item == what),
        _ => items.nth(what.as_u64()?.try_into().ok()?),
    }
}

/// Who has the say over an object's `replicas`.
#[derive(Debug, PartialEq)]
pub enum Replicas {
    /// Set through the scale subresource, as every autoscaler does it, and not by a person's `kubectl scale`.
    Autoscaled,
    /// Never set, or scaled to zero: the server then forgets who did it.
    Unowned,
    Owned,
}

pub fn replicas(live: &ObjectMeta) -> Replicas {
    let owns = |fields: &FieldsV1| fields.0.pointer("/f:spec/f:replicas").is_some();
    let owners = entries(live).filter(|entry| entry.fields_v1.as_ref().is_some_and(owns));
    owners.fold(Replicas::Unowned, |found, entry| {
        let by_hand = entry
            .manager
            .as_deref()
            .is_some_and(|manager| manager.starts_with("kubectl"));
        let autoscaled = found == Replicas::Autoscaled
            || (entry.subresource.as_deref() == Some("scale") && !by_hand);
        if autoscaled {
            Replicas::Autoscaled
        } else {
            Replicas::Owned
        }
    })
}

pub fn is_applied(live: &ObjectMeta, manager: &str) -> bool {
    entries(live).any(|entry| is(entry, manager, APPLY))
}

/// The object's entries with what `from` has updated, or as a set has applied, moved to what `to` has applied; `None`
/// if nothing moves.
pub fn take_over(live: &ObjectMeta, from: &str, to: &str) -> Option<Vec<ManagedFieldsEntry>> {
    let (mut kept, mut taken, mut template) = (Vec::new(), Fields::new(), None);
    for entry in entries(live) {
        let (given, left) = if is(entry, from, UPDATE) {
            split(fields(entry), &[])
        } else if is(entry, from, APPLY) && from != to && is_manager_of_a_set(from) {
            (fields(entry), Fields::new())
        } else {
            kept.push(entry.clone());
            continue;
        };
        if !left.is_empty() {
            kept.push(with_fields(entry.clone(), left));
        }
        template = Some(entry);
        union(&mut taken, given);
    }
    let template = template.filter(|_| !taken.is_empty())?;
    let ours = match kept.iter().position(|entry| is(entry, to, APPLY)) {
        Some(index) => {
            union(&mut taken, fields(&kept[index]));
            kept.remove(index)
        }
        None => ManagedFieldsEntry {
            manager: Some(to.into()),
            operation: Some(APPLY.into()),
            ..template.clone()
        },
    };
    kept.push(with_fields(ours, taken));
    Some(kept)
}

/// Splits a field set into what may change hands and what may not.
fn split(fields: Fields, path: &[&str]) -> (Fields, Fields) {
    let (mut given, mut left) = (Fields::new(), Fields::new());
    for (name, value) in fields {
        match value {
            _ if is_anothers_business(path, &name) => drop(left.insert(name, value)),
            Value::Object(children) if !children.is_empty() => {
                let (given_below, left_below) = split(children, &[path, &[&name]].concat());
                // An empty set would claim the field itself.
                for (side, below) in [(&mut given, given_below), (&mut left, left_below)] {
                    if !below.is_empty() {
                        side.insert(name.clone(), below.into());
                    }
                }
            }
            leaf => drop(given.insert(name, leaf)),
        }
    }
    (given, left)
}

/// Operators often share a manager's name. These fields are theirs even then, and an apply would remove them.
fn is_anothers_business(path: &[&str], name: &str) -> bool {
    matches!(
        (path, name),
        ([], "f:status")
            | (["f:metadata"], "f:finalizers" | "f:ownerReferences")
            | (_, "f:caBundle")
    )
}

pub(super) fn union(into: &mut Fields, from: Fields) {
    for (name, value) in from {
        match (into.get_mut(&name), value) {
            (Some(Value::Object(ours)), Value::Object(theirs)) => {
                // Owning the field itself is spelled `{}` alone, and `"."` beside children.
                if ours.is_empty() != theirs.is_empty() {
                    ours.insert(".".into(), Fields::new().into());
                }
                union(ours, theirs);
            }
            (_, value) => drop(into.insert(name, value)),
        }
    }
}

pub(super) fn entries(live: &ObjectMeta) -> impl Iterator<Item = &ManagedFieldsEntry> {
    live.managed_fields.iter().flatten()
}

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
        let ours = json!({"f:labels": {}, "f:ports": {r#"k:{"port":80}"#: {".": {}, "f:name": {}}}, "f:set": {r#"v:"a""#: {}}});
        let extracted = |mut object: Value, theirs: Value| {
            object["metadata"] = json!({"managedFields": [entry("ours", APPLY, &ours), entry("other", UPDATE, &theirs)]});
            extract(&object, &metadata(&object), "ours")
        };
        let alone = extracted(
            json!({"ports": [{"port": 80, "name": "web"}], "set": ["a"]}),
            json!({}),
        );
        let shared = json!({"labels": {"b": "1"}, "ports": [{"port": 1}, {"port": 80, "name": "web", "more": 1}], "set": ["b", "a"]});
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
