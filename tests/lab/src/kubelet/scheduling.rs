//! Which nodes a Pod may run on, by its node selector and its required node affinity.

use serde_json::{Value, json};

use super::items;

pub fn fits(pod: &Value, node: &Value) -> bool {
    let spec = &pod["spec"];
    let has_selected_labels = spec["nodeSelector"]
        .as_object()
        .into_iter()
        .flatten()
        .all(|(key, value)| node["metadata"]["labels"][key] == *value);
    let affinity =
        &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let terms = items(&affinity["nodeSelectorTerms"]);
    has_selected_labels && (terms.is_empty() || terms.iter().any(|term| matches(term, node)))
}

fn matches(term: &Value, node: &Value) -> bool {
    let all_hold = |requirements: &Value, values: &Value| {
        items(requirements)
            .iter()
            .all(|requirement| holds(requirement, values))
    };
    // The DaemonSet controller pins each Pod to its node by this field.
    let fields = json!({"metadata.name": node["metadata"]["name"]});
    all_hold(&term["matchExpressions"], &node["metadata"]["labels"])
        && all_hold(&term["matchFields"], &fields)
}

fn holds(requirement: &Value, values: &Value) -> bool {
    let value = &values[requirement["key"].as_str().unwrap()];
    let is_listed = items(&requirement["values"]).contains(value);
    match requirement["operator"].as_str() {
        Some("In") => is_listed,
        Some("NotIn") => !is_listed,
        Some("Exists") => !value.is_null(),
        Some("DoesNotExist") => value.is_null(),
        // `Gt` and `Lt` are not modelled.
        _ => false,
    }
}
