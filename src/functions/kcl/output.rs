//! Turns a program's items into the desired state, as the step's target says. All of this is pure.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::input::{KclInput, KclTarget};
use super::meta::{self, MetaItemError};
use crate::apply::shape::merge;
use crate::functions::{FunctionRequest, FunctionResponse, PipelineResource, ResourceReadiness};
use crate::payload::whole_numbers;

const NAME_ANNOTATION: &str = "krm.kcl.dev/composition-resource-name";
const READY_ANNOTATION: &str = "krm.kcl.dev/ready";

/// Why the output of a program that ran cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum KclOutputError {
    #[error("the program's output cannot be read: {0}")]
    NotJson(serde_json::Error),
    #[error("the program's `items` is Undefined, and must be a list")]
    ItemsUndefined,
    #[error("the program's `items` must be a list")]
    ItemsNotAList,
    /// The first item has the number 1.
    #[error("item {number} of the program's output is not a map")]
    ItemNotAMap { number: usize },
    #[error(
        "multiple composed resources with name {name:?} returned: {first} and {second}; give each \
         its own metadata.name, or its own annotation {NAME_ANNOTATION}"
    )]
    DuplicateName {
        name: String,
        first: String,
        second: String,
    },
    #[error(
        "failed to match all resources, found {matched} / {total} patches; no desired resource \
         is named {first_unmatched:?}"
    )]
    UnmatchedPatch {
        matched: usize,
        total: usize,
        first_unmatched: String,
    },
    #[error(
        "invalid {READY_ANNOTATION:?} annotation value {written}: must be True, False, or \
         Unspecified"
    )]
    InvalidReadiness { written: Value },
    #[error(transparent)]
    Meta(#[from] MetaItemError),
}

/// The items in the engine's output, without the empty ones.
///
/// Each document is an item, unless there is only one and that is a list or has `items`.
pub fn items(output: &str) -> Result<Vec<Value>, KclOutputError> {
    let documents = serde_json::Deserializer::from_str(output).into_iter();
    let mut items = documents
        .collect::<Result<Vec<Value>, _>>()
        .map_err(KclOutputError::NotJson)?;
    if let [only] = &mut items[..]
        && let Some(list) = take_item_list(only)
    {
        // A program whose input is missing often yields `items = None`. That must not read as
        // "delete every composed resource".
        let Value::Array(listed) = list else {
            return Err(KclOutputError::ItemsNotAList);
        };
        items = listed;
    }
    items.retain(|item| !item.is_null() && !item.as_object().is_some_and(Map::is_empty));
    if let Some(index) = items.iter().position(|item| !item.is_object()) {
        return Err(KclOutputError::ItemNotAMap { number: index + 1 });
    }
    items.iter_mut().for_each(whole_numbers);
    Ok(items)
}

/// What should be the document's list of items. `None` if the document is itself an item.
fn take_item_list(document: &mut Value) -> Option<Value> {
    if document.is_array() {
        return Some(document.take());
    }
    document.get_mut("items").map(Value::take)
}

/// The composite that the earlier steps desire, with the `apiVersion` and `kind` of the observed.
pub fn desired_composite(request: &FunctionRequest<'_>) -> Value {
    let mut composite = fields(request.desired.composite.object.clone());
    for field in ["apiVersion", "kind"] {
        let observed = &request.observed.composite.object[field];
        composite.insert(field.into(), observed.clone());
    }
    composite.into()
}

pub fn respond(
    input: &KclInput,
    request: &FunctionRequest<'_>,
    items: Vec<Value>,
) -> Result<FunctionResponse, KclOutputError> {
    let mut response = FunctionResponse::unchanged(request);
    let desired = &mut response.desired;
    desired.composite.object = desired_composite(request);
    match input.target {
        KclTarget::Default => compose_by_kind(items, &mut response)?,
        KclTarget::Resources => compose_over_earlier(items, &mut desired.resources)?,
        KclTarget::Composite => {
            for item in &items {
                patch(&mut desired.composite.object, item);
            }
        }
        KclTarget::PatchDesired => patch_desired(items, &mut desired.resources)?,
        KclTarget::PatchResources => {
            for base in &input.resources {
                let resource = PipelineResource::new(base.object.clone().into());
                desired.resources.insert(base.name.clone(), resource);
            }
            patch_desired(items, &mut desired.resources)?;
        }
    }
    Ok(response)
}

/// The target `Default`. An item of the composite's own kind sets its status and readiness, a meta
/// item is an instruction, and any other item replaces the desired resource of its name.
fn compose_by_kind(
    items: Vec<Value>,
    response: &mut FunctionResponse,
) -> Result<(), KclOutputError> {
    let mut names = TakenNames::default();
    let mut instructions = Vec::new();
    for mut item in items {
        let composite = &mut response.desired.composite;
        let is_composite = item["apiVersion"] == composite.object["apiVersion"]
            && item["kind"] == composite.object["kind"];
        if is_composite {
            if let Some(ready) = take_readiness(&mut item)? {
                composite.ready = ready;
            }
            if item["status"].is_object() {
                merge(&mut composite.object["status"], item["status"].take());
            }
        } else if item["apiVersion"] == meta::API_VERSION {
            instructions.push(item);
        } else {
            let (name, resource) = names.named_resource(item)?;
            response.desired.resources.insert(name, resource);
        }
    }
    Ok(meta::follow(&instructions, response)?)
}

/// The target `Resources`. An item replaces only those top-level fields of an earlier step's
/// resource that it has itself.
fn compose_over_earlier(
    items: Vec<Value>,
    resources: &mut BTreeMap<String, PipelineResource>,
) -> Result<(), KclOutputError> {
    let mut names = TakenNames::default();
    for item in items {
        let (name, mut resource) = names.named_resource(item)?;
        if let Some(earlier) = resources.remove(&name) {
            let mut merged = fields(earlier.object);
            merged.extend(fields(resource.object));
            resource.object = merged.into();
        }
        resources.insert(name, resource);
    }
    Ok(())
}

/// The names that a step's items have taken in the pipeline, each with its item's `KIND/NAME`.
#[derive(Default)]
struct TakenNames(BTreeMap<String, String>);

impl TakenNames {
    /// Makes a composed resource of the item, unless an earlier item has the same name.
    fn named_resource(
        &mut self,
        mut item: Value,
    ) -> Result<(String, PipelineResource), KclOutputError> {
        let name = take_name(&mut item);
        let ready = take_readiness(&mut item)?.unwrap_or_default();
        if let Some(first) = self.0.insert(name.clone(), kind_and_name(&item)) {
            return Err(KclOutputError::DuplicateName {
                name,
                first,
                second: kind_and_name(&item),
            });
        }
        let mut resource = PipelineResource::new(item);
        resource.ready = ready;
        Ok((name, resource))
    }
}

/// Patches each item into the desired resource of its name. It cannot change which object that is.
fn patch_desired(
    items: Vec<Value>,
    resources: &mut BTreeMap<String, PipelineResource>,
) -> Result<(), KclOutputError> {
    let total = items.len();
    let mut unmatched = Vec::new();
    for mut item in items {
        let name = take_name(&mut item);
        let ready = take_readiness(&mut item)?;
        let Some(resource) = resources.get_mut(&name) else {
            unmatched.push(name);
            continue;
        };
        remove(&mut item, "", "apiVersion");
        remove(&mut item, "", "kind");
        remove(&mut item, "/metadata", "name");
        patch(&mut resource.object, &item);
        if let Some(ready) = ready {
            resource.ready = ready;
        }
    }
    match unmatched.first() {
        None => Ok(()),
        Some(first) => Err(KclOutputError::UnmatchedPatch {
            matched: total - unmatched.len(),
            total,
            first_unmatched: first.clone(),
        }),
    }
}

/// The item's name in the pipeline: its name annotation, which is removed, or `metadata.name`.
///
/// It is empty if the item has neither. Such an item is refused only when it is to be applied, so
/// that `outfitter render` can show it.
fn take_name(item: &mut Value) -> String {
    let annotation = take_annotation(item, NAME_ANNOTATION);
    let name = annotation.as_ref().unwrap_or(&item["metadata"]["name"]);
    name.as_str().unwrap_or_default().into()
}

/// Removes the item's readiness annotation. `None` if it has none. That differs from an explicit
/// `Unspecified`, which resets what an earlier step has decided.
fn take_readiness(item: &mut Value) -> Result<Option<ResourceReadiness>, KclOutputError> {
    let Some(written) = take_annotation(item, READY_ANNOTATION) else {
        return Ok(None);
    };
    match written.as_str() {
        Some("True") => Ok(Some(ResourceReadiness::True)),
        Some("False") => Ok(Some(ResourceReadiness::False)),
        Some("Unspecified") => Ok(Some(ResourceReadiness::Unspecified)),
        _ => Err(KclOutputError::InvalidReadiness { written }),
    }
}

/// Removes an annotation if the item has it, and then `metadata.annotations` if that is empty.
fn take_annotation(item: &mut Value, key: &str) -> Option<Value> {
    let value = remove(item, "/metadata/annotations", key)?;
    let annotations = item["metadata"]["annotations"].as_object();
    if annotations.is_some_and(Map::is_empty) {
        remove(item, "/metadata", "annotations");
    }
    Some(value)
}

/// Removes a field from the map at the JSON pointer `parent`, and returns it if it was there.
fn remove(item: &mut Value, parent: &str, field: &str) -> Option<Value> {
    item.pointer_mut(parent)?.as_object_mut()?.remove(field)
}

fn kind_and_name(item: &Value) -> String {
    let kind = item["kind"].as_str().unwrap_or_default();
    let name = item["metadata"]["name"].as_str().unwrap_or_default();
    format!("{kind}/{name}")
}

/// Empty if the value is not a map.
fn fields(object: Value) -> Map<String, Value> {
    match object {
        Value::Object(fields) => fields,
        _ => Map::new(),
    }
}

/// Writes each leaf of `item` at its path in `object`.
///
/// Lists merge by index and never shrink. An empty map or list writes nothing.
fn patch(object: &mut Value, item: &Value) {
    if !has_leaf(item) {
        return;
    }
    match item {
        Value::Object(fields) => {
            if !object.is_object() {
                *object = Map::new().into();
            }
            for (key, field) in fields {
                // Indexing adds the key, so it must not happen for a field that writes nothing.
                if has_leaf(field) {
                    patch(&mut object[key], field);
                }
            }
        }
        Value::Array(elements) => {
            let mut list = match object.take() {
                Value::Array(list) => list,
                _ => Vec::new(),
            };
            let last_written = elements.iter().rposition(has_leaf).unwrap_or_default();
            if list.len() <= last_written {
                list.resize(last_written + 1, Value::Null);
            }
            for (old, new) in list.iter_mut().zip(elements) {
                patch(old, new);
            }
            *object = list.into();
        }
        leaf => object.clone_from(leaf),
    }
}

/// Whether the value is, or holds, anything but maps and lists. Null counts as a leaf.
fn has_leaf(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().any(has_leaf),
        Value::Array(items) => items.iter().any(has_leaf),
        _ => true,
    }
}

#[cfg(test)]
pub(super) mod tests;
