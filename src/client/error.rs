//! How a request can fail.

use std::sync::LazyLock;

use kube::core::Status;
use regex::Regex;

use super::{ServerRole, decode};
use crate::api::Account;
use crate::api::rbac::AGGREGATION_LABEL;
use crate::telemetry::immutable;
use crate::telemetry::redact::{self, Sensitivity};

/// Why a request failed. Every message here is safe to show.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum RequestError {
    /// The cluster cannot be asked anything at present.
    #[error("{0}")]
    Unreachable(Unreachable),
    /// The server refused this one request. Even a 500 says nothing about the cluster as a whole.
    #[error("{message}")]
    Refused {
        code: u16,
        reason: String,
        message: String,
        class: RefusalClass,
        /// With the reason `Invalid`, what is wrong where.
        causes: std::sync::Arc<Vec<FieldCause>>,
    },
    /// The request could not be made, or its reply could not be used.
    #[error("{0}")]
    Unusable(String),
}

/// Why a cluster as a whole cannot be asked anything.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unreachable {
    /// All deadlines share this wording, so that a cluster that stays silent keeps its status.
    #[error("the API server does not answer")]
    Silent,
    #[error("the server does not accept the credentials (401 Unauthorized)")]
    Unauthorized,
    /// The credential plugin or the token file gave none.
    #[error("{cause}")]
    NoCredentials { cause: String },
    /// The connection could not be made.
    #[error("{cause}")]
    Transport { cause: String },
    /// The connection broke during a request, which may or may not have been carried out.
    #[error("{cause}")]
    Cut { cause: String },
    #[error(
        "the answer ({code}) is not an API server's; check the kubeconfig's server, and any proxy \
         in front of it"
    )]
    NotAnApiServer { code: http::StatusCode },
    #[error(
        "the server answered with a redirect ({code}), and redirects are not supported; put the \
         final address in the kubeconfig's server"
    )]
    Redirect { code: http::StatusCode },
    #[error("the server's reply is past the limit of {} MiB", .limit_bytes >> 20)]
    ReplyTooLarge { limit_bytes: usize },
    #[error("the server's replies together are past the limit of {} MiB", .limit_bytes >> 20)]
    RepliesTooLarge { limit_bytes: usize },
    #[error("the server's reply is past the limit of {limit} pages")]
    TooManyPages { limit: usize },
}

/// One of the complaints in a refusal.
#[derive(Clone, PartialEq)]
pub struct FieldCause {
    /// A path such as `spec.ports[0].name`.
    pub field: String,
    /// A code such as `FieldValueRequired`.
    pub reason: String,
}

/// The path stays out, since a key in it may come from a Secret.
impl std::fmt::Debug for FieldCause {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("FieldCause")
    }
}

/// What a refusal means for another try. It is decided once, when the reply is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalClass {
    /// The same request may well succeed soon: a webhook is starting, or the server is busy.
    Transient,
    /// A field of an apply has the wrong type, or is not in the schema.
    MistypedField,
    /// An apply cannot convert the object to a version in which someone has written it.
    Unconvertible,
    /// An update changes a field that cannot change.
    ImmutableField,
    /// Another Service has the address or the node port that this one asks for.
    AddressTaken,
    Other,
}

impl RefusalClass {
    fn of(code: u16, message: &str) -> Self {
        // The server answers a mistyped field in an apply with 500, and not with 4xx.
        static MISTYPED: LazyLock<Regex> = crate::pattern!(concat!(
            "typed patch object|not declared in schema",
            r"|\bexpected (?:string|numeric|boolean|list|map)\b",
        ));
        static IMMUTABLE: LazyLock<Regex> = crate::pattern!(immutable::PATTERN);
        match code {
            422 if IMMUTABLE.is_match(message) => Self::ImmutableField,
            422 if message.contains("is already allocated") => Self::AddressTaken,
            // What follows is the webhook's own failure, in any words.
            500 if message.contains("failed calling webhook") => Self::Transient,
            500 if MISTYPED.is_match(message) => Self::MistypedField,
            409 | 429 | 500.. => Self::Transient,
            _ => Self::Other,
        }
    }
}

impl From<Unreachable> for RequestError {
    fn from(cause: Unreachable) -> Self {
        Self::Unreachable(cause)
    }
}

impl Unreachable {
    pub(super) fn from_dial(error: &(dyn std::error::Error + 'static)) -> Self {
        Self::Transport {
            cause: deepest_cause(error),
        }
    }

    /// For a failure on a connection that was open.
    pub(super) fn from_exchange(error: &(dyn std::error::Error + 'static)) -> Self {
        Self::Cut {
            cause: deepest_cause(error),
        }
    }
}

/// The layers above the deepest cause say no more than "connection error".
pub fn deepest_cause(mut error: &(dyn std::error::Error + 'static)) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

impl RequestError {
    pub(super) fn from_reply(code: u16, body: &[u8], sensitivity: Sensitivity) -> Self {
        let status = match decode::object::<Status>(body) {
            Ok(status) if !status.message.is_empty() => status,
            // An error page from a proxy is no Status. It may echo the request, so it is not shown.
            _ if code == 404 => {
                Status::failure("the server could not find the requested resource", "")
            }
            _ => Status::failure(&format!("the server answered with HTTP status {code}"), ""),
        };
        Self::from_status(&status.with_code(code), sensitivity)
    }

    pub(super) fn from_status(status: &Status, sensitivity: Sensitivity) -> Self {
        if status.code == 401 {
            return Unreachable::Unauthorized.into();
        }
        let message = redact::refusal_message(status, sensitivity);
        let causes = redact::field_causes(status).map(|cause| FieldCause {
            field: cause.field.clone(),
            reason: cause.reason.clone(),
        });
        Self::Refused {
            causes: causes.collect::<Vec<_>>().into(),
            code: status.code,
            reason: status.reason.clone(),
            class: if is_unconvertible(status) {
                RefusalClass::Unconvertible
            } else {
                RefusalClass::of(status.code, &message)
            },
            message,
        }
    }

    /// If the hub has forbidden the daemon something, adds the RBAC rule that would allow it.
    pub(super) fn with_rbac_advice(mut self, role: ServerRole) -> Self {
        if role == ServerRole::Hub
            && let Self::Refused { code, message, .. } = &mut self
            && *code == 403
            && let Some(advice) = rbac_advice(message)
        {
            *message = format!("{message}; {advice}");
        }
        self
    }

    /// Makes sure that a denial says which account was denied.
    pub(super) fn naming(mut self, account: Option<&Account>) -> Self {
        if let Some(account) = account
            && let Self::Refused { code, message, .. } = &mut self
            && *code == 403
            && !message.contains(account.user_name())
        {
            *message = format!("as {account}, {message}");
        }
        self
    }

    /// The cause, if the failure concerns the whole cluster and not only this request.
    pub fn unreachable(&self) -> Option<Unreachable> {
        match self {
            Self::Unreachable(cause) => Some(cause.clone()),
            Self::Refused { .. } | Self::Unusable(_) => None,
        }
    }

    /// Whether the server sent more bytes or pages than we accept.
    pub fn is_past_a_limit(&self) -> bool {
        matches!(
            self,
            Self::Unreachable(
                Unreachable::ReplyTooLarge { .. }
                    | Unreachable::RepliesTooLarge { .. }
                    | Unreachable::TooManyPages { .. }
            )
        )
    }

    pub(super) fn is_cut(&self) -> bool {
        matches!(self, Self::Unreachable(Unreachable::Cut { .. }))
    }

    /// The HTTP status, if the server refused the request.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            Self::Unreachable(_) | Self::Unusable(_) => None,
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// Whether the object was changed, created or deleted since it was read.
    pub fn is_stale(&self) -> bool {
        matches!(self.code(), Some(404 | 409))
    }

    /// Whether the same request may well succeed soon.
    pub fn is_transient(&self) -> bool {
        match self {
            // The Service that has an address may be about to give it up.
            Self::Refused { class, .. } => {
                matches!(class, RefusalClass::Transient | RefusalClass::AddressTaken)
            }
            Self::Unreachable(_) => true,
            Self::Unusable(_) => false,
        }
    }

    /// Whether an update was refused because it changes a field that cannot change.
    pub fn is_immutable(&self) -> bool {
        matches!(self, Self::Refused { class, .. } if *class == RefusalClass::ImmutableField)
    }

    pub fn is_address_taken(&self) -> bool {
        matches!(self, Self::Refused { class, .. } if *class == RefusalClass::AddressTaken)
    }

    pub fn is_unconvertible(&self) -> bool {
        matches!(self, Self::Refused { class, .. } if *class == RefusalClass::Unconvertible)
    }

    /// What validation has found. Empty for any other failure, and for a change of an immutable
    /// field or a taken address.
    pub fn invalid_fields(&self) -> &[FieldCause] {
        match self {
            Self::Refused {
                code: 422,
                class: RefusalClass::Other,
                causes,
                ..
            } => causes,
            _ => &[],
        }
    }

    /// Whether the object does not fit the schema of its kind.
    pub fn is_against_schema(&self) -> bool {
        use RefusalClass::{MistypedField, Unconvertible};
        !self.invalid_fields().is_empty()
            || matches!(
                self,
                Self::Refused {
                    class: MistypedField | Unconvertible,
                    ..
                }
            )
    }

    pub fn is_already_exists(&self) -> bool {
        matches!(self, Self::Refused { reason, .. } if reason == "AlreadyExists")
    }
}

/// The server then names a field that some version's schema lacks, as it does for a mistyped
/// manifest, but without speaking of the patch.
fn is_unconvertible(status: &Status) -> bool {
    let says = |words| status.message.contains(words);
    status.code == 500
        && (says("field not declared in schema") || says("invalid group/version"))
        && !says("typed patch object")
        && !says("webhook")
}

/// `None` if the message is not a denial by RBAC.
fn rbac_advice(message: &str) -> Option<String> {
    static DENIED: LazyLock<Regex> =
        crate::pattern!(r#"cannot ([a-z]+) resource "([^"]+)" in API group "([^"]*)""#);
    let (_, [verb, resource, group]) = DENIED.captures(message)?.extract();
    let verbs = match verb {
        "list" | "watch" => "list, watch",
        other => other,
    };
    Some(format!(
        "add the rule {{apiGroups: [\"{group}\"], resources: [{resource}], verbs: [{verbs}]}} to a \
         ClusterRole with the label {AGGREGATION_LABEL}=true"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_classified_by_its_code_and_message() {
        use RefusalClass::{AddressTaken, ImmutableField, MistypedField, Other, Transient};
        for (code, message, class) in [
            (500, "failed calling webhook", Transient),
            (500, "failed to create typed patch object", MistypedField),
            (
                500,
                ".spec.replicas: expected numeric (int or float)",
                MistypedField,
            ),
            (500, "unexpected end of JSON input", Transient),
            (500, "etcdserver: unexpected status", Transient),
            (500, "failed calling webhook: expected string", Transient),
            (422, "provided port is already allocated", AddressTaken),
            (503, "expected string", Transient),
            (409, "the object has been modified", Transient),
            (429, "too many requests", Transient),
            (422, "spec.selector: field is immutable", ImmutableField),
            (400, "spec.selector: field is immutable", Other),
            (422, "spec.replicas: must be positive", Other),
        ] {
            assert_eq!(RefusalClass::of(code, message), class, "{code} {message}");
        }
    }

    #[test]
    fn a_reply_past_a_limit_makes_the_cluster_unreachable() {
        let cause = Unreachable::ReplyTooLarge {
            limit_bytes: 16 << 20,
        };
        let error = RequestError::from(cause.clone());
        assert!(error.is_past_a_limit());
        assert_eq!(error.unreachable(), Some(cause));
        assert_eq!(
            error.to_string(),
            "the server's reply is past the limit of 16 MiB"
        );
    }
}
