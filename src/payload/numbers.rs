//! Whole floats to integers.
//!
//! Go prints a whole float without a fraction, so `2.0` and `1e3` come out of kubectl and
//! Crossplane as integers. That matters, since neither KCL nor an API server takes a float where it
//! expects an integer.

use serde_json::{Number, Value};

/// Which integer a float becomes. The two differ only above 2^53, where one float stands for
/// several integers.
#[derive(Clone, Copy)]
pub(super) enum Digits {
    /// The fewest digits that identify the float, padded with zeros, as kubectl prints it.
    Shortest,
    /// The float's exact value.
    Exact,
}

/// Turns every whole float in `value` into an integer.
pub fn whole_numbers(value: &mut Value) {
    match value {
        Value::Number(number) => make_integer_if_whole(number, Digits::Exact),
        Value::Array(items) => items.iter_mut().for_each(whole_numbers),
        Value::Object(fields) => fields.values_mut().for_each(whole_numbers),
        _ => {}
    }
}

/// Leaves a float as it is if it has a fraction, or does not fit in an `i64`.
pub(super) fn make_integer_if_whole(number: &mut Number, digits: Digits) {
    if number.is_f64()
        && let Some(float) = number.as_f64()
        && float.fract() == 0.0
    {
        let text = match digits {
            Digits::Shortest => float.to_string(),
            Digits::Exact => format!("{float:.0}"),
        };
        if let Ok(integer) = text.parse::<i64>() {
            *number = integer.into();
        }
    }
}
