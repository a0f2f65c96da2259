//! Reading and rewriting `metadata.managedFields`, which says who owns each field of an object.
//!
//! Each entry has a field manager, an operation and a *field set*. Everything here is pure.
//!
//! | File | Its job |
//! |---|---|
//! | `field_set` | Field sets, and finding what their steps name. |
//! | `handover` | Which fields change their manager before a write. |
//! | `installers` | The fields of kubectl, Helm, Flux and Argo CD. |
//! | `ignore` | Fields that are set once and then left to others. |
//! | `merge` | What an apply makes of an object, worked out without the server. |
//! | `clashes` | Fields of the live object that make the server refuse a manifest. |

pub mod clashes;
mod field_set;
mod handover;
pub mod ignore;
pub mod installers;
pub mod merge;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry};
use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use self::field_set::{Fields, child, children, union};
pub use self::handover::{Handover, InstallerFields, Predecessor, take_over};
use crate::payload::digest;

const APPLY: &str = "Apply";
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
    let ours = applied_by(metadata, manager);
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
        && crate::apply::shape::first_difference(live, body).is_none()
}

/// The field set of the Apply entry of `manager`. Empty if it has none.
fn applied_by(live: &ObjectMeta, manager: &str) -> Fields {
    let ours = entries(live).find(|entry| is(entry, manager, APPLY));
    ours.map(fields).unwrap_or_default()
}

/// The union of the field sets of all managers.
fn everyones(live: &ObjectMeta) -> Fields {
    united(entries(live))
}

fn united<'a>(entries: impl Iterator<Item = &'a ManagedFieldsEntry>) -> Fields {
    let mut all = Fields::new();
    for entry in entries {
        union(&mut all, fields(entry));
    }
    all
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

fn entries(live: &ObjectMeta) -> impl Iterator<Item = &ManagedFieldsEntry> {
    live.managed_fields.iter().flatten()
}

/// Whether the entry has this manager and operation, and is not for a subresource.
fn is(entry: &ManagedFieldsEntry, manager: &str, operation: &str) -> bool {
    entry.manager.as_deref() == Some(manager)
        && entry.operation.as_deref() == Some(operation)
        && entry.subresource.as_deref().is_none_or(str::is_empty)
}

fn fields(entry: &ManagedFieldsEntry) -> Fields {
    entry
        .fields_v1
        .as_ref()
        .and_then(|fields| fields.0.as_object())
        .cloned()
        .unwrap_or_default()
}

fn with_fields(entry: ManagedFieldsEntry, fields: Fields) -> ManagedFieldsEntry {
    ManagedFieldsEntry {
        fields_v1: Some(FieldsV1(fields.into())),
        ..entry
    }
}

/// Adds `added` to the Apply entry of `manager`, which is made from `like` if there is none.
fn grant(
    entries: &mut Vec<ManagedFieldsEntry>,
    manager: &str,
    mut added: Fields,
    like: ManagedFieldsEntry,
) {
    let ours = match entries.iter().position(|entry| is(entry, manager, APPLY)) {
        Some(index) => entries.remove(index),
        None => ManagedFieldsEntry {
            manager: Some(manager.into()),
            operation: Some(APPLY.into()),
            fields_v1: None,
            ..like
        },
    };
    union(&mut added, fields(&ours));
    entries.push(with_fields(ours, added));
}

/// The entries with `api_version` as their version. `None` if all have it already.
///
/// To apply, the server converts the object to the version of each entry. That fails for a custom
/// resource whose new version has a default which an older one does not know.
pub fn in_version(live: &ObjectMeta, api_version: &str) -> Option<Vec<ManagedFieldsEntry>> {
    if entries(live).all(|entry| entry.api_version.as_deref() == Some(api_version)) {
        return None;
    }
    let mut moved: Vec<ManagedFieldsEntry> = Vec::new();
    for entry in entries(live) {
        let mut owned = fields(entry);
        // A manager has one Update entry for each version in which it has written.
        let is_twin = |other: &mut ManagedFieldsEntry| {
            (&other.manager, &other.operation, &other.subresource)
                == (&entry.manager, &entry.operation, &entry.subresource)
        };
        for twin in moved.extract_if(.., is_twin) {
            union(&mut owned, fields(&twin));
        }
        moved.push(ManagedFieldsEntry {
            api_version: Some(api_version.into()),
            ..with_fields(entry.clone(), owned)
        });
    }
    Some(moved)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    pub fn entry(manager: &str, operation: &str, fields: &Value) -> Value {
        json!({"manager": manager, "operation": operation, "fieldsV1": fields})
    }

    pub fn with_entries(entries: &[Value]) -> ObjectMeta {
        serde_json::from_value(json!({"managedFields": entries})).unwrap()
    }

    #[test]
    fn a_managers_entries_of_two_versions_become_one() {
        let written_in = |version: &str, fields: Value| {
            let mut entry = entry("operator", UPDATE, &fields);
            entry["apiVersion"] = version.into();
            entry
        };
        let old = written_in("a.io/v1beta1", json!({"f:a": {}}));
        let new = written_in("a.io/v1", json!({"f:b": {}}));
        assert_eq!(
            json!(in_version(&with_entries(&[old, new.clone()]), "a.io/v1")),
            json!([written_in("a.io/v1", json!({"f:a": {}, "f:b": {}}))])
        );
        assert_eq!(in_version(&with_entries(&[new]), "a.io/v1"), None);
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
}
