//! YAML that kubectl reads back with the same meaning.

use serde_json::Value;

use super::scalar;

/// Writes `value` as YAML.
///
/// serde_yaml follows YAML 1.2, and leaves strings such as `yes` or `1_000` unquoted. kubectl
/// follows YAML 1.1, and would read those as a boolean and a number. serde_yaml cannot be told to
/// quote a string, so each such string is first wrapped in a marker that occurs nowhere else in the
/// value. In the output, the markers are replaced with quotes.
///
/// Only YAML 1.1 takes U+2028 and U+2029 for line breaks, so they are escaped. serde_yaml does that
/// in a string with a control character, so a marked one is added, and taken out of the output.
pub fn to_yaml(value: &Value) -> Result<String, serde_yaml::Error> {
    print(value, &['\u{2028}', '\u{2029}'])
}

/// Like [`to_yaml`], without escaping U+2028 and U+2029, which would change the stored hashes of
/// `CompositionRevisions`. It is not to be read back.
pub fn to_hashed_yaml(value: &Value) -> Result<String, serde_yaml::Error> {
    print(value, &[])
}

fn print(value: &Value, escaped: &[char]) -> Result<String, serde_yaml::Error> {
    let json = value.to_string();
    let marker = (0..=json.len())
        .map(|number| format!("QUOTE{number}X"))
        .find(|marker| !json.contains(marker));
    let marker = marker.unwrap_or_default();
    let yaml = serde_yaml::to_string(&marked(value, &marker, escaped))?;
    Ok(yaml
        .replace(&format!(r"{marker}\0"), "")
        .replace(&marker, "'"))
}

/// `value`, with `marker` on each key and string that needs quotes or escapes.
fn marked(value: &Value, marker: &str, escaped: &[char]) -> Value {
    let mark = |text: &String| match scalar::resolve(text) {
        _ if text.contains(escaped) => format!("{text}{marker}\0"),
        Ok(Value::String(_)) if text != "<<" => text.clone(),
        _ => format!("{marker}{text}{marker}"),
    };
    match value {
        Value::String(plain) => mark(plain).into(),
        Value::Array(items) => items
            .iter()
            .map(|item| marked(item, marker, escaped))
            .collect(),
        Value::Object(fields) => fields
            .iter()
            .map(|(key, field)| (mark(key), marked(field, marker, escaped)))
            .collect(),
        other => other.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::payload::documents::read_yaml;

    #[test]
    fn unicode_line_breaks_read_the_same_in_both_versions_of_yaml() {
        let value = json!({"data": {"a\u{2028}b": ["one\u{2029}two\n", "\u{85}", "yes"]}});
        let printed = to_yaml(&value).unwrap();
        assert!(printed.is_ascii(), "{printed}");
        assert_eq!(read_yaml(printed.as_bytes()).unwrap(), [value]);
    }
}
