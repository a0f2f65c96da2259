//! The one point where an API server's words become a message of ours.
//!
//! A server quotes the values that it rejects, in forms that cannot be foreseen (escaped, decoded, as
//! a byte list). So for a confidential object nothing is blanked out: the message is built anew from
//! the parts of the reply that are known to hold no value.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::core::Status;
use regex::Regex;
use serde_json::Value;

use super::immutable;
use super::text::truncated;
use crate::pattern;

pub use super::immutable::PATTERN as IMMUTABLE; // TRANSITION
pub use super::text::truncated as bounded; // TRANSITION

// TRANSITION: use `refusal_message`.
pub fn refusal(status: &Status, confidential: bool) -> String {
    refusal_message(status, Sensitivity::confidential_if(confidential))
}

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

/// What may be said about a refusal. The same refusal gives the same words, so retries change no status.
pub fn refusal_message(status: &Status, sensitivity: Sensitivity) -> String {
    let message = if sensitivity.is_confidential() {
        without_values(status)
    } else {
        steady(&in_order(status))
    };
    truncated(message, MAX_MESSAGE_BYTES)
}

/// Values that a user's program has been given, and may therefore put in a message of its own.
#[derive(Default)]
pub struct Secrets(BTreeSet<String>);

impl Secrets {
    /// Shorter values would blank out ordinary words.
    const SHORTEST: usize = 4;

    pub fn extend<'v>(&mut self, values: impl IntoIterator<Item = &'v [u8]>) {
        for value in values
            .into_iter()
            .filter(|value| value.len() >= Self::SHORTEST)
        {
            // A message may have its lines joined, or only one of them.
            let text = String::from_utf8_lossy(value);
            let words = text.split_whitespace().collect::<Vec<_>>();
            let long = words
                .iter()
                .filter(|word| word.len() >= 2 * Self::SHORTEST)
                .map(|word| (*word).into());
            let whole = [
                text.trim().into(),
                words.join(" "),
                BASE64_STANDARD.encode(value),
            ];
            self.0.extend(
                long.chain(whole)
                    .filter(|it: &String| it.len() >= Self::SHORTEST),
            );
        }
    }

    /// Notes the values of every Secret in `object`, which may be one or hold one.
    pub fn note_object(&mut self, object: &Value) {
        let texts = |field: &str| {
            object[field]
                .as_object()
                .into_iter()
                .flat_map(|it| it.values())
                .filter_map(Value::as_str)
        };
        if object["kind"] == "Secret" {
            let decoded: Vec<_> = texts("data")
                .filter_map(|it| BASE64_STANDARD.decode(it).ok())
                .collect();
            self.extend(
                decoded
                    .iter()
                    .map(Vec::as_slice)
                    .chain(texts("stringData").map(str::as_bytes)),
            );
        }
        object
            .as_object()
            .into_iter()
            .flat_map(|it| it.values())
            .for_each(|field| self.note_object(field));
    }

    pub fn hide(&self, message: &str) -> String {
        let mut longest_first = Vec::from_iter(&self.0);
        longest_first.sort_by_key(|value| std::cmp::Reverse(value.len()));
        longest_first
            .into_iter()
            .fold(message.into(), |message, value| {
                message.replace(value, "(hidden)")
            })
    }
}

/// The server lists what is invalid in the order of a Go map, which differs from one try to the next.
fn in_order(status: &Status) -> String {
    let causes = status
        .details
        .iter()
        .flat_map(|details| &details.causes)
        .filter(|cause| !cause.field.is_empty());
    let causes: BTreeSet<_> = causes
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

/// Masks what differs from one try to the next, Go pointers and source ports, and joins lines.
fn steady(message: &str) -> String {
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

fn without_values(status: &Status) -> String {
    static HARMLESS: LazyLock<Regex> = pattern!(concat!(
        r#"^(?:namespaces|secrets) "[a-z0-9.-]+" not found|^the server could not find the requested resource"#,
        r#"|cannot [a-z]+ resource "[a-z0-9/.-]+" in API group "[a-z0-9.-]*""#,
        r#"(?: in the namespace "[a-z0-9-]+"| at the cluster scope)?"#,
        r#"|(?:admission|failed calling) webhook "[a-z0-9.-]+"|denied (?:the )?request"#,
        r"|illegal base64 data|exceeded quota|is being terminated|request is too large",
        r"|field not declared in schema|expected (?:string|numeric|boolean|list|map)\b",
    ));
    static UNCHANGEABLE: LazyLock<Regex> = pattern!(immutable::PATTERN);
    // The apply machinery starts its own complaints with a path, right after the object's type.
    static APPLY_PATH: LazyLock<Regex> =
        pattern!(r"^failed to create typed patch object \([^)]*\): (?:errors:\s+)?(\.\S+): ");
    static DECODED_FIELD: LazyLock<Regex> = pattern!(
        r"cannot unmarshal (?:array|object|bool|number|string) into Go struct field [\w.]+ of type [\w.\[\]]+"
    );

    let causes = status
        .details
        .iter()
        .flat_map(|details| &details.causes)
        .filter(|cause| !cause.field.is_empty());
    let mut facts: Vec<String> = causes
        .map(|cause| format!("{}: {}", field(&cause.field), cause.reason))
        .collect();
    facts.sort();
    facts.extend(
        APPLY_PATH
            .captures(&in_order(status))
            .map(|found| field(&found[1])),
    );
    facts.extend(
        DECODED_FIELD
            .find(&status.message)
            .map(|found| found.as_str().into()),
    );
    facts.extend(
        HARMLESS
            .find_iter(&status.message)
            .map(|found| found.as_str().into()),
    );
    facts.extend(
        UNCHANGEABLE
            .find(&status.message)
            .map(|found| found.as_str().into()),
    );
    facts.dedup();

    let code = http::StatusCode::from_u16(status.code).unwrap_or(http::StatusCode::BAD_GATEWAY);
    if facts.is_empty() {
        format!("{code} (the server's message is withheld, since it may quote a Secret)")
    } else {
        format!("{code}: {} (values withheld)", facts.join(", "))
    }
}

/// A field path without the list keys in it, which are values.
fn field(path: &str) -> String {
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
        let mistyped = "failed to create typed patch object (a/s; /v1, Kind=Secret): .stringData.a: \
                        expected string, got &value.valueUnstructured{Value:[]interface {}{\"HUSH\"}}";
        assert_eq!(
            confidential(json!({"code": 500, "message": mistyped})),
            "500 Internal Server Error: .stringData.a, expected string (values withheld)"
        );
        let causes = json!([
            {"reason": "FieldValueInvalid", "field": "spec.ports[0].name", "message": "HUSH"},
            {"reason": "FieldValueInvalid", "field": "data[HUSH]x]", "message": "HUSH"},
        ]);
        assert_eq!(
            confidential(
                json!({"code": 422, "message": "HUSH: field is immutable", "details": {"causes": causes}})
            ),
            "422 Unprocessable Entity: data[...]: FieldValueInvalid, spec.ports[0].name: FieldValueInvalid, \
             field is immutable (values withheld)"
        );
    }

    #[test]
    fn a_value_is_hidden_also_with_its_lines_joined() {
        let mut secrets = Secrets::default();
        secrets.extend([b"user: bob\npass: hush\n".as_slice()]);
        assert_eq!(
            secrets.hide("it is user: bob pass: hush."),
            "it is (hidden)."
        );
    }

    #[test]
    fn a_webhook_is_named_and_not_quoted() {
        let message =
            r#"admission webhook "guard.example.org" denied the request: SFVTSA== is weak"#;
        assert_eq!(
            confidential(json!({"code": 400, "message": message})),
            r#"400 Bad Request: admission webhook "guard.example.org", denied the request (values withheld)"#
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
