//! Where the expressions are in a key or a string.

use serde_json::Value;

use super::TemplateError;

/// A part of a key or a string.
pub enum Piece<'a> {
    Text(&'a str),
    Expression(&'a str),
}

/// Whether any key or string has a `${`.
pub fn is_templated(value: &Value) -> bool {
    match value {
        Value::String(text) => text.contains("${"),
        Value::Array(items) => items.iter().any(is_templated),
        Value::Object(fields) => fields
            .iter()
            .any(|(key, field)| key.contains("${") || is_templated(field)),
        _ => false,
    }
}

/// A name from a Secret, up to its first expression.
pub fn hide_expressions(name: &str) -> String {
    match name.split_once("${") {
        Some((before, _)) => format!("{before}${{...}}"),
        None => name.into(),
    }
}

/// Gives `take` the literal texts and the expressions of `text`, in order. `$${` is a literal `${`.
pub fn split<'t>(
    mut text: &'t str,
    mut take: impl FnMut(Piece<'t>) -> Result<(), TemplateError>,
) -> Result<(), TemplateError> {
    while let Some((before, after)) = text.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            take(Piece::Text(before))?;
            take(Piece::Text("${"))?;
            text = after;
        } else {
            let end = closing_brace(after).ok_or(TemplateError::Unclosed)?;
            take(Piece::Text(before))?;
            take(Piece::Expression(after[..end].trim()))?;
            text = &after[end + 1..];
        }
    }
    take(Piece::Text(text))
}

/// The offset of the `}` that ends the expression at the start of `text`, if there is one. Braces
/// in the expression's own maps and strings do not end it.
fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 0_usize;
    let mut open_quote = None;
    let mut bytes = text.bytes().enumerate();
    while let Some((index, byte)) = bytes.next() {
        match (byte, open_quote) {
            (b'\\', Some(_)) => {
                // An escaped character cannot end the string.
                bytes.next();
            }
            (_, Some(quote)) if byte == quote => open_quote = None,
            (b'"' | b'\'', None) => open_quote = Some(byte),
            (b'{', None) => depth += 1,
            (b'}', None) if depth == 0 => return Some(index),
            (b'}', None) => depth -= 1,
            _ => {}
        }
    }
    None
}
