//! Field managers and server-side apply, for objects whose lists are atomic. Only values are owned,
//! where a real server also tracks who owns a nested map of a custom kind.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::manifests::With;

type Path = Vec<String>;

/// Who owns which fields, and whether by `Apply` or by `Update`.
struct Entry {
    manager: String,
    operation: String,
    fields: BTreeSet<Path>,
}

/// What a forced apply makes of `old`, which is null for a new object.
pub fn apply(old: &Value, manifest: Value, manager: &str) -> Value {
    let wanted = fields(&manifest);
    let entries = entries(old);
    let mut new = old.clone();
    let (ours, others): (Vec<_>, Vec<_>) = entries.iter().partition(|it| it.is(manager, "Apply"));
    for dropped in ours
        .iter()
        .flat_map(|entry| entry.fields.difference(&wanted))
    {
        if !others.iter().any(|other| other.fields.contains(dropped)) {
            new = new.with(
                dropped
                    .iter()
                    .rfold(Value::Null, |inner, key| json!({key: inner})),
            );
        }
    }
    book(
        old,
        new.with(manifest),
        entries,
        (manager, "Apply"),
        |fields, _| *fields = wanted,
    )
}

/// Books a create or a patch that has turned `old` into `new`.
pub fn update(old: &Value, new: Value, manager: &str) -> Value {
    let entries = entries(&new);
    let present = fields(&new);
    book(old, new, entries, (manager, "Update"), |fields, changed| {
        fields.extend(changed & &present);
    })
}

fn book(
    old: &Value,
    mut new: Value,
    mut entries: Vec<Entry>,
    (manager, operation): (&str, &str),
    claim: impl FnOnce(&mut BTreeSet<Path>, &BTreeSet<Path>),
) -> Value {
    new["metadata"]
        .as_object_mut()
        .unwrap()
        .retain(|_, field| *field != json!({}));
    let differs = |path: &Path| {
        let [old, new] =
            [old, &new].map(|object| path.iter().fold(object, |value, key| &value[key]));
        old != new
    };
    let changed: BTreeSet<_> = fields(old)
        .into_iter()
        .chain(fields(&new))
        .filter(differs)
        .collect();
    for entry in &mut entries {
        entry.fields.retain(|path| !changed.contains(path));
    }
    if !entries.iter().any(|entry| entry.is(manager, operation)) {
        entries.push(Entry {
            manager: manager.into(),
            operation: operation.into(),
            fields: BTreeSet::new(),
        });
    }
    claim(
        &mut entries
            .iter_mut()
            .find(|entry| entry.is(manager, operation))
            .unwrap()
            .fields,
        &changed,
    );
    let entries = entries.iter().filter(|entry| !entry.fields.is_empty());
    new["metadata"]["managedFields"] = entries
        .map(|entry| entry.to_json(&new["apiVersion"]))
        .collect();
    new
}

impl Entry {
    fn is(&self, manager: &str, operation: &str) -> bool {
        self.manager == manager && self.operation == operation
    }

    fn to_json(&self, api_version: &Value) -> Value {
        let mut entry = json!({
            "manager": self.manager, "operation": self.operation, "apiVersion": api_version,
            "time": "2026-01-02T03:04:05Z", "fieldsType": "FieldsV1",
        });
        for path in &self.fields {
            *path.iter().fold(&mut entry["fieldsV1"], |tree, key| {
                &mut tree[format!("f:{key}")]
            }) = json!({});
        }
        entry
    }
}

fn entries(object: &Value) -> Vec<Entry> {
    let entry = |entry: &Value| {
        let [manager, operation] =
            ["manager", "operation"].map(|it| entry[it].as_str().unwrap().into());
        let plain = |path: Path| {
            path.iter()
                .map(|key| key.trim_start_matches("f:").to_owned())
                .collect()
        };
        Entry {
            manager,
            operation,
            fields: leaves(&entry["fieldsV1"]).into_iter().map(plain).collect(),
        }
    };
    object["metadata"]["managedFields"]
        .as_array()
        .into_iter()
        .flatten()
        .map(entry)
        .collect()
}

/// The fields that a manager can own.
fn fields(object: &Value) -> BTreeSet<Path> {
    let is_ownable = |path: &Path| match &path[..] {
        [] => false,
        [top] => !["apiVersion", "kind"].contains(&top.as_str()),
        [top, part, ..] => top != "metadata" || ["labels", "annotations"].contains(&part.as_str()),
    };
    leaves(object).into_iter().filter(is_ownable).collect()
}

fn leaves(value: &Value) -> Vec<Path> {
    let Some(map) = value.as_object().filter(|map| !map.is_empty()) else {
        return vec![Path::new()];
    };
    let below = |(key, inner): (&String, _)| {
        let key = key.clone();
        leaves(inner)
            .into_iter()
            .map(move |path| [key.clone()].into_iter().chain(path).collect())
    };
    map.iter().flat_map(below).collect()
}
