//! Reading `status.conditions`, of an object of any kind.

use serde_json::Value;

use crate::telemetry::text;

/// The items of `status.conditions`. Empty if the object has no such list.
pub fn conditions(object: &Value) -> &[Value] {
    items(&object["status"]["conditions"])
}

/// The first condition of this type.
pub fn find_condition<'v>(object: &'v Value, type_: &str) -> Option<&'v Value> {
    conditions(object)
        .iter()
        .find(|condition| condition["type"] == type_)
}

/// Whether the object has the condition, with the status `True`.
pub fn condition_is_true(object: &Value, type_: &str) -> bool {
    find_condition(object, type_).is_some_and(|condition| condition["status"] == "True")
}

pub(super) fn condition_reason<'v>(object: &'v Value, type_: &str) -> Option<&'v str> {
    find_condition(object, type_)?["reason"].as_str()
}

/// `message`, with the condition's reason in brackets if it has one. The condition's own message is
/// never repeated, because it may quote the object's values.
pub(super) fn with_reason(message: &str, object: &Value, type_: &str) -> String {
    match condition_reason(object, type_) {
        Some(reason) => format!("{message} ({})", text::truncated(reason.into(), 64)),
        None => message.into(),
    }
}

/// The items of a JSON list. Anything else has none.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
