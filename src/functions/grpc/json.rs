//! Between JSON objects and encoded `google.protobuf.Struct`s.
//!
//! One level is converted at a time. prost stops at 100 nested messages, and a level of JSON takes
//! three, so it could not decode an Object that holds a CRD.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::{Message, Oneof};
use serde_json::{Map, Number, Value};

use super::convert::InvalidResponse;

/// JSON's parser takes a little more, so the hub's reply to a write can still be read.
pub const MAX_DEPTH: usize = 100;

#[derive(Message)]
struct Struct {
    /// Each is an encoded [`StructValue`].
    #[prost(btree_map = "string, bytes", tag = "1")]
    fields: BTreeMap<String, Bytes>,
}

#[derive(Message)]
struct ListValue {
    /// Each is an encoded [`StructValue`].
    #[prost(bytes = "bytes", repeated, tag = "1")]
    values: Vec<Bytes>,
}

#[derive(Message)]
struct StructValue {
    #[prost(oneof = "ValueKind", tags = "1, 2, 3, 4, 5, 6")]
    kind: Option<ValueKind>,
}

#[derive(Oneof)]
enum ValueKind {
    #[prost(int32, tag = "1")]
    Null(i32),
    #[prost(double, tag = "2")]
    Number(f64),
    #[prost(string, tag = "3")]
    Text(String),
    #[prost(bool, tag = "4")]
    Bool(bool),
    #[prost(bytes = "bytes", tag = "5")]
    Struct(Bytes),
    #[prost(bytes = "bytes", tag = "6")]
    List(Bytes),
}

pub fn encode(object: &Map<String, Value>) -> Bytes {
    let fields = object
        .iter()
        .map(|(name, value)| (name.clone(), encode_value(value)))
        .collect();
    Struct { fields }.encode_to_vec().into()
}

fn encode_value(value: &Value) -> Bytes {
    let kind = match value {
        Value::Null => ValueKind::Null(0),
        Value::Number(number) => ValueKind::Number(number.as_f64().unwrap_or_default()),
        Value::String(text) => ValueKind::Text(text.clone()),
        Value::Bool(holds) => ValueKind::Bool(*holds),
        Value::Object(fields) => ValueKind::Struct(encode(fields)),
        Value::Array(items) => {
            let values = items.iter().map(encode_value).collect();
            ValueKind::List(ListValue { values }.encode_to_vec().into())
        }
    };
    StructValue { kind: Some(kind) }.encode_to_vec().into()
}

/// A Struct has only doubles. The whole ones become integers again.
pub fn decode(encoded: Bytes) -> Result<Map<String, Value>, InvalidResponse> {
    let mut object = decode_struct(encoded, 1)?;
    object.values_mut().for_each(crate::payload::whole_numbers);
    Ok(object)
}

fn decode_struct(encoded: Bytes, depth: usize) -> Result<Map<String, Value>, InvalidResponse> {
    let fields = Struct::decode(encoded)?.fields.into_iter();
    fields
        .map(|(name, value)| Ok((name, decode_value(value, depth)?)))
        .collect()
}

fn decode_value(encoded: Bytes, depth: usize) -> Result<Value, InvalidResponse> {
    if depth > MAX_DEPTH {
        return Err(InvalidResponse::TooDeep);
    }
    Ok(match StructValue::decode(encoded)?.kind {
        None | Some(ValueKind::Null(_)) => Value::Null,
        Some(ValueKind::Number(number)) => Number::from_f64(number)
            .ok_or(InvalidResponse::NotFinite)?
            .into(),
        Some(ValueKind::Text(text)) => text.into(),
        Some(ValueKind::Bool(holds)) => holds.into(),
        Some(ValueKind::Struct(fields)) => decode_struct(fields, depth + 1)?.into(),
        Some(ValueKind::List(items)) => {
            let items = ListValue::decode(items)?.values.into_iter();
            let items = items.map(|item| decode_value(item, depth + 1));
            items.collect::<Result<_, _>>()?
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn there_and_back(object: &Value) -> Result<Value, InvalidResponse> {
        decode(encode(object.as_object().unwrap())).map(Value::from)
    }

    #[test]
    fn an_object_comes_back_as_it_went() {
        let object = json!({
            "": "", "zero": 0, "off": false, "none": null, "half": 0.5, "big": 1_i64 << 53,
            "empty": [{}, [], "", null], "a.b": {"c": [-3, "ü"]},
        });
        assert_eq!(there_and_back(&object).unwrap(), object);
    }

    #[test]
    fn the_bytes_are_those_of_protobufs_struct() {
        let encoded = encode(json!({"a": [true]}).as_object().unwrap());
        assert_eq!(hex::encode(encoded), "0a0b0a0161120632040a022001");
    }

    #[test]
    fn an_object_may_be_as_deep_as_a_crd_but_not_endless() {
        let nested = |depth| (0..depth).fold(json!(1), |inner, _| json!({"a": inner}));
        assert!(there_and_back(&nested(MAX_DEPTH)).is_ok());
        let refusal = there_and_back(&nested(MAX_DEPTH + 1));
        assert!(matches!(refusal, Err(InvalidResponse::TooDeep)));
    }
}
