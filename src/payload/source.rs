//! Reads the manifests in a source, which is a ConfigMap or Secret, or in a file.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::documents::ParsedDocument;
use super::limits::{Budget, MAX_BYTES, MAX_EXPANDED_BYTES, MAX_OBJECTS};
use super::{
    Hook, Manifest, ObjectError, Sensitivity, SourceError, TextError, TextProblem, documents,
};

/// The `data` of a ConfigMap or Secret, in the order in which it is hashed and read.
pub type Values = BTreeMap<String, Vec<u8>>;

/// Every manifest of a source, or the key and line of the first that is wrong.
///
/// If the source is confidential, so is each manifest: no message then repeats what an API server
/// says about it.
pub fn parse(values: &Values, sensitivity: Sensitivity) -> Result<Vec<Arc<Manifest>>, SourceError> {
    let mut bytes = 0;
    parse_with(values, |object| {
        let manifest = Manifest::new(object, sensitivity)?;
        bytes += manifest.body.len();
        if bytes > MAX_EXPANDED_BYTES {
            return Err(ObjectError::ExpandsTooFar);
        }
        Ok(Arc::new(manifest))
    })
}

/// Like [`parse`], where `make` checks and converts each object.
pub fn parse_with<T>(
    values: &Values,
    mut make: impl FnMut(Value) -> Result<T, ObjectError>,
) -> Result<Vec<T>, SourceError> {
    // A placeholder must not count as delivered, or ApplyOnce would never send what fills it.
    if values.values().all(|value| value.trim_ascii().is_empty()) {
        return Err(SourceError::Empty);
    }
    if values.values().map(Vec::len).sum::<usize>() > MAX_BYTES {
        return Err(SourceError::TooLarge);
    }
    let mut objects = Vec::new();
    let mut budget = Budget::default();
    for (key, bytes) in values {
        read_into(bytes, &mut make, &mut budget, &mut objects).map_err(|error| {
            SourceError::InvalidValue {
                key: key.clone(),
                error,
            }
        })?;
    }
    Ok(objects.into_iter().map(|(_, object)| object).collect())
}

/// The manifests of one file, each with the line on which its document starts.
pub fn read(bytes: &[u8]) -> Result<Vec<(usize, Manifest)>, TextError> {
    read_with(bytes, |object| {
        Ok(Manifest::new(object, Sensitivity::Public)?)
    })
}

/// Like [`read`], where `make` checks and converts each object.
pub fn read_with<T>(
    bytes: &[u8],
    mut make: impl FnMut(Value) -> Result<T, ObjectError>,
) -> Result<Vec<(usize, T)>, TextError> {
    let mut objects = Vec::new();
    read_into(bytes, &mut make, &mut Budget::default(), &mut objects)?;
    Ok(objects)
}

fn read_into<T>(
    bytes: &[u8],
    make: &mut impl FnMut(Value) -> Result<T, ObjectError>,
    budget: &mut Budget,
    objects: &mut Vec<(usize, T)>,
) -> Result<(), TextError> {
    // An error in the syntax is reported ahead of an object that is refused further up.
    let mut taken = Ok(());
    documents::read(bytes, budget, |ParsedDocument { line, value }| {
        if taken.is_ok() {
            taken = flatten(line, value, make, objects)
                .map_err(|problem| TextError::new(line, problem));
        }
    })?;
    taken
}

/// Adds the document's object, or the items of a `List`.
fn flatten<T>(
    line: usize,
    mut document: Value,
    make: &mut impl FnMut(Value) -> Result<T, ObjectError>,
    objects: &mut Vec<(usize, T)>,
) -> Result<(), TextProblem> {
    let Some(item_kind) = item_kind(&document) else {
        objects.push((line, make(document)?));
        if objects.len() > MAX_OBJECTS {
            return Err(TextProblem::TooManyObjects);
        }
        return Ok(());
    };
    let items = match document["items"].take() {
        Value::Array(items) => items,
        Value::Null => Vec::new(),
        _ => return Err(TextProblem::ItemsNotAList),
    };
    let hook = Hook::of(&document).filter(Hook::is_withheld);
    for (index, mut item) in items.into_iter().enumerate() {
        if let Some(hook) = &hook {
            hook.pass_to(&mut item);
        }
        // The items of a typed list, such as a ConfigMapList, may leave their type to it.
        if !item_kind.is_empty()
            && let Some(fields) = item.as_object_mut()
        {
            fields
                .entry("kind")
                .or_insert_with(|| item_kind.as_str().into());
            fields
                .entry("apiVersion")
                .or_insert_with(|| document["apiVersion"].clone());
        }
        flatten(line, item, make, objects).map_err(|problem| TextProblem::InListItem {
            number: index + 1,
            problem: problem.into(),
        })?;
    }
    Ok(())
}

/// The kind of a list's items: `ConfigMap` for a `ConfigMapList`, and empty for a plain `List`.
/// `None` if the document is no list, which a custom kind such as `AllowList` without `items` is
/// not.
fn item_kind(document: &Value) -> Option<String> {
    document.get("items")?;
    Some(document["kind"].as_str()?.strip_suffix("List")?.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(text: &str) -> Result<Vec<String>, SourceError> {
        let manifests = parse(
            &[("a.yaml".into(), text.into()), ("empty".into(), Vec::new())].into(),
            Sensitivity::Public,
        )?;
        Ok(manifests
            .iter()
            .map(|manifest| manifest.identity.to_string())
            .collect())
    }

    #[test]
    fn lists_are_expanded() {
        let list = "
kind: List
apiVersion: v1
items:
- {apiVersion: v1, kind: Namespace, metadata: {name: a, namespace: stray}}
- {apiVersion: v1, kind: ConfigMapList, items: [{metadata: {name: b}}]}
- {apiVersion: v1, kind: List, items: null}
- {apiVersion: example.org/v1, kind: AllowList, metadata: {name: c}}";
        assert_eq!(
            names(list).unwrap(),
            ["Namespace a", "ConfigMap default/b", "AllowList c"]
        );
    }

    #[test]
    fn what_is_no_object_is_named_by_key_and_line() {
        for (text, expected) in [
            (
                "# one\n\nkind: Pod\nmetadata: {name: a}",
                "key a.yaml, line 3: the object has no apiVersion",
            ),
            (
                "---\n- a\n- b",
                "key a.yaml, line 2: expected a Kubernetes object, found a list",
            ),
            (
                "some text",
                "key a.yaml, line 1: expected a Kubernetes object, found a single value",
            ),
            ("[\n{}]", "key a.yaml, line 2: the object has no apiVersion"),
            (
                "kind: List\nitems: [{apiVersion: v1, kind: Pod}]",
                "key a.yaml, line 1: item 1: the object has no metadata.name",
            ),
            (" \n", "its data is empty"),
        ] {
            assert_eq!(names(text).unwrap_err().to_string(), expected);
        }
    }

    #[test]
    fn a_source_past_a_limit_is_refused() {
        let aliases = format!(
            "apiVersion: v1\nkind: Pod\nmetadata: {{name: a}}\na: &a {}\nb: [{}]",
            "x".repeat(10_000),
            "*a,".repeat(400)
        );
        let error = names(&aliases).unwrap_err().to_string();
        assert!(error.contains("expand past the limit of 3 MiB"), "{error}");
        assert!(
            names(&"#".repeat(MAX_BYTES + 1))
                .unwrap_err()
                .to_string()
                .contains("limit of 8 MiB")
        );
        let list = format!(
            "apiVersion: v1\nkind: PodList\nitems: [{}]",
            "{metadata: {name: a}},".repeat(10_001)
        );
        assert!(
            names(&list)
                .unwrap_err()
                .to_string()
                .contains("limit of 10000")
        );
    }
}
