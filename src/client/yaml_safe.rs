//! JSON that means the same when it is read as YAML, as the body of an apply is.

use std::fmt::Write;

use bytes::Bytes;

/// JSON allows these in a string as they are. YAML refuses them, or reads them as line breaks.
fn needs_escape(letter: char) -> bool {
    matches!(
        letter,
        '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
    )
}

/// The same buffer if nothing needs an escape.
pub fn escaped(json: Bytes) -> Bytes {
    if json.is_ascii() && !json.contains(&0x7f) {
        return json;
    }
    let text = String::from_utf8_lossy(&json);
    if !text.contains(needs_escape) {
        return json;
    }
    let mut escaped = String::with_capacity(text.len());
    for letter in text.chars() {
        if needs_escape(letter) {
            write!(escaped, "\\u{:04x}", u32::from(letter)).ok();
        } else {
            escaped.push(letter);
        }
    }
    escaped.into()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn yaml_reads_the_text_that_was_written() {
        let written = json!({"a\u{85}": "é \u{7f}\u{92} \u{2028} \\\u{2029}\u{ffff} 🙂"});
        let read: Value = serde_yaml::from_slice(&escaped(written.to_string().into())).unwrap();
        assert_eq!(read, written);
    }
}
