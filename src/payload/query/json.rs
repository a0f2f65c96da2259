//! From JSON to CEL's values, and back.

use std::collections::{BTreeMap, HashMap};

use cel::objects::Key;
use serde_json::Value;

use super::QueryError;

pub fn from_cel(value: &cel::Value) -> Result<Value, QueryError> {
    let field = |(key, field): (&Key, &cel::Value)| match key {
        Key::String(key) => Ok((key.to_string(), from_cel(field)?)),
        _ => Err(QueryError::MapKeyNotText),
    };
    Ok(match value {
        cel::Value::Null => Value::Null,
        cel::Value::Bool(flag) => (*flag).into(),
        cel::Value::Int(number) => (*number).into(),
        cel::Value::UInt(number) => (*number).into(),
        cel::Value::Float(number) if number.is_finite() => (*number).into(),
        cel::Value::String(text) => text.as_str().into(),
        cel::Value::List(items) => {
            Value::Array(items.iter().map(from_cel).collect::<Result<_, _>>()?)
        }
        cel::Value::Map(fields) => {
            // In order, so that of two errors it is always the same that is reported.
            let sorted: BTreeMap<_, _> = fields.map.iter().collect();
            Value::Object(sorted.into_iter().map(field).collect::<Result<_, _>>()?)
        }
        other => {
            return Err(QueryError::NotJson {
                found: other.type_of().to_string(),
            });
        }
    })
}

/// Whole numbers become CEL's `int`, as in Kubernetes.
pub fn to_cel(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => number
            .as_i64()
            .map_or_else(|| number.as_f64().into(), Into::into),
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items.iter().map(to_cel).collect::<Vec<_>>().into(),
        Value::Object(fields) => fields
            .iter()
            .map(|(key, field)| (key.clone(), to_cel(field)))
            .collect::<HashMap<_, _>>()
            .into(),
    }
}
