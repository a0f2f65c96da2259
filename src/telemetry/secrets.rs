//! Hides known Secret values in a message that a user's program wrote.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

/// Hiding shorter values would blank out ordinary words.
const MIN_VALUE_BYTES: usize = 4;
/// A word of a value is hidden by itself if it is at least this long.
const MIN_WORD_BYTES: usize = 8;

/// Values that a user's program has been given, and may therefore put in a message of its own.
#[derive(Default)]
pub struct Secrets(BTreeSet<String>);

impl Secrets {
    /// Notes each value, in every form in which a message is likely to have it.
    pub fn extend<'v>(&mut self, values: impl IntoIterator<Item = &'v [u8]>) {
        for value in values {
            self.note(value);
        }
    }

    fn note(&mut self, value: &[u8]) {
        if value.len() < MIN_VALUE_BYTES {
            return;
        }
        // A message may have the value's lines joined, or only one of them.
        let text = String::from_utf8_lossy(value);
        let words: Vec<_> = text.split_whitespace().collect();
        for word in &words {
            if word.len() >= MIN_WORD_BYTES {
                self.0.insert((*word).into());
            }
        }
        for form in [
            text.trim().into(),
            words.join(" "),
            BASE64_STANDARD.encode(value),
        ] {
            if form.len() >= MIN_VALUE_BYTES {
                self.0.insert(form);
            }
        }
    }

    /// Notes the values of every Secret in `object`, which may be one or hold one in a field.
    pub fn note_object(&mut self, object: &Value) {
        if object["kind"] == "Secret" {
            for encoded in field_values(&object["data"]).filter_map(Value::as_str) {
                if let Ok(decoded) = BASE64_STANDARD.decode(encoded) {
                    self.note(&decoded);
                }
            }
            for text in field_values(&object["stringData"]).filter_map(Value::as_str) {
                self.note(text.as_bytes());
            }
        }
        for field in field_values(object) {
            self.note_object(field);
        }
    }

    /// The message, with `(hidden)` in place of each value.
    pub fn hide(&self, message: &str) -> String {
        // A short value may be a part of a long one, which would then no longer be found.
        let mut longest_first = Vec::from_iter(&self.0);
        longest_first.sort_by_key(|value| std::cmp::Reverse(value.len()));
        let mut message = message.to_owned();
        for value in longest_first {
            message = message.replace(value, "(hidden)");
        }
        message
    }
}

/// The values of a JSON object's fields. Any other value has none.
fn field_values(object: &Value) -> impl Iterator<Item = &Value> {
    object
        .as_object()
        .into_iter()
        .flat_map(serde_json::Map::values)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_hidden_also_with_its_lines_joined() {
        let mut secrets = Secrets::default();
        secrets.extend([b"user: bob\npass: hush\n".as_slice()]);
        assert_eq!(
            secrets.hide("it is user: bob pass: hush."),
            "it is (hidden)."
        );
    }
}
