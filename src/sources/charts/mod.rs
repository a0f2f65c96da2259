//! Rendering a Helm chart for one cluster.
//!
//! A rendering follows from the revision, the cluster's binding and its *record*, which keeps what
//! the chart has generated and looked up. So a restart renders the same objects again.
//!
//! | File | Its job |
//! |---|---|
//! | `release` | Whether the rendering stays or changes, and what the chart sees as `.Release`. |
//! | `engine` | The calls of the renderer, and sharing their output between clusters. |
//! | `cluster` | What a chart may ask of a cluster. |
//! | `objects` | From the renderer's text to objects and hooks. |
//! | `record` | The Secret on the cluster. |
//! | `helm` | Reading a release that Helm has installed. |

mod cluster;
mod engine;
mod helm;
mod objects;
mod record;
mod release;

pub use self::cluster::{ChartCluster, LiveCluster};
pub use self::objects::HookObject;
pub(super) use self::release::ChartSource;
pub use self::release::{RenderedRelease, RolloutFacts};
use super::renderer::RenderError;
use crate::api::Key;
use crate::client::RequestError;
use crate::payload::{SetLimit, TextError};

/// Why a chart, or a source with patches, cannot be rendered for a cluster.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ChartError {
    #[error(transparent)]
    Renderer(#[from] RenderError),
    #[error("cannot read {what}: {error}")]
    Cluster { what: String, error: RequestError },
    #[error(
        "the chart looks up more than {} things one after another",
        engine::MAX_ROUNDS
    )]
    TooManyLookups,
    #[error("the output of {file}, {error}")]
    InvalidOutput { file: String, error: TextError },
    #[error(transparent)]
    TooLarge(#[from] SetLimit),
    #[error("its record is past the limit of {} KiB", record::MAX_BYTES >> 10)]
    RecordTooLarge,
    #[error("the Secret {0} is not a record of this version of Outfitter; delete it to start anew")]
    UnreadableRecord(Key),
    #[error("Helm has installed the release {0}; set spec.takeOver to replace it")]
    InstalledByHelm(Key),
    #[error("Helm's Secret {0} is damaged")]
    UnreadableHelmRelease(Key),
    #[error("the parser failed")]
    Crashed,
}

impl ChartError {
    /// Whether the fault is in neither the chart nor its values, and may pass.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Renderer(error) => error.is_transient(),
            Self::Cluster { error, .. } => error.is_transient(),
            _ => false,
        }
    }

    /// For `map_err`, on a request that was to read `what`.
    fn reading(what: &(impl ToString + ?Sized)) -> impl FnOnce(RequestError) -> Self {
        |error| Self::Cluster {
            what: what.to_string(),
            error,
        }
    }
}
