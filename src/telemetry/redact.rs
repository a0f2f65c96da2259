//! The one place where an API server's message becomes a message of Outfitter's.
//!
//! A server quotes the values that it rejects, in forms that cannot be foreseen (escaped, decoded,
//! as a byte list). So for a confidential object nothing is blanked out: the message is built anew
//! from the parts of the reply that are known to hold no value.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use kube::core::Status;
use kube::core::response::StatusCause;
use regex::Regex;

use super::immutable;
use super::text::truncated;
use crate::pattern;

pub use super::secrets::Secrets;

const MAX_MESSAGE_BYTES: usize = 1024;

/// Whether an object's values may appear in messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Sensitivity {
    Public,
    /// The object is a Secret, or has values that came out of one.
    Confidential,
}

impl Sensitivity {
    pub fn confidential_if(condition: bool) -> Self {
        if condition {
            Self::Confidential
        } else {
            Self::Public
        }
    }

    pub fn is_confidential(self) -> bool {
        self == Self::Confidential
    }
}

/// The message for an API server's refusal. The same refusal always gives the same message, so that
/// a retry does not change a status.
pub fn refusal_message(status: &Status, sensitivity: Sensitivity) -> String {
    let message = if sensitivity.is_confidential() {
        without_values(status)
    } else {
        without_volatile_parts(&sorted_message(status))
    };
    truncated(message, MAX_MESSAGE_BYTES)
}

/// The server's message, with its parts sorted. The server lists invalid fields in the order of a
/// Go map, which differs from one try to the next.
fn sorted_message(status: &Status) -> String {
    let causes: BTreeSet<_> = field_causes(status)
        .map(|cause| format!("{}: {}", cause.field, cause.message))
        .collect();
    if status.reason == "Invalid" && !causes.is_empty() {
        return Vec::from_iter(causes).join("; ");
    }
    let mut lines: Vec<_> = status.message.lines().collect();
    if lines
        .first()
        .is_some_and(|first| first.ends_with("errors:"))
    {
        lines[1..].sort_unstable();
    }
    lines.join("\n")
}

/// The causes of a refusal that name a field.
pub fn field_causes(status: &Status) -> impl Iterator<Item = &StatusCause> {
    status
        .details
        .iter()
        .flat_map(|details| &details.causes)
        .filter(|cause| !cause.field.is_empty())
}

/// The message on one line, without Go pointers and source ports, which differ on each try.
fn without_volatile_parts(message: &str) -> String {
    static POINTER: LazyLock<Regex> = pattern!(r"\(0x[0-9a-f]{5,}\)");
    static SOURCE_PORT: LazyLock<Regex> = pattern!(r":[0-9]+->");
    let message = POINTER.replace_all(message, "(..ptr..)");
    let message = SOURCE_PORT.replace_all(&message, "->");
    message
        .split(|c: char| c.is_whitespace() || c.is_control())
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join(" ")
}

/// A message made only of field paths, reason codes and phrases that are known to hold no value.
fn without_values(status: &Status) -> String {
    static HARMLESS: LazyLock<Regex> = pattern!(concat!(
        r#"^(?:namespaces|secrets) "[a-z0-9.-]+" not found"#,
        r"|^the server could not find the requested resource",
        r#"|cannot [a-z]+ resource "[a-z0-9/.-]+" in API group "[a-z0-9.-]*""#,
        r#"(?: in the namespace "[a-z0-9-]+"| at the cluster scope)?"#,
        r#"|(?:admission|failed calling) webhook "[a-z0-9.-]+"|denied (?:the )?request"#,
        r"|illegal base64 data|exceeded quota|is being terminated|request is too large",
        r"|provided (?:IP|port) is already allocated",
        r"|field not declared in schema|\bexpected (?:string|numeric|boolean|list|map)\b",
    ));
    static IMMUTABLE_FIELD: LazyLock<Regex> = pattern!(immutable::PATTERN);
    // Server-side apply starts its own complaints with a path, right after the object's type.
    static APPLY_PATH: LazyLock<Regex> =
        pattern!(r"^failed to create typed patch object \([^)]*\): (?:errors:\s+)?(\.\S+): ");
    static DECODED_FIELD: LazyLock<Regex> = pattern!(concat!(
        r"cannot unmarshal (?:array|object|bool|number|string) ",
        r"into Go struct field [\w.]+ of type [\w.\[\]]+",
    ));

    let mut facts: Vec<String> = field_causes(status)
        .map(|cause| format!("{}: {}", without_list_keys(&cause.field), cause.reason))
        .collect();
    facts.sort();
    if let Some(found) = APPLY_PATH.captures(&sorted_message(status)) {
        facts.push(without_list_keys(&found[1]));
    }
    let phrases = DECODED_FIELD
        .find(&status.message)
        .into_iter()
        .chain(HARMLESS.find_iter(&status.message))
        .chain(IMMUTABLE_FIELD.find(&status.message));
    facts.extend(phrases.map(|phrase| phrase.as_str().to_owned()));
    facts.dedup();

    let code = http::StatusCode::from_u16(status.code).unwrap_or(http::StatusCode::BAD_GATEWAY);
    if facts.is_empty() {
        format!("{code} (the server's message is withheld, since it may quote a Secret)")
    } else {
        format!("{code}: {} (values withheld)", facts.join(", "))
    }
}

/// A field path without the list keys in it, which are values.
fn without_list_keys(path: &str) -> String {
    static LIST_KEY: LazyLock<Regex> = pattern!(r"(?s)\[[0-9]*[^\]0-9].*");
    LIST_KEY.replace(path, "[...]").into_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn confidential(status: Value) -> String {
        refusal_message(
            &serde_json::from_value(status).unwrap(),
            Sensitivity::Confidential,
        )
    }

    #[test]
    fn a_confidential_refusal_names_the_field_and_never_the_value() {
        let mistyped = "failed to create typed patch object (a/s; /v1, Kind=Secret): \
                        .stringData.a: expected string, \
                        got &value.valueUnstructured{Value:[]interface {}{\"HUSH\"}}";
        assert_eq!(
            confidential(json!({"code": 500, "message": mistyped})),
            "500 Internal Server Error: .stringData.a, expected string (values withheld)"
        );
        let causes = json!([
            {"reason": "FieldValueInvalid", "field": "spec.ports[0].name", "message": "HUSH"},
            {"reason": "FieldValueInvalid", "field": "data[HUSH]x]", "message": "HUSH"},
        ]);
        assert_eq!(
            confidential(json!({
                "code": 422,
                "message": "HUSH: field is immutable",
                "details": {"causes": causes},
            })),
            "422 Unprocessable Entity: data[...]: FieldValueInvalid, \
             spec.ports[0].name: FieldValueInvalid, field is immutable (values withheld)"
        );
    }

    #[test]
    fn a_webhook_is_named_and_not_quoted() {
        let message =
            r#"admission webhook "guard.example.org" denied the request: SFVTSA== is weak"#;
        assert_eq!(
            confidential(json!({"code": 400, "message": message})),
            "400 Bad Request: admission webhook \"guard.example.org\", \
             denied the request (values withheld)"
        );
    }

    #[test]
    fn an_open_refusal_reads_the_same_on_every_try() {
        let words =
            |message: &str| refusal_message(&Status::failure(message, ""), Sensitivity::Public);
        assert_eq!(
            words("bad (*int32)(0xc00123ab):\n read tcp 10.0.0.1:4001->10.0.0.2:443"),
            "bad (*int32)(..ptr..): read tcp 10.0.0.1->10.0.0.2:443"
        );
        assert_eq!(words(&"é".repeat(9000)).len(), MAX_MESSAGE_BYTES - 1);
    }
}
