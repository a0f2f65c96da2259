//! Why the pass for a claim or a composite ends early, and the Event reason for each cause.

use std::fmt;

use serde_json::Value;

use crate::api::Key;
use crate::client::RequestError;
use crate::controllers::compositions::composite::NAME_ANNOTATION;
use crate::controllers::compositions::composite::compose::ComposeError;
use crate::controllers::compositions::composite::select::CompositionSelectError;
use crate::controllers::compositions::store::StoreError;
use crate::controllers::connection_secret::ForeignSecret;
use crate::payload::ManifestError;

// The reasons of Events, which are Crossplane's.
pub const BIND_REASON: &str = "BindCompositeResource";
pub const DELETE_REASON: &str = "DeleteCompositeResource";
pub const PROPAGATE_REASON: &str = "PropagateConnectionSecret";
pub const COMPOSE_REASON: &str = "ComposeResources";
const SELECT_REASON: &str = "SelectComposition";
const PUBLISH_REASON: &str = "PublishConnectionSecret";

/// Why a pass ends early.
pub enum InstanceHalt {
    /// An object has changed since it was read.
    Stale,
    Paused,
    Failed(InstanceError),
}

impl From<InstanceError> for InstanceHalt {
    fn from(error: InstanceError) -> Self {
        Self::Failed(error)
    }
}

impl From<ComposeError> for InstanceHalt {
    fn from(error: ComposeError) -> Self {
        Self::Failed(InstanceError::Compose(error))
    }
}

/// For `map_err`: names the step that has failed. A conflict is no failure, and only makes the pass
/// stale.
pub fn failed<E: Into<InstanceStepError>>(step: InstanceStep) -> impl FnOnce(E) -> InstanceHalt {
    move |cause| match cause.into() {
        InstanceStepError::Request(error)
        | InstanceStepError::Store(StoreError::Request(error))
            if error.code() == Some(409) =>
        {
            InstanceHalt::Stale
        }
        cause => InstanceError::Step { step, cause }.into(),
    }
}

/// Why a claim or a composite is not `Synced`. Its text is the message of that condition.
#[derive(Debug, thiserror::Error)]
pub enum InstanceError {
    #[error("cannot {step}: {cause}")]
    Step {
        step: InstanceStep,
        cause: InstanceStepError,
    },
    #[error(
        "refusing to operate on composite resource {composite:?} that is not bound to this claim: \
         {refusal}"
    )]
    CannotBind {
        composite: String,
        refusal: BindRefusal,
    },
    #[error("cannot find a free name for the composite")]
    NoFreeName,
    #[error("cannot select Composition: {0}")]
    Select(CompositionSelectError),
    #[error(transparent)]
    Compose(ComposeError),
    /// The pipeline has failed, or its output could not be applied.
    #[error("cannot compose resources: {redacted_failure}")]
    Pipeline { redacted_failure: String },
    /// The API server has found these composed resources invalid. The others were applied.
    #[error("Unsynced resources: {names}; {first}: {redacted_cause}")]
    InvalidResources {
        names: String,
        first: String,
        redacted_cause: String,
    },
}

impl InstanceError {
    pub fn event_reason(&self) -> &'static str {
        match self {
            Self::Step { step, .. } => step.event_reason(),
            Self::CannotBind { .. } | Self::NoFreeName => BIND_REASON,
            Self::Select(_) => SELECT_REASON,
            Self::Compose(_) | Self::Pipeline { .. } | Self::InvalidResources { .. } => {
                COMPOSE_REASON
            }
        }
    }

    /// Whether only an edit can help, so that the pass is not retried.
    pub fn is_permanent(&self) -> bool {
        matches!(self, Self::CannotBind { .. })
    }
}

/// Why a claim may not bind the composite that it names.
#[derive(Debug, thiserror::Error)]
pub enum BindRefusal {
    #[error("bound to claim {claim:?}")]
    BoundToOtherClaim { claim: String },
    /// The composite is a composed resource of another. As JSON, the name prints in quotes.
    #[error("it is a part of {kind} {name}")]
    HasController { kind: String, name: Value },
}

/// A step of a pass that sends requests. Its text follows "cannot".
#[derive(Debug)]
pub enum InstanceStep {
    // The steps for a claim.
    NameComposite,
    ReadComposite,
    UpdateClaim,
    ApplyComposite,
    PropagateDetails { secret: String },
    ReadClaimCrd,
    DeleteComposite,
    DeleteConnectionSecret,
    ReleaseClaim,
    // The steps for a composite. `name` is a composed resource's name in the pipeline.
    UpdateComposite,
    ObserveComposed,
    ReadDetails,
    PlaceComposed { name: String },
    DeleteComposed { name: String },
    StoreReferences,
    ApplyComposed { name: String },
    PublishDetails { secret: Key },
    ApplyDesiredStatus,
    DisownComposed,
    WriteDeletingStatus,
    ReleaseComposite,
    // The steps for both. `store` is a StoreConfig's name.
    UseStore { store: String },
    Unpublish,
}

impl InstanceStep {
    pub fn use_store(name: &str) -> Self {
        Self::UseStore { store: name.into() }
    }

    fn event_reason(&self) -> &'static str {
        match self {
            Self::NameComposite
            | Self::ReadComposite
            | Self::UpdateClaim
            | Self::ApplyComposite => BIND_REASON,
            Self::PropagateDetails { .. } => PROPAGATE_REASON,
            Self::ReadClaimCrd
            | Self::DeleteComposite
            | Self::DeleteConnectionSecret
            | Self::Unpublish
            | Self::ReleaseClaim => DELETE_REASON,
            Self::UseStore { .. } => PUBLISH_REASON,
            Self::UpdateComposite => SELECT_REASON,
            Self::ObserveComposed
            | Self::ReadDetails
            | Self::PlaceComposed { .. }
            | Self::DeleteComposed { .. }
            | Self::StoreReferences
            | Self::ApplyComposed { .. }
            | Self::PublishDetails { .. }
            | Self::ApplyDesiredStatus
            | Self::DisownComposed
            | Self::WriteDeletingStatus
            | Self::ReleaseComposite => COMPOSE_REASON,
        }
    }
}

impl fmt::Display for InstanceStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NameComposite => f.write_str("name the composite"),
            Self::ReadComposite => f.write_str("read the composite"),
            Self::UpdateClaim => f.write_str("update the claim"),
            Self::ApplyComposite => f.write_str("apply the composite"),
            Self::PropagateDetails { secret } => {
                write!(f, "propagate connection details to Secret {secret}")
            }
            Self::ReadClaimCrd => f.write_str("read the claim's CRD"),
            Self::DeleteComposite => f.write_str("delete the composite"),
            Self::DeleteConnectionSecret => f.write_str("delete the connection Secret"),
            Self::ReleaseClaim | Self::ReleaseComposite => f.write_str("remove the finalizer"),
            Self::UpdateComposite => f.write_str("update the composite"),
            Self::ObserveComposed => f.write_str("observe the composed resources"),
            Self::ReadDetails => f.write_str("read connection details"),
            Self::PlaceComposed { name } => write!(f, "place composed resource {name:?}"),
            Self::DeleteComposed { name } => write!(f, "delete composed resource {name:?}"),
            Self::StoreReferences => f.write_str("store resourceRefs"),
            Self::ApplyComposed { name } => write!(f, "apply composed resource {name:?}"),
            Self::PublishDetails { secret } => {
                write!(f, "publish connection details in Secret {secret}")
            }
            Self::UseStore { store } => write!(f, "use the secret store {store}"),
            Self::Unpublish => f.write_str(
                "unpublish from the secret store (to leave the Secret there, remove \
                 spec.publishConnectionDetailsTo)",
            ),
            Self::ApplyDesiredStatus => f.write_str("apply the desired status"),
            Self::DisownComposed => f.write_str("keep the composed resources"),
            Self::WriteDeletingStatus => f.write_str("write the status"),
        }
    }
}

/// Why an [`InstanceStep`] has failed.
#[derive(Debug, thiserror::Error)]
pub enum InstanceStepError {
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error(transparent)]
    Manifest(#[from] ManifestError),
    #[error(transparent)]
    ForeignSecret(#[from] ForeignSecret),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the composite's Secret does not exist")]
    CompositeSecretMissing,
    #[error("cannot establish control of existing connection secret")]
    CompositeSecretNotOwned,
    #[error("{kind} {key} lacks the annotation {NAME_ANNOTATION}")]
    NameAnnotationMissing { kind: String, key: Key },
}
