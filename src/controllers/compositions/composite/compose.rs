//! From what a pipeline desires to the objects to apply, and to the composite's status. All of this is pure.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::{CLAIM_NAME_LABEL, CLAIM_NAMESPACE_LABEL, COMPOSITE_LABEL, NAME_ANNOTATION};
use crate::api::Kind;
use crate::api::condition::Condition;
use crate::api::provider_kubernetes::object::READY;
use crate::controllers::compositions::instance::Status;
use crate::controllers::compositions::stored::{controller_reference, is_same_kind, text};
use crate::functions::pipeline::Run;
use crate::functions::{RESERVED_CONDITIONS, State};

const MAX_NAME_BYTES: usize = 63;

/// The name of the outermost composite that this one is a part of.
pub fn root(composite: &Value) -> &str {
    composite["metadata"]["labels"][COMPOSITE_LABEL]
        .as_str()
        .unwrap_or_else(|| text(&composite["metadata"]["name"]))
}

/// Each desired object with its name, its labels and its owner.
pub fn objects(observed: &State, desired: &State) -> Result<BTreeMap<String, Value>, String> {
    let object = |(name, resource): (&String, &crate::functions::Resource)| {
        let earlier = observed
            .resources
            .get(name)
            .map(|it| &it.object)
            .filter(|it| is_same_kind(it, &resource.object));
        let made = render(
            &observed.composite.object,
            name,
            resource.object.clone(),
            earlier,
        );
        Ok((
            name.clone(),
            made.map_err(|problem| format!("composed resource {name:?}: {problem}"))?,
        ))
    };
    desired.resources.iter().map(object).collect()
}

/// Says why the object could not be applied, or not be found again afterwards.
pub fn check(name: &str, object: &Value) -> Result<(), String> {
    match ["apiVersion", "kind"]
        .iter()
        .find(|field| text(&object[field]).is_empty())
    {
        Some(field) => Err(format!("composed resource {name:?} has no {field}")),
        None if name.is_empty() => Err(format!(
            "a composed {} has no name: give it metadata.name or the annotation krm.kcl.dev/composition-resource-name",
            text(&object["kind"])
        )),
        None => Ok(()),
    }
}

fn render(
    composite: &Value,
    name: &str,
    mut object: Value,
    earlier: Option<&Value>,
) -> Result<Value, String> {
    let mut metadata = map(object["metadata"].take(), "metadata")?;
    // A program may well start from the observed object.
    metadata.retain(|field, value| {
        !value.is_null()
            && [
                "name",
                "generateName",
                "namespace",
                "labels",
                "annotations",
                "finalizers",
                "ownerReferences",
            ]
            .contains(&field.as_str())
    });
    let mut metadata = Value::from(metadata);
    for field in ["name", "namespace"] {
        if let Some(kept) = earlier.and_then(|it| it["metadata"].get(field)) {
            metadata[field] = kept.clone();
        }
    }
    if metadata.get("name").is_none_or(|name| name == "") {
        let prefix = metadata["generateName"]
            .as_str()
            .map_or_else(|| format!("{}-", root(composite)), Into::into);
        metadata["name"] =
            generated_name(&prefix, text(&composite["metadata"]["uid"]), name).into();
    }
    // It has done its work, and would otherwise go with the second apply.
    metadata
        .as_object_mut()
        .map(|fields| fields.remove("generateName"));

    let (mut labels, mut annotations) = (
        map(metadata["labels"].take(), "metadata.labels")?,
        map(metadata["annotations"].take(), "metadata.annotations")?,
    );
    labels.insert(COMPOSITE_LABEL.into(), root(composite).into());
    labels.extend(
        [CLAIM_NAME_LABEL, CLAIM_NAMESPACE_LABEL]
            .into_iter()
            .filter_map(|it| Some((it.into(), composite["metadata"]["labels"].get(it)?.clone()))),
    );
    annotations.insert(NAME_ANNOTATION.into(), name.into());
    let others = metadata["ownerReferences"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|it| it["controller"] != true)
        .cloned();
    metadata["ownerReferences"] = others.chain([controller_reference(composite)]).collect();
    (metadata["labels"], metadata["annotations"]) = (labels.into(), annotations.into());
    object["metadata"] = metadata;
    Ok(object)
}

fn map(value: Value, field: &str) -> Result<Map<String, Value>, String> {
    match value {
        Value::Null => Ok(Map::new()),
        Value::Object(fields) => Ok(fields),
        _ => Err(format!("its {field} must be a map")),
    }
}

/// The same composite always gives the same name, so a pass that is cut short leaves no second object.
fn generated_name(prefix: &str, uid: &str, name: &str) -> String {
    let suffix = hex::encode(&Sha256::digest(format!("{uid}{name}"))[..6]);
    let room = MAX_NAME_BYTES - suffix.len() - 1;
    format!(
        "{}-{suffix}",
        prefix[..prefix.floor_char_boundary(room)].trim_end_matches(['-', '.'])
    )
}

/// The value of `spec.resourceRefs`.
pub fn references<'a>(objects: impl Iterator<Item = &'a Value>) -> Vec<Value> {
    let reference = |object: &Value| {
        let mut reference = json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "name": object["metadata"]["name"]});
        if let Some(namespace) = object["metadata"].get("namespace") {
            reference["namespace"] = namespace.clone();
        }
        reference
    };
    let mut references: Vec<_> = objects.map(reference).collect();
    references.sort_by_cached_key(|it| {
        ["apiVersion", "kind", "name", "namespace"]
            .map(|field| text(&it[field]))
            .concat()
    });
    references
}

/// Each composite applies under a name of its own.
pub fn manager(composite: &Value) -> String {
    let (name, kind) = (
        text(&composite["metadata"]["name"]),
        text(&composite["kind"]),
    );
    let digest = Sha256::digest(format!(
        "{name}{kind}.{}",
        Kind::group_of(text(&composite["apiVersion"]))
    ));
    format!(
        "apiextensions.crossplane.io/composed/{}",
        hex::encode(digest)
    )
}

/// Puts in the status all that a pipeline has said. Of one that failed, only the conditions count.
pub fn report(run: &Run, status: &mut Status) {
    let reported: Vec<_> = run
        .conditions
        .iter()
        .filter(|it| !RESERVED_CONDITIONS.contains(&it.type_.as_str()))
        .collect();
    for finding in &reported {
        let (reason, message) = (
            &finding.reason,
            crate::telemetry::text::truncated(finding.message.clone(), 2048),
        );
        let full = Condition::new(&finding.type_, finding.status, reason, &message, 0);
        status.put(Condition {
            message: full.message.filter(|it| !it.is_empty()),
            observed_generation: None,
            ..full
        });
        if finding.for_claim && !status.claim_condition_types.contains(&finding.type_) {
            status.claim_condition_types.push(finding.type_.clone());
        }
    }
    if run.failure.is_some() {
        let is_silent = |type_: &String| {
            !RESERVED_CONDITIONS.contains(&type_.as_str())
                && reported.iter().all(|it| it.type_ != *type_)
        };
        for type_ in status
            .conditions
            .iter()
            .map(|it| it.type_.clone())
            .filter(is_silent)
            .collect::<Vec<_>>()
        {
            let message =
                "A fatal error occurred before the status of this condition could be determined.";
            status.put(Condition {
                observed_generation: None,
                ..Condition::new(&type_, None, "FatalError", message, 0)
            });
        }
        return;
    }
    let mut desired = run.desired.composite.object["status"].clone();
    drop_nulls(&mut desired);
    status.user = Status::users_part(&desired);
    let unready: Vec<_> = run
        .desired
        .resources
        .iter()
        .filter(|(_, it)| it.ready != Some(true))
        .map(|(name, _)| name.as_str())
        .collect();
    match run.desired.composite.ready {
        Some(false) if unready.is_empty() => {
            status.set(
                READY,
                false,
                "Creating",
                "Composite resource was explicitly marked as unready by the composer",
            );
        }
        None | Some(false) if !unready.is_empty() => {
            status.set(
                READY,
                false,
                "Creating",
                &format!("Unready resources: {}", listed(&unready)),
            );
        }
        _ => status.set(READY, true, "Available", ""),
    }
}

/// KCL's None stands for what is not known yet, and an API server would drop it.
fn drop_nulls(value: &mut Value) {
    if let Some(fields) = value.as_object_mut() {
        fields.retain(|_, field| !field.is_null());
        fields.values_mut().for_each(drop_nulls);
    } else if let Some(items) = value.as_array_mut() {
        items.iter_mut().for_each(drop_nulls);
    }
}

pub fn listed(names: &[&str]) -> String {
    match names {
        [a, b, c] => format!("{a}, {b}, and {c}"),
        [a, b, c, rest @ ..] => format!("{a}, {b}, {c}, and {} more", rest.len()),
        _ => names.join(", "),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_listed_as_crossplane_does_it() {
        let names = ["a", "b", "c", "d", "e"];
        assert_eq!(
            [2, 3, 5].map(|count| listed(&names[..count])),
            ["a, b", "a, b, and c", "a, b, c, and 2 more"]
        );
    }

    #[test]
    fn an_object_is_named_once_and_then_keeps_its_name() {
        let composite = json!({"metadata": {"name": "inner", "uid": "1", "labels": {COMPOSITE_LABEL: "r".repeat(63)}}});
        let made = |metadata: Value, earlier| {
            render(
                &composite,
                "part",
                json!({"apiVersion": "v1", "kind": "A", "metadata": metadata}),
                earlier,
            )
        };
        let first = made(Value::Null, None).unwrap();
        assert_eq!(
            text(&first["metadata"]["name"]),
            format!(
                "{}-{}",
                "r".repeat(50),
                &hex::encode(Sha256::digest("1part"))[..12]
            )
        );
        assert_eq!(
            made(json!({"name": "other", "uid": "stale"}), Some(&first)).unwrap(),
            first
        );
        assert!(
            text(&made(json!({"generateName": "own-"}), None).unwrap()["metadata"]["name"])
                .starts_with("own-")
        );
        assert_eq!(
            made(json!({"labels": []}), None).unwrap_err(),
            "its metadata.labels must be a map"
        );
    }
}
