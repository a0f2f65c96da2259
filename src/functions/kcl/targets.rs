//! What becomes of a program's items under each target. All of this is pure.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::input::{Input, Target};
use super::meta;
use crate::apply::shape::merge;
use crate::functions::{Request, Resource, Response};
use crate::payload::whole_numbers;

const NAME_ANNOTATION: &str = "krm.kcl.dev/composition-resource-name";
const READY_ANNOTATION: &str = "krm.kcl.dev/ready";

/// The items of the engine's output: its documents, or the `items` of the only one.
pub fn items(output: &str) -> Result<Vec<Value>, String> {
    let documents: Result<Vec<Value>, _> = serde_json::Deserializer::from_str(output)
        .into_iter()
        .collect();
    let mut items =
        documents.map_err(|error| format!("the program's output cannot be read: {error}"))?;
    if let [only] = &mut items[..] {
        match only
            .get_mut("items")
            .map(Value::take)
            .or_else(|| only.is_array().then(|| only.take()))
        {
            Some(Value::Array(listed)) => items = listed,
            // None is what a missing input gives, and must not read as "delete everything".
            Some(_) => return Err("the program's `items` must be a list".into()),
            None => {}
        }
    }
    items
        .retain(|item| !item.is_null() && item.as_object().is_none_or(|fields| !fields.is_empty()));
    items.iter_mut().for_each(whole_numbers);
    match items.iter().position(|item| !item.is_object()) {
        Some(index) => Err(format!(
            "item {} of the program's output is not a map",
            index + 1
        )),
        None => Ok(items),
    }
}

pub fn readiness(ready: Option<bool>) -> &'static str {
    ready.map_or("Unspecified", |ready| if ready { "True" } else { "False" })
}

/// The desired composite so far, with the type of the observed one.
pub fn desired_composite(request: &Request<'_>) -> Value {
    let mut composite = request
        .desired
        .composite
        .object
        .as_object()
        .cloned()
        .unwrap_or_default();
    composite.extend(["apiVersion", "kind"].map(|field| {
        (
            field.into(),
            request.observed.composite.object[field].clone(),
        )
    }));
    composite.into()
}

pub fn respond(
    input: &Input,
    request: &Request<'_>,
    items: Vec<Value>,
) -> Result<Response, String> {
    let mut response = Response::to(request);
    response.desired.composite.object = desired_composite(request);
    match input.target {
        Target::Default | Target::Resources => compose(input.target, items, &mut response)?,
        Target::Composite => items
            .iter()
            .for_each(|item| patch(&mut response.desired.composite.object, item)),
        Target::PatchDesired | Target::PatchResources => {
            let bases = input
                .resources
                .iter()
                .filter(|_| input.target == Target::PatchResources);
            let bases = bases.map(|it| {
                (
                    it.name.clone(),
                    Resource {
                        object: it.object.clone().into(),
                        ..Resource::default()
                    },
                )
            });
            response.desired.resources.extend(bases);
            patch_desired(items, &mut response.desired.resources)?;
        }
    }
    Ok(response)
}

fn compose(target: Target, items: Vec<Value>, response: &mut Response) -> Result<(), String> {
    let (mut taken, mut instructions) = (BTreeMap::new(), Vec::new());
    for mut item in items {
        let composite = &mut response.desired.composite;
        if target == Target::Default
            && ["apiVersion", "kind"]
                .iter()
                .all(|field| item[field] == composite.object[field])
        {
            composite.ready = take_readiness(&mut item)?.unwrap_or(composite.ready);
            if item["status"].is_object() {
                merge(&mut composite.object["status"], item["status"].take());
            }
        } else if target == Target::Default && item["apiVersion"] == meta::API_VERSION {
            instructions.push(item);
        } else {
            let (name, ready, shown) = (
                take_name(&mut item),
                take_readiness(&mut item)?.flatten(),
                describe(&item),
            );
            if let Some(other) = taken.insert(name.clone(), shown.clone()) {
                let hint = format!(
                    "give each its own metadata.name, or its own annotation {NAME_ANNOTATION}"
                );
                return Err(format!(
                    "multiple composed resources with name {name:?} returned: {other} and {shown}; {hint}"
                ));
            }
            let earlier = response
                .desired
                .resources
                .remove(&name)
                .filter(|_| target == Target::Resources)
                .map(|it| it.object);
            let fields = [earlier.unwrap_or_default(), item]
                .into_iter()
                .flat_map(fields)
                .collect::<Map<_, _>>();
            response.desired.resources.insert(
                name,
                Resource {
                    object: fields.into(),
                    ready,
                    ..Resource::default()
                },
            );
        }
    }
    meta::follow(&instructions, response)
}

fn patch_desired(
    items: Vec<Value>,
    resources: &mut BTreeMap<String, Resource>,
) -> Result<(), String> {
    let (total, mut unmatched) = (items.len(), Vec::new());
    for mut item in items {
        let (name, ready) = (take_name(&mut item), take_readiness(&mut item)?);
        let Some(resource) = resources.get_mut(&name) else {
            unmatched.push(name);
            continue;
        };
        for (parent, field) in [("", "apiVersion"), ("", "kind"), ("/metadata", "name")] {
            remove(&mut item, parent, field);
        }
        patch(&mut resource.object, &item);
        resource.ready = ready.unwrap_or(resource.ready);
    }
    let Some(first) = unmatched.first() else {
        return Ok(());
    };
    let found = total - unmatched.len();
    Err(format!(
        "failed to match all resources, found {found} / {total} patches; no desired resource is named {first:?}"
    ))
}

/// An item with no name is refused only when it is to be applied, so that `outfitter render` can show it.
fn take_name(item: &mut Value) -> String {
    take_annotation(item, NAME_ANNOTATION)
        .as_ref()
        .unwrap_or(&item["metadata"]["name"])
        .as_str()
        .unwrap_or_default()
        .into()
}

/// The outer `None` if the item says nothing.
#[expect(
    clippy::option_option,
    reason = "Unspecified, written out, resets what an earlier step said"
)]
fn take_readiness(item: &mut Value) -> Result<Option<Option<bool>>, String> {
    let read = |written: Value| {
        let known = [Some(true), Some(false), None]
            .into_iter()
            .find(|ready| written == readiness(*ready));
        known.ok_or_else(|| {
            format!("invalid {READY_ANNOTATION:?} annotation value {written}: must be True, False, or Unspecified")
        })
    };
    take_annotation(item, READY_ANNOTATION)
        .map(read)
        .transpose()
}

fn take_annotation(item: &mut Value, key: &str) -> Option<Value> {
    let value = remove(item, "/metadata/annotations", key)?;
    if item["metadata"]["annotations"]
        .as_object()
        .is_some_and(Map::is_empty)
    {
        remove(item, "/metadata", "annotations");
    }
    Some(value)
}

fn remove(item: &mut Value, parent: &str, field: &str) -> Option<Value> {
    item.pointer_mut(parent)?.as_object_mut()?.remove(field)
}

fn describe(item: &Value) -> String {
    format!(
        "{}/{}",
        item["kind"].as_str().unwrap_or_default(),
        item["metadata"]["name"].as_str().unwrap_or_default()
    )
}

fn fields(object: Value) -> Map<String, Value> {
    if let Value::Object(fields) = object {
        fields
    } else {
        Map::new()
    }
}

/// Writes each leaf of `item` at its path. Lists merge by index and never shrink; an empty map or list writes nothing.
fn patch(object: &mut Value, item: &Value) {
    match item {
        _ if !has_leaf(item) => {}
        Value::Object(fields) => {
            if !object.is_object() {
                *object = Map::new().into();
            }
            fields
                .iter()
                .filter(|(_, field)| has_leaf(field))
                .for_each(|(key, field)| patch(&mut object[key], field));
        }
        Value::Array(items) => {
            let mut list = object
                .as_array_mut()
                .map(std::mem::take)
                .unwrap_or_default();
            list.resize(
                list.len()
                    .max(items.iter().rposition(has_leaf).map_or(0, |last| last + 1)),
                Value::Null,
            );
            list.iter_mut()
                .zip(items)
                .for_each(|(old, new)| patch(old, new));
            *object = list.into();
        }
        leaf => object.clone_from(leaf),
    }
}

fn has_leaf(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().any(has_leaf),
        Value::Array(items) => items.iter().any(has_leaf),
        _ => true,
    }
}

#[cfg(test)]
pub(super) mod tests;
