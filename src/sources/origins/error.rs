//! Why a source could not be fetched.
//!
//! No message quotes a server's reply, or more of a URL than its host. Either may hold a credential,
//! or be something that the author of a set may not read.

use http::StatusCode;

use super::credentials::CredentialsError;
use super::files::FilesError;
use super::git::GitError;
use super::limits::{MAX_REDIRECTS, MAX_TIME};
use super::origin::OriginError;
use super::rules::Forbidden;
use super::signature::SignatureError;
use super::url::Site;
use crate::sources::renderer::RenderError;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum FetchError {
    #[error(transparent)]
    Origin(#[from] OriginError),
    #[error(transparent)]
    Forbidden(#[from] Forbidden),
    #[error("the Secret {secret} {problem}")]
    Credentials {
        secret: String,
        problem: CredentialsError,
    },
    #[error("{site} cannot be reached: {cause}")]
    Unreachable { site: Site, cause: String },
    #[error("{0} does not speak TLS, or has broken off the handshake")]
    NoTls(Site),
    #[error("{site} answers {} when asked for {what}", status.as_u16())]
    Refused {
        site: Site,
        status: StatusCode,
        what: String,
    },
    #[error("{0} redirects more than {MAX_REDIRECTS} times")]
    TooManyRedirects(Site),
    #[error("the fetch is past the limit of {} minutes", MAX_TIME.as_secs() / 60)]
    TimedOut,
    #[error("{what} is past the limit of {} MiB", limit >> 20)]
    TooLarge { what: String, limit: usize },
    #[error("{0} is not valid")]
    Malformed(String),
    #[error("the repository has no chart {0}")]
    NoSuchChart(String),
    #[error("no version of the chart {chart} matches {version}")]
    NoSuchVersion { chart: String, version: String },
    #[error("no tag of the repository is a version; name a tag")]
    NoVersionTag,
    #[error("{0}")]
    WrongArtifact(&'static str),
    #[error("{what} has the digest {found}, and should have {expected}")]
    WrongDigest {
        what: String,
        expected: String,
        found: String,
    },
    #[error("digest is that of the chart's version {found}, and version says {version}")]
    DigestOfOtherVersion { found: String, version: String },
    #[error(transparent)]
    Signature(#[from] SignatureError),
    #[error(transparent)]
    Git(#[from] GitError),
    #[error(transparent)]
    Files(#[from] FilesError),
    #[error(transparent)]
    Renderer(#[from] RenderError),
    #[error("the parser failed")]
    Crashed,
}

/// The reason of the `Fetched` condition, and the label of a failed fetch in the metrics.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FetchReason {
    Unavailable,
    Unauthorized,
    NotFound,
    NotAllowed,
    /// What came is not what was promised, or cannot be used.
    VerificationFailed,
}

impl FetchReason {
    pub fn word(self) -> &'static str {
        match self {
            Self::Unavailable => "Unavailable",
            Self::Unauthorized => "Unauthorized",
            Self::NotFound => "NotFound",
            Self::NotAllowed => "NotAllowed",
            Self::VerificationFailed => "VerificationFailed",
        }
    }

    fn of_status(status: StatusCode) -> Self {
        match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Self::Unauthorized,
            StatusCode::NOT_FOUND | StatusCode::GONE => Self::NotFound,
            _ => Self::Unavailable,
        }
    }
}

impl FetchError {
    pub fn reason(&self) -> FetchReason {
        match self {
            Self::Refused { status, .. } => FetchReason::of_status(*status),
            Self::Git(error) => error.reason(),
            Self::Renderer(error) if error.is_transient() => FetchReason::Unavailable,
            Self::Unreachable { .. } | Self::NoTls(_) | Self::TimedOut | Self::Crashed => {
                FetchReason::Unavailable
            }
            Self::Credentials { .. } => FetchReason::Unauthorized,
            Self::NoSuchChart(_)
            | Self::NoSuchVersion { .. }
            | Self::NoVersionTag
            | Self::Files(FilesError::NoFolder(_)) => FetchReason::NotFound,
            Self::Origin(_)
            | Self::Forbidden(_)
            | Self::TooManyRedirects(_)
            | Self::TooLarge { .. }
            | Self::Files(FilesError::TooLarge) => FetchReason::NotAllowed,
            Self::Malformed(_)
            | Self::WrongArtifact(_)
            | Self::WrongDigest { .. }
            | Self::DigestOfOtherVersion { .. }
            | Self::Signature(_)
            | Self::Files(_)
            | Self::Renderer(_) => FetchReason::VerificationFailed,
        }
    }
}
