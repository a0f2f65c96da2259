//! What an unquoted YAML scalar means to kubectl: YAML 1.1, with Go's number syntax.

use serde_json::{Number, Value};

use super::TextProblem;

/// The value of a plain scalar, or why JSON cannot carry it.
pub fn resolve(text: &str) -> Result<Value, TextProblem> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => {
            true.into()
        }
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            false.into()
        }
        ".nan" | ".NaN" | ".NAN" | ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF"
        | "-.inf" | "-.Inf" | "-.INF" => {
            return Err(TextProblem::NotFinite);
        }
        _ => number(text).map_or_else(|| text.into(), Value::Number),
    })
}

/// The JSON key that a YAML key becomes. `None` for null, a list or a map, which cannot be keys.
pub fn key(value: Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text),
        Value::Bool(flag) => Some(flag.to_string()),
        Value::Number(number) if number.is_f64() => number.as_f64().map(float_key),
        Value::Number(number) => Some(number.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

/// `None` if the text is no number, and so is a string.
fn number(text: &str) -> Option<Number> {
    match text.bytes().next()? {
        b'.' => float(text),
        b'+' | b'-' | b'0'..=b'9' => {
            let digits = text.replace('_', "");
            integer(&digits).or_else(|| float(&digits))
        }
        _ => None,
    }
}

fn integer(text: &str) -> Option<Number> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (16, digits),
        Some(("0o" | "0O", digits)) => (8, digits),
        Some(("0b" | "0B", digits)) => (2, digits),
        _ if unsigned.starts_with('0') => (8, unsigned),
        _ => (10, unsigned),
    };
    // `from_str_radix` would take a second sign, as in `0x+1`.
    if digits.starts_with('+') {
        return None;
    }
    let magnitude = i128::from(u64::from_str_radix(digits, radix).ok()?);
    Number::from_i128(if text.starts_with('-') {
        -magnitude
    } else {
        magnitude
    })
}

/// Words that Rust reads as floats (`+inf`, `-nan`) and overflows (`123e456`) are not finite, so
/// they stay text.
fn float(text: &str) -> Option<Number> {
    Number::from_f64(text.parse().ok()?)
}

/// Go's shortest form of a 32-bit float.
#[expect(
    clippy::cast_possible_truncation,
    reason = "kubectl rounds such keys in the same way"
)]
fn float_key(float: f64) -> String {
    let float = float as f32;
    let scientific = format!("{float:e}");
    if let Some((mantissa, exponent)) = scientific.split_once('e')
        && let Ok(exponent) = exponent.parse::<i32>()
        && !(-4..6).contains(&exponent)
    {
        return format!("{mantissa}e{exponent:+03}");
    }
    float.to_string()
}
