//! *Clashes*: fields of the live object that are not in a manifest, and cannot stand beside it.
//!
//! An apply merges. So after a hand edit from `value` to `valueFrom` it gives a variable that has
//! both, and the server refuses that. A clash is cleared by making it ours: the apply then removes
//! it in the same write, and no Pod ever sees half of the change.

use std::cmp::Reverse;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::core::ObjectMeta;
use serde_json::Value;

use super::field_set::{self, Fields, children, field_step, item_steps, key_names, position};
use super::{APPLY, entries, everyones, fields, grant, installers, is, merge, united, with_fields};
use crate::client::FieldCause;

/// Fields that may be a clash, each as the steps that lead to it.
pub type Suspect = Vec<Vec<String>>;

/// A field or list item that the merged object has and the manifest has not.
struct Extra {
    steps: Vec<String>,
    /// Its path as a refusal names it: field names in lower case, and indexes.
    place: Vec<String>,
    is_item: bool,
}

/// What may have caused a refusal of the `merged` object, the likeliest first.
pub fn suspects(
    merged: &Value,
    owners: &ObjectMeta,
    manifest: &Value,
    manager: &str,
    causes: &[FieldCause],
) -> Vec<Suspect> {
    let root = Extra {
        steps: Vec::new(),
        place: Vec::new(),
        is_item: false,
    };
    let mut extras = Vec::new();
    root.collect(merged, manifest, &everyones(owners).into(), &mut extras);
    extras.retain(|extra| !matches!(extra.place[0].as_str(), "metadata" | "status"));

    let authors = authors_fields(&extras, owners, manager);
    let mut ranked = Vec::new();
    for cause in causes.iter().filter(|cause| !is_about_size(cause)) {
        let place = place_of(cause);
        let mut neighbours = Vec::new();
        for extra in &extras {
            let depth = place.len().saturating_sub(extra.place.len());
            let is_authors = (extra.is_item || depth > 0) && field_set::has(&authors, &extra.steps);
            // A sidecar does not go because a volume that it mounts has gone.
            let only_refers = cause.reason == "FieldValueNotFound" && depth > 1;
            let may_yield = !is_authors
                && !only_refers
                && (is_structural(cause) || !is_from_installation(extra, owners, manager));
            let Some(closeness) = extra.closeness(&place).filter(|_| may_yield) else {
                continue;
            };
            ranked.push((closeness, !extra.is_item, vec![extra.steps.clone()]));
            if extra.is_item && extra.place.len() + 1 >= place.len() {
                neighbours.push(extra.steps.clone());
            }
        }
        // A port without a name is valid only once all the others have gone.
        if neighbours.len() > 1 {
            ranked.push((0, false, neighbours));
        }
    }
    ranked.sort_by_key(|(closeness, is_field, _)| Reverse((*closeness, *is_field)));
    let mut suspects: Vec<Suspect> = Vec::new();
    for (_, _, suspect) in ranked {
        if !suspects.contains(&suspect) {
            suspects.push(suspect);
        }
    }
    suspects
}

/// The object's `managedFields`, with `manager` as the one owner of the `clashes`.
pub fn claim(
    owners: &ObjectMeta,
    clashes: &[Vec<String>],
    manager: &str,
    api_version: &str,
) -> Vec<ManagedFieldsEntry> {
    let mut rewritten = Vec::new();
    for entry in entries(owners) {
        let mut owned = fields(entry);
        for clash in clashes {
            field_set::take_out(&mut owned, clash);
        }
        if !owned.is_empty() {
            rewritten.push(with_fields(entry.clone(), owned));
        }
    }
    for clash in clashes {
        let like = ManagedFieldsEntry {
            api_version: Some(api_version.into()),
            fields_type: Some("FieldsV1".into()),
            ..ManagedFieldsEntry::default()
        };
        grant(&mut rewritten, manager, field_set::of_path(clash), like);
    }
    rewritten
}

fn place_of(cause: &FieldCause) -> Vec<String> {
    let parts = cause.field.split(['.', '[', ']']);
    // A rule at the root of a custom resource names no field.
    let parts = parts.filter(|part| !matches!(*part, "" | "<nil>"));
    parts.map(str::to_lowercase).collect()
}

/// Whether the cause is about which fields there are, and not about their values.
fn is_structural(cause: &FieldCause) -> bool {
    let reasons = [
        "FieldValueForbidden",
        "FieldValueDuplicate",
        "FieldValueRequired",
    ];
    reasons.contains(&cause.reason.as_str())
        || cause.field.ends_with("valueFrom")
        || cause.field.ends_with("mountPath")
}

/// Whether a value is too long, or a list or map too full. Making room would destroy others' data.
fn is_about_size(cause: &FieldCause) -> bool {
    ["FieldValueTooLong", "FieldValueTooMany"].contains(&cause.reason.as_str())
}

/// If the manifest is partial, the fields of those who have written the rest of the object.
///
/// Their list items are no hand edits. A port without a name must not push out all the others.
fn authors_fields(extras: &[Extra], owners: &ObjectMeta, manager: &str) -> Fields {
    let is_defining = |step: &String| installers::DEFINING_FIELDS.contains(&step.as_str());
    let lacking: Vec<_> = (extras.iter())
        .filter(|extra| extra.steps.last().is_some_and(is_defining))
        .collect();
    united(entries(owners).filter(|entry| {
        let owned = fields(entry);
        !is(entry, manager, APPLY)
            && (lacking.iter()).any(|extra| field_set::has(&owned, &extra.steps))
    }))
}

/// Whether an installer had set the field before our last apply, and we never did. If a value of
/// ours does not go with it, such as a limit below its request, the manifest is at fault.
fn is_from_installation(extra: &Extra, owners: &ObjectMeta, manager: &str) -> bool {
    let has_share = |entry| field_set::has(&fields(entry), &extra.steps);
    let ours = entries(owners).find(|entry| is(entry, manager, APPLY));
    !ours.is_some_and(has_share)
        && entries(owners).any(|entry| {
            installers::is_installers(entry)
                && ours.is_none_or(|ours| entry.time < ours.time)
                && has_share(entry)
        })
}

impl Extra {
    fn below(&self, step: &str, name: String) -> Self {
        Self {
            steps: [&self.steps[..], &[step.to_owned()]].concat(),
            place: [&self.place[..], &[name]].concat(),
            is_item: !field_set::is_field(step),
        }
    }

    /// Finds the extras below this place, where the object has `value` and the manifest `wanted`.
    fn collect(&self, value: &Value, wanted: &Value, owned: &Value, found: &mut Vec<Self>) {
        if let (Value::Object(fields), Value::Object(wanted)) = (value, wanted) {
            let keys = self.steps.last().map(|step| key_names(step));
            for (name, field) in fields {
                let step = field_step(name);
                let below = self.below(&step, name.to_lowercase());
                match wanted.get(name) {
                    None if keys.as_ref().is_some_and(|keys| keys.contains(name)) => {}
                    None => found.push(below),
                    Some(wanted) if merge::is_atomic(name, wanted, &owned[&step]) => {}
                    Some(wanted) => below.collect(field, wanted, &owned[&step], found),
                }
            }
        } else if let Some(owned) = children(owned) {
            for (index, step) in item_steps(value, owned).into_iter().enumerate() {
                let Some(step) = step else { continue };
                let below = self.below(step, index.to_string());
                match position(wanted, step) {
                    None => found.push(below),
                    Some(at) => below.collect(&value[index], &wanted[at], &owned[step], found),
                }
            }
        }
    }

    /// How much of the path of a cause it shares. `None` if it is too far away to be to blame: a
    /// clash holds the cause, stands beside it or in it, or is an item of a list that holds it.
    fn closeness(&self, cause: &[String]) -> Option<usize> {
        let (_, parent) = self.place.split_last()?;
        if cause.starts_with(&self.place) {
            return Some(self.place.len());
        }
        let is_near = self.is_item || cause.len() <= self.place.len();
        (cause.starts_with(parent) && is_near).then_some(parent.len())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::tests::{entry, with_entries};
    use super::*;

    fn item(name: &str) -> String {
        format!(r#"k:{{"name":"{name}"}}"#)
    }

    /// The suspects where `editor` has turned the variable `a` to `valueFrom` and added `b`.
    fn suspected(editor: &str, field: &str, reason: &str) -> Vec<String> {
        let theirs = json!({"f:spec": {"f:far": {}, "f:env": {
            item("a"): {"f:valueFrom": {}},
            item("b"): {".": {}},
        }}});
        let merged = json!({"spec": {"far": 1, "env": [
            {"name": "a", "value": "1", "valueFrom": {}},
            {"name": "b"},
        ]}});
        let manifest = json!({"spec": {"env": [{"name": "a", "value": "1"}]}});
        let cause = FieldCause {
            field: field.into(),
            reason: reason.into(),
        };
        let owners = with_entries(&[entry(editor, "Update", &theirs)]);
        let suspects = suspects(&merged, &owners, &manifest, "ours", &[cause]);
        let last_step = |suspect: &Suspect| suspect[0].last().unwrap().clone();
        suspects.iter().map(last_step).collect()
    }

    #[test]
    fn only_what_is_near_the_cause_is_suspected_and_the_nearest_first() {
        assert_eq!(
            suspected("kubectl-edit", "spec.env[0].valueFrom", "FieldValueInvalid"),
            ["f:valueFrom".into(), item("b")]
        );
        assert!(suspected("kubectl-edit", "spec.other.x", "FieldValueInvalid").is_empty());
    }

    #[test]
    fn an_installers_field_does_not_yield_to_a_value_that_disagrees_with_it() {
        assert!(suspected("helm", "spec.far", "FieldValueInvalid").is_empty());
        assert_eq!(
            suspected("helm", "spec.far", "FieldValueForbidden"),
            ["f:far"]
        );
        assert_eq!(
            suspected("kubectl-edit", "spec.far", "FieldValueInvalid"),
            ["f:far"]
        );
    }

    #[test]
    fn a_claimed_field_has_no_other_owner() {
        let theirs = json!({"f:spec": {"f:a": {"f:b": {}}, "f:c": {}}});
        let owners = with_entries(&[entry("editor", "Update", &theirs)]);
        let clash = vec!["f:spec".to_owned(), "f:a".to_owned()];
        let owned: Vec<Value> = claim(&owners, &[clash], "ours", "v1")
            .iter()
            .map(|entry| fields(entry).into())
            .collect();
        assert_eq!(
            owned,
            [
                json!({"f:spec": {"f:c": {}}}),
                json!({"f:spec": {"f:a": {}}})
            ]
        );
    }
}
