//! Why the renderer gave no result.

use std::path::PathBuf;

use super::program::{MEMORY_LIMIT_MIB, OUTPUT_LIMIT_MIB, POOL_LIMITS, PROGRAM_NAME};
use crate::runtime::processes::NoReply;

const HOW_TO_GET_IT: &str =
    "run `make renderer`, use Outfitter's image, or name the program in --renderer";

/// Every message is safe to show.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RenderError {
    /// The fault is in the input: the archive, a template, the values, a patch or the range.
    #[error("{0}")]
    Invalid(String),
    #[error("the renderer, {PROGRAM_NAME}, is not installed; {HOW_TO_GET_IT}")]
    NotInstalled,
    #[error("the renderer does not start ({}: {cause}); {HOW_TO_GET_IT}", .program.display())]
    DoesNotStart { program: PathBuf, cause: String },
    #[error("the renderer is not of this version of Outfitter; {HOW_TO_GET_IT}")]
    OtherVersion,
    #[error("nothing is rendered, since the renderer cannot be confined: {0}")]
    Unconfined(String),
    #[error("the renderer does not answer after its start")]
    StartTimedOut,
    #[error("rendering is past the limit of {:?}", POOL_LIMITS.time)]
    TimedOut,
    #[error("the output is past the limit of {OUTPUT_LIMIT_MIB} MiB")]
    OutputTooLarge,
    #[error(
        "the renderer crashed; the usual causes are endless recursion, or more than \
         {MEMORY_LIMIT_MIB} MiB of memory"
    )]
    Crashed,
    #[error("the renderer was killed; the usual cause is that its container is short of memory")]
    Killed,
    #[error("the renderer's reply cannot be read")]
    Malformed,
}

impl RenderError {
    /// Whether the same request may succeed later, because the fault is not in the input.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::NotInstalled
            | Self::DoesNotStart { .. }
            | Self::OtherVersion
            | Self::Unconfined(_)
            | Self::StartTimedOut
            | Self::Killed => true,
            Self::Invalid(_)
            | Self::TimedOut
            | Self::OutputTooLarge
            | Self::Crashed
            | Self::Malformed => false,
        }
    }
}

impl From<NoReply> for RenderError {
    fn from(cause: NoReply) -> Self {
        match cause {
            NoReply::StartTimedOut => Self::StartTimedOut,
            NoReply::TimedOut => Self::TimedOut,
            NoReply::TooLarge => Self::OutputTooLarge,
            NoReply::Crashed => Self::Crashed,
            NoReply::Killed => Self::Killed,
            NoReply::Malformed => Self::Malformed,
        }
    }
}
