//! Field sets: the trees in which `managedFields` names what a manager owns.
//!
//! Their keys, or *steps*, name a field (`f:spec`) or a list item, by its keys (`k:{"port":80}`),
//! its value (`v:"a"`) or its index (`i:0`).

use serde_json::{Map, Value};

pub type Fields = Map<String, Value>;

/// The step by which a manager owns a map or list item itself, beside what is in it.
pub const ITSELF: &str = ".";

pub fn field_step(name: &str) -> String {
    format!("f:{name}")
}

pub fn is_field(step: &str) -> bool {
    step.starts_with("f:")
}

/// The steps of a field set that lead further down, each with the set below it.
pub fn steps(fields: &Fields) -> impl Iterator<Item = (&String, &Value)> {
    fields.iter().filter(|(step, _)| *step != ITSELF)
}

/// The field set below a step. `None` if the set ends there.
pub fn children(below: &Value) -> Option<&Fields> {
    below.as_object().filter(|fields| !fields.is_empty())
}

/// The field or list item of `value` that a step names, if it has one.
pub fn child<'v>(value: &'v Value, step: &str) -> Option<&'v Value> {
    match step.strip_prefix("f:") {
        Some(name) => value.get(name),
        None => value.get(position(value, step)?),
    }
}

/// The index of the list item that a step names, if the list has one.
pub fn position(list: &Value, step: &str) -> Option<usize> {
    let items = list.as_array()?;
    let (prefix, json) = step.split_once(':')?;
    let selector: Value = json.parse().ok()?;
    match (prefix, &selector) {
        ("k", Value::Object(keys)) => items.iter().position(|item| has_keys(item, keys)),
        ("v", _) => items.iter().position(|item| *item == selector),
        _ => usize::try_from(selector.as_u64()?)
            .ok()
            .filter(|index| *index < items.len()),
    }
}

/// A manifest may leave out a key that has a default. That of a port's protocol is known.
fn has_keys(item: &Value, keys: &Map<String, Value>) -> bool {
    keys.iter().all(|(key, value)| match &item[key] {
        Value::Null => key != "protocol" || value == "TCP",
        given => given == value,
    })
}

/// The fields by which a step names a list item. Empty for any other step.
pub fn key_names(step: &str) -> Vec<String> {
    let keys = step.strip_prefix("k:").map(serde_json::from_str::<Fields>);
    let keys = keys.and_then(Result::ok).unwrap_or_default();
    keys.into_iter().map(|(name, _)| name).collect()
}

/// For each item of a list, the step of `fields` that names it, if one does.
pub fn item_steps<'f>(list: &Value, fields: &'f Fields) -> Vec<Option<&'f String>> {
    let mut found = vec![None; list.as_array().map_or(0, Vec::len)];
    for (step, _) in steps(fields) {
        if let Some(index) = position(list, step) {
            found[index] = Some(step);
        }
    }
    found
}

/// The field set that has just the end of this path.
pub fn of_path(path: &[String]) -> Fields {
    let wrap = |inside: Fields, step: &String| Fields::from_iter([(step.clone(), inside.into())]);
    path.iter().rev().fold(Fields::new(), wrap)
}

/// Whether a field set has the end of the path, or something below it.
pub fn has(fields: &Fields, path: &[String]) -> bool {
    (path.iter())
        .try_fold(fields, |fields, step| fields.get(step)?.as_object())
        .is_some()
}

/// Takes the end of the path out of a field set, with all that is below it, and returns that.
pub fn take_out(fields: &mut Fields, path: &[String]) -> Option<Fields> {
    let (step, rest) = path.split_first()?;
    let found = if rest.is_empty() {
        fields.remove(step)?
    } else {
        let inside = fields.get_mut(step)?.as_object_mut()?;
        let found = take_out(inside, rest)?;
        // An empty set would mean that the manager owns the parent itself.
        if inside.is_empty() {
            fields.remove(step);
        }
        found.into()
    };
    Some(Fields::from_iter([(step.clone(), found)]))
}

/// Adds the field set `from` to `into`.
pub fn union(into: &mut Fields, from: Fields) {
    for (name, value) in from {
        match (into.get_mut(&name), value) {
            (Some(Value::Object(ours)), Value::Object(theirs)) => {
                // Ownership of the field itself is written `{}` if the set has nothing below it,
                // and as the key `"."` if it has.
                if ours.is_empty() != theirs.is_empty() {
                    ours.insert(ITSELF.into(), Fields::new().into());
                }
                union(ours, theirs);
            }
            (_, value) => {
                into.insert(name, value);
            }
        }
    }
}
