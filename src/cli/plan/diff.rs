//! What differs between two states of an object, field by field.
//!
//! Only the fields that change appear, so clusters that differ elsewhere still share one diff.

use serde_json::Value;
use similar::TextDiff;

use crate::apply::{LAST_APPLIED, Preview, marks};
use crate::payload::{Sensitivity, to_yaml};

const MASK: &str = "(hidden)";
const CONTEXT_LINES: usize = 2;
/// The server counts a DaemonSet's templates in this annotation, so it differs between clusters.
const TEMPLATE_GENERATION: &str = "deprecated.daemonset.template.generation";

/// The diff, which is empty if nothing differs that a user has written. A line starts with `-`, `+`
/// or a space, or names a field.
pub fn lines(
    Preview {
        mut before,
        mut after,
        sensitivity,
    }: Preview,
) -> Vec<String> {
    remove_bookkeeping(&mut before);
    remove_bookkeeping(&mut after);
    let mut lines = Vec::new();
    if before.is_null() {
        let shown = if sensitivity.is_confidential() {
            masked(&after)
        } else {
            after
        };
        lines.extend(text(&shown).lines().map(|line| format!("+ {line}")));
    } else {
        compare("", &before, &after, sensitivity, &mut lines);
    }
    lines
}

/// Leaves out the fields that the server and the daemon keep for themselves.
fn remove_bookkeeping(object: &mut Value) {
    let bookkeeping: [(&str, &[&str]); 4] = [
        ("", &["status"]),
        (
            "/metadata",
            &[
                "managedFields",
                "resourceVersion",
                "generation",
                "uid",
                "creationTimestamp",
            ],
        ),
        ("/metadata/labels", &[marks::NAMESPACE]),
        (
            "/metadata/annotations",
            &[
                marks::OWNER,
                marks::ADOPTED,
                marks::VERSION,
                LAST_APPLIED,
                TEMPLATE_GENERATION,
            ],
        ),
    ];
    for (parent, names) in bookkeeping {
        if let Some(Value::Object(fields)) = object.pointer_mut(parent) {
            fields.retain(|name, _| !names.contains(&name.as_str()));
        }
    }
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.retain(|_, field| field.as_object().is_none_or(|inside| !inside.is_empty()));
    }
}

fn compare(
    path: &str,
    before: &Value,
    after: &Value,
    sensitivity: Sensitivity,
    lines: &mut Vec<String>,
) {
    match (before, after) {
        _ if before == after => {}
        (Value::Object(old), Value::Object(new)) => {
            for key in old
                .keys()
                .chain(new.keys().filter(|key| !old.contains_key(*key)))
            {
                let is_plain = key
                    .chars()
                    .all(|letter| letter.is_ascii_alphanumeric() || "-_".contains(letter));
                let below = if is_plain {
                    format!("{path}.{key}")
                } else {
                    format!("{path}[{key:?}]")
                };
                compare(&below, &before[key], &after[key], sensitivity, lines);
            }
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            for (index, (old, new)) in old.iter().zip(new).enumerate() {
                compare(&format!("{path}[{index}]"), old, new, sensitivity, lines);
            }
        }
        _ => {
            lines.push(format!("{}:", path.trim_start_matches('.')));
            if sensitivity.is_confidential() {
                let sides = [("-", before), ("+", after)]
                    .into_iter()
                    .filter(|(_, value)| !value.is_null());
                lines.extend(sides.map(|(sign, _)| format!("{sign} {MASK}")));
            } else {
                compare_texts(&text(before), &text(after), lines);
            }
        }
    }
}

fn compare_texts(before: &str, after: &str, lines: &mut Vec<String>) {
    let diff = TextDiff::configure()
        .timeout(std::time::Duration::from_secs(1))
        .diff_lines(before, after);
    for (index, hunk) in diff.grouped_ops(CONTEXT_LINES).iter().enumerate() {
        if index > 0 {
            lines.push("  ...".into());
        }
        let changes = hunk
            .iter()
            .flat_map(|operation| diff.iter_changes(operation));
        lines.extend(
            changes.map(|change| {
                format!("{} {}", change.tag(), change.value().trim_end_matches('\n'))
            }),
        );
    }
}

fn text(value: &Value) -> String {
    if value.is_null() {
        String::new()
    } else {
        to_yaml(value).unwrap_or_default()
    }
}

fn masked(value: &Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .iter()
            .map(|(key, field)| (key, masked(field)))
            .collect(),
        Value::Array(items) => items.iter().map(masked).collect(),
        _ => MASK.into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn between(before: Value, after: Value, sensitivity: Sensitivity) -> String {
        lines(Preview {
            before,
            after,
            sensitivity,
        })
        .join("\n")
    }

    #[test]
    fn only_what_a_user_has_written_differs() {
        let before = json!({
            "metadata": {"uid": "1"},
            "spec": {"ip": "a", "list": [{"x": 1}], "gone": true, "n": "1"},
            "status": 1,
        });
        let marked = json!({"uid": "1", "generation": 2, "labels": {marks::NAMESPACE: "n"}});
        let after = json!({
            "metadata": marked,
            "spec": {"ip": "a", "list": [{"x": 2}], "a.b": "new", "n": 1},
            "status": 2,
        });
        let expected = "spec.gone:\n- true\nspec.list[0].x:\n- 1\n+ 2\n\
            spec.n:\n- '1'\n+ 1\nspec[\"a.b\"]:\n+ new";
        assert_eq!(between(before, after, Sensitivity::Public), expected);
    }

    #[test]
    fn a_secret_shows_its_keys_and_no_value() {
        let secret = |value| json!({"data": {"key": value}, "list": [value]});
        assert_eq!(
            between(Value::Null, secret("HUSH"), Sensitivity::Confidential),
            "+ data:\n+   key: (hidden)\n+ list:\n+ - (hidden)"
        );
        let changed = between(secret("HUSH"), secret("HUSH2"), Sensitivity::Confidential);
        assert!(
            changed.starts_with("data.key:\n- (hidden)\n+ (hidden)") && !changed.contains("HUSH")
        );
    }
}
