//! YAML that kubectl reads back with the same meaning.

use serde_json::Value;

use super::scalar;

/// Writes `value` as YAML.
///
/// serde_yaml follows YAML 1.2, and leaves strings such as `yes` or `1_000` unquoted. kubectl
/// follows YAML 1.1, and would read those as a boolean and a number. serde_yaml cannot be told to
/// quote a string, so each such string is first wrapped in a marker that occurs nowhere else in the
/// value. In the output, the markers are replaced with quotes.
pub fn to_yaml(value: &Value) -> Result<String, serde_yaml::Error> {
    let json = value.to_string();
    let marker = (0..=json.len())
        .map(|number| format!("QUOTE{number}X"))
        .find(|marker| !json.contains(marker));
    let marker = marker.unwrap_or_default();
    Ok(serde_yaml::to_string(&marked(value, &marker))?.replace(&marker, "'"))
}

/// `value`, with `marker` around each key and string that needs quotes.
fn marked(value: &Value, marker: &str) -> Value {
    let mark = |text: &String| match scalar::resolve(text) {
        Ok(Value::String(_)) if text != "<<" => text.clone(),
        _ => format!("{marker}{text}{marker}"),
    };
    match value {
        Value::String(plain) => mark(plain).into(),
        Value::Array(items) => items.iter().map(|item| marked(item, marker)).collect(),
        Value::Object(fields) => fields
            .iter()
            .map(|(key, field)| (mark(key), marked(field, marker)))
            .collect(),
        other => other.clone(),
    }
}
