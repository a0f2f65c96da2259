//! How a request can fail.

use std::sync::LazyLock;

use kube::core::Status;
use regex::Regex;

use super::ServerRole;
use crate::api::rbac::AGGREGATION_LABEL;
use crate::telemetry::redact;

const PAST_THE_LIMIT: &str = "the server's reply is past the limit of";

/// Every message here is safe to show.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum RequestError {
    /// The cluster cannot be asked anything: it does not answer, or does not accept the credentials.
    #[error("{0}")]
    Unreachable(String),
    /// The server refused this one request. Even a 500 says nothing about the cluster as a whole.
    #[error("{message}")]
    Refused {
        code: u16,
        reason: String,
        message: String,
    },
    /// The request could not be made, or its reply could not be used.
    #[error("{0}")]
    Unusable(String),
}

impl RequestError {
    pub(super) fn from_reply(code: u16, body: &[u8], confidential: bool) -> Self {
        let status = serde_json::from_slice::<Status>(body)
            .ok()
            .filter(|status| !status.message.is_empty());
        // A page from a proxy is no Status, and may echo the request.
        let status = status.unwrap_or_else(|| match code {
            404 => Status::failure("the server could not find the requested resource", ""),
            _ => Status::failure(&format!("the server answered with HTTP status {code}"), ""),
        });
        Self::from_status(&status.with_code(code), confidential)
    }

    pub(super) fn from_status(status: &Status, confidential: bool) -> Self {
        match status.code {
            401 => Self::Unreachable(
                "the server does not accept the credentials (401 Unauthorized)".into(),
            ),
            code => Self::Refused {
                code,
                reason: status.reason.clone(),
                message: redact::refusal(status, confidential),
            },
        }
    }

    /// Keeps only the deepest cause: the layers above it say no more than "connection error".
    pub(super) fn from_transport(error: &(dyn std::error::Error + 'static)) -> Self {
        let chain = || std::iter::successors(Some(error), |error| error.source());
        let ours = chain()
            .find_map(|error| error.downcast_ref::<Self>())
            .cloned();
        ours.unwrap_or_else(|| {
            Self::Unreachable(chain().last().map(ToString::to_string).unwrap_or_default())
        })
    }

    /// Adds, if the hub has forbidden the daemon something, the rule that would allow it.
    pub(super) fn advised(mut self, role: ServerRole) -> Self {
        static DENIED: LazyLock<Regex> =
            crate::pattern!(r#"cannot ([a-z]+) resource "([^"]+)" in API group "([^"]*)""#);
        if let Self::Refused {
            code: 403, message, ..
        } = &mut self
            && let Some((_, [verb, resource, group])) = DENIED
                .captures(message)
                .filter(|_| role == ServerRole::Hub)
                .map(|it| it.extract())
        {
            let verbs = if matches!(verb, "list" | "watch") {
                "list, watch"
            } else {
                verb
            };
            *message = format!(
                "{message}; add the rule {{apiGroups: [\"{group}\"], resources: [{resource}], verbs: [{verbs}]}} to a \
             ClusterRole with the label {AGGREGATION_LABEL}=true"
            );
        }
        self
    }

    pub(super) fn past_the_limit(bytes: usize) -> Self {
        Self::Unreachable(format!("{PAST_THE_LIMIT} {} MiB", bytes >> 20))
    }

    pub(super) fn too_many_pages(limit: usize) -> Self {
        Self::Unreachable(format!("{PAST_THE_LIMIT} {limit} pages"))
    }

    pub fn is_past_a_limit(&self) -> bool {
        matches!(self, Self::Unreachable(message) if message.starts_with(PAST_THE_LIMIT))
    }

    /// A refusal of our own that a retry may cure.
    pub fn passing(message: &str) -> Self {
        Self::Refused {
            code: 409,
            reason: "Conflict".into(),
            message: message.into(),
        }
    }

    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            Self::Unreachable(_) | Self::Unusable(_) => None,
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// The object changed, appeared or went since it was read.
    pub fn is_stale(&self) -> bool {
        matches!(self.code(), Some(404 | 409))
    }

    /// Whether the same request may well succeed soon: a webhook is starting, or the server is busy.
    pub fn is_transient(&self) -> bool {
        // The server answers a mistyped field in an apply with 500.
        static MISTYPED: LazyLock<Regex> =
            crate::pattern!("typed patch object|not declared in schema|expected [a-z]+");
        match self {
            Self::Refused {
                code: 500, message, ..
            } => !MISTYPED.is_match(message),
            Self::Refused { code, .. } => matches!(code, 409 | 429 | 501..),
            Self::Unreachable(_) => true,
            Self::Unusable(_) => false,
        }
    }

    /// Whether an update was refused because it changes a field that cannot change.
    pub fn is_immutable(&self) -> bool {
        static IMMUTABLE: LazyLock<Regex> = crate::pattern!(redact::IMMUTABLE);
        matches!(self, Self::Refused { code: 422, message, .. } if IMMUTABLE.is_match(message))
    }

    pub fn is_already_exists(&self) -> bool {
        matches!(self, Self::Refused { reason, .. } if reason == "AlreadyExists")
    }
}
