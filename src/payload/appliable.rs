//! Restating what kubectl takes in a manifest and server-side apply does not.
//!
//! This happens as a manifest is sent, since its digest is stored and must not change.

use serde_json::Value;

use super::{Identity, Sensitivity};

/// Where an object has metadata: its own, and that of its templates.
const METADATA: [&str; 4] = [
    "/metadata",
    "/spec/template/metadata",
    "/spec/jobTemplate/metadata",
    "/spec/jobTemplate/spec/template/metadata",
];

/// A container defines a variable twice, and its meaning needs both definitions.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum RepeatedVariable {
    #[error("the variable {0} is defined twice, and a $({0}) needs both definitions; rename one")]
    Named(String),
    #[error(
        "the variable env[{0}] is defined again, and a $(…) needs both definitions; rename one"
    )]
    Confidential(usize),
}

/// Whether [`make_appliable`] would change the object, or refuse it.
pub(super) fn needs_restating(object: &Value, identity: &Identity) -> bool {
    let has_blank = |pointer: &&str| {
        let fields = object.pointer(pointer).and_then(Value::as_object);
        fields.is_some_and(|fields| fields.iter().any(|(name, value)| is_blank(name, value)))
    };
    let has_repeats = |pod: &Value| {
        let mut restated = pod.clone();
        drop_repeats(&mut restated, Sensitivity::Public).is_err() || restated != *pod
    };
    METADATA.iter().any(has_blank)
        || pod_spec(identity)
            .and_then(|pointer| object.pointer(pointer))
            .is_some_and(has_repeats)
}

pub(super) fn make_appliable(
    object: &mut Value,
    identity: &Identity,
    sensitivity: Sensitivity,
) -> Result<(), RepeatedVariable> {
    for pointer in METADATA {
        if let Some(Value::Object(fields)) = object.pointer_mut(pointer) {
            fields.retain(|name, value| !is_blank(name, value));
        }
    }
    match pod_spec(identity).and_then(|pointer| object.pointer_mut(pointer)) {
        Some(pod) => drop_repeats(pod, sensitivity),
        None => Ok(()),
    }
}

/// Applying `annotations: null` or `{}` claims the map, so that anyone's annotation is drift.
fn is_blank(name: &str, value: &Value) -> bool {
    matches!(name, "annotations" | "labels")
        && (value.is_null() || value.as_object().is_some_and(serde_json::Map::is_empty))
}

/// Where a built-in kind has its Pod's spec.
fn pod_spec(identity: &Identity) -> Option<&'static str> {
    match (identity.group.as_str(), identity.kind.as_str()) {
        ("", "Pod") => Some("/spec"),
        ("", "PodTemplate") => Some("/template/spec"),
        ("batch", "CronJob") => Some("/spec/jobTemplate/spec/template/spec"),
        ("apps", _) | ("batch", "Job") | ("", "ReplicationController") => {
            Some("/spec/template/spec")
        }
        _ => None,
    }
}

/// An apply refuses two list items with one key, which a create lets through.
fn drop_repeats(pod: &mut Value, sensitivity: Sensitivity) -> Result<(), RepeatedVariable> {
    for list in ["imagePullSecrets", "hostAliases"] {
        drop_equal_items(items_mut(pod, list));
    }
    if let Some(aliases) = items_mut(pod, "hostAliases") {
        join_aliases(aliases);
    }
    for list in ["containers", "initContainers"] {
        for container in items_mut(pod, list).into_iter().flatten() {
            drop_equal_items(items_mut(container, "ports"));
            if let Some(variables) = items_mut(container, "env") {
                drop_repeated_variables(variables, sensitivity)?;
            }
        }
    }
    Ok(())
}

fn items_mut<'v>(parent: &'v mut Value, list: &str) -> Option<&'v mut Vec<Value>> {
    parent.get_mut(list)?.as_array_mut()
}

fn drop_equal_items(items: Option<&mut Vec<Value>>) {
    if let Some(items) = items {
        let mut seen = std::collections::HashSet::new();
        items.retain(|item| seen.insert(item.to_string()));
    }
}

/// Moves the names of each later alias of an address into the first.
fn join_aliases(aliases: &mut Vec<Value>) {
    let mut firsts = std::collections::HashMap::new();
    for mut alias in std::mem::take(aliases) {
        let first = *firsts
            .entry(alias["ip"].to_string())
            .or_insert(aliases.len());
        let names = (aliases.get_mut(first)).and_then(|first| items_mut(first, "hostnames"));
        match names.zip(items_mut(&mut alias, "hostnames")) {
            Some((names, more)) => names.append(more),
            None => aliases.push(alias),
        }
    }
}

/// The container sees the last definition of a variable, and a `$(NAME)` in another variable sees
/// the last one before it.
fn drop_repeated_variables(
    variables: &mut Vec<Value>,
    sensitivity: Sensitivity,
) -> Result<(), RepeatedVariable> {
    struct Definition {
        index: usize,
        is_referred_to: bool,
    }
    let mut latest = std::collections::HashMap::<&str, Definition>::new();
    let mut is_kept = vec![true; variables.len()];
    for (index, variable) in variables.iter().enumerate() {
        let references = references(variable["value"].as_str().unwrap_or_default());
        for name in &references {
            if let Some(definition) = latest.get_mut(name.as_str()) {
                definition.is_referred_to = true;
            }
        }
        let Some(name) = variable["name"].as_str() else {
            continue;
        };
        match latest.get(name) {
            None => {}
            Some(earlier) if !earlier.is_referred_to => is_kept[earlier.index] = false,
            Some(earlier) if variables[earlier.index] == *variable && references.is_empty() => {
                is_kept[index] = false;
                continue;
            }
            Some(earlier) if sensitivity.is_confidential() => {
                return Err(RepeatedVariable::Confidential(earlier.index));
            }
            Some(_) => return Err(RepeatedVariable::Named(name.into())),
        }
        let definition = Definition {
            index,
            is_referred_to: false,
        };
        latest.insert(name, definition);
    }
    let mut is_kept = is_kept.into_iter();
    variables.retain(|_| is_kept.next() == Some(true));
    Ok(())
}

/// The names in the `$(NAME)`s of a value. `$$` is an escaped `$`.
fn references(value: &str) -> Vec<String> {
    let unescaped = value.replace("$$", " ");
    let names = unescaped.split("$(").skip(1);
    names
        .filter_map(|rest| Some(rest.split_once(')')?.0.to_owned()))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::payload::Manifest;

    fn sent(template: &Value, sensitivity: Sensitivity) -> Result<Value, RepeatedVariable> {
        let object = json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "a"},
            "spec": {"template": template},
        });
        let manifest = Manifest::new(object, sensitivity).unwrap();
        let body = manifest.appliable(manifest.body.clone())?;
        Ok(serde_json::from_slice::<Value>(&body).unwrap()["spec"]["template"].take())
    }

    fn with_variables(variables: &str) -> Value {
        let pairs = variables.split(' ').map(|it| it.split_once('=').unwrap());
        let env: Value = pairs
            .map(|(name, value)| json!({"name": name, "value": value}))
            .collect();
        json!({"spec": {"containers": [{"env": env}]}})
    }

    #[test]
    fn a_repeated_variable_is_sent_once_with_the_same_meaning() {
        for (written, applied) in [
            ("A=1 B=x A=2 A=3", "B=x A=3"),
            ("A=1 A=2 B=$(A)", "A=2 B=$(A)"),
            ("A=1 B=$(A) A=1", "A=1 B=$(A)"),
            ("A=1 B=$$(A) A=2", "B=$$(A) A=2"),
            ("B=$(A) A=1 A=$(B)", "B=$(A) A=$(B)"),
        ] {
            let sent = sent(&with_variables(written), Sensitivity::Public);
            assert_eq!(sent, Ok(with_variables(applied)), "{written}");
        }
    }

    #[test]
    fn a_reference_that_needs_both_definitions_is_refused() {
        for written in ["A=1 B=$(A) A=2", "A=1 A=$(A):2"] {
            let refusal = |sensitivity| sent(&with_variables(written), sensitivity).unwrap_err();
            assert_eq!(
                refusal(Sensitivity::Public),
                RepeatedVariable::Named("A".into())
            );
            assert_eq!(
                refusal(Sensitivity::Confidential),
                RepeatedVariable::Confidential(0)
            );
        }
    }

    #[test]
    fn the_aliases_of_one_address_are_joined() {
        let alias = |ip: &str, names: &[&str]| json!({"ip": ip, "hostnames": names});
        let written = [alias("1", &["a"]), alias("2", &["b"]), alias("1", &["c"])];
        let sent = sent(
            &json!({"spec": {"hostAliases": written}}),
            Sensitivity::Public,
        );
        assert_eq!(
            sent.unwrap()["spec"]["hostAliases"],
            json!([alias("1", &["a", "c"]), alias("2", &["b"])])
        );
    }

    #[test]
    fn blank_maps_of_metadata_and_equal_items_are_left_out() {
        let secret = json!({"name": "registry"});
        let written = json!({
            "metadata": {"annotations": null, "labels": {}},
            "spec": {"imagePullSecrets": [secret, secret], "nodeSelector": null},
        });
        assert_eq!(
            sent(&written, Sensitivity::Public).unwrap(),
            json!({"metadata": {}, "spec": {"imagePullSecrets": [secret], "nodeSelector": null}})
        );
    }
}
