//! Numbers as Go programs pass them on.

use serde_json::Value;

/// `2.0` becomes `2`, since neither KCL nor an API server takes a float for an integer.
pub fn whole_numbers(value: &mut Value) {
    match value {
        Value::Number(number) if number.is_f64() => {
            let whole = number
                .as_f64()
                .filter(|it| it.fract() == 0.0)
                .and_then(|it| format!("{it:.0}").parse::<i64>().ok());
            *value = whole.map_or_else(|| value.clone(), Value::from);
        }
        Value::Array(items) => items.iter_mut().for_each(whole_numbers),
        Value::Object(fields) => fields.values_mut().for_each(whole_numbers),
        _ => {}
    }
}
