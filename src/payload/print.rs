//! YAML that kubectl reads back as it was meant.

use serde_json::Value;

use super::scalar;

/// serde_yaml follows YAML 1.2, and leaves text such as `yes` or `1_000` bare. Such text is wrapped in a marker
/// first, which then becomes its quotes.
pub fn to_yaml(value: &Value) -> Result<String, serde_yaml::Error> {
    let json = value.to_string();
    let marker = (0..=json.len())
        .map(|number| format!("QUOTE{number}X"))
        .find(|marker| !json.contains(marker));
    let marker = marker.unwrap_or_default();
    Ok(serde_yaml::to_string(&marked(value, &marker))?.replace(&marker, "'"))
}

fn marked(value: &Value, marker: &str) -> Value {
    let text = |text: &String| match scalar::resolve(text) {
        Ok(Value::String(_)) if text != "<<" => text.clone(),
        _ => format!("{marker}{text}{marker}"),
    };
    match value {
        Value::String(plain) => text(plain).into(),
        Value::Array(items) => items.iter().map(|item| marked(item, marker)).collect(),
        Value::Object(fields) => fields
            .iter()
            .map(|(key, field)| (text(key), marked(field, marker)))
            .collect(),
        other => other.clone(),
    }
}
