//! What the engine did, or in a dry run would do.

use std::sync::Arc;

use serde_json::Value;

use super::LiveObject;
use crate::api::{Key, Kind};
use crate::client::watch::RawObject;
use crate::client::{RequestError, Unreachable};
use crate::payload::{Identity, Sensitivity};
use crate::telemetry::metrics;

#[derive(Default)]
pub struct ChangeSet {
    /// One for each write or deletion, in the order given.
    pub changes: Vec<Change>,
    /// Set if the cluster stopped answering on the way.
    pub lost: Option<Unreachable>,
}

/// What became of one object.
pub struct Change {
    pub object: Identity,
    pub action: Action,
    /// The object as the write left it. Only a write that was planned from a look at the object has
    /// this and a `reply`, and only if it sent something.
    pub live: Option<Arc<LiveObject>>,
    /// The server's reply, for a watch that has not seen the write yet.
    pub reply: Option<Box<(Kind, RawObject)>>,
    /// Only in a dry run.
    pub preview: Option<Box<Preview>>,
}

impl Change {
    pub fn new(object: Identity, action: Action) -> Self {
        Self {
            object,
            action,
            live: None,
            reply: None,
            preview: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Created,
    /// It was there already, and is left as it is but for a set's marks.
    Existed,
    Applied,
    Deleted,
    Rejected(Refusal),
    /// The delivery ended first. The object may or may not have arrived.
    Unfinished,
}

impl Action {
    pub fn has_landed(&self) -> bool {
        matches!(self, Self::Created | Self::Existed | Self::Applied)
    }

    /// Counts the action in the metric of applied objects.
    pub(super) fn count(&self) {
        let label = match self {
            Self::Created => "created",
            Self::Existed => "existed",
            Self::Applied => "applied",
            Self::Deleted => "deleted",
            Self::Rejected(_) => "rejected",
            Self::Unfinished => "unfinished",
        };
        metrics::APPLIES.with_label_values(&[label]).inc();
    }
}

/// Why an object was not written or deleted.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error("it belongs to the AddonSet {0}")]
    OwnedByAnotherSet(Key),
    #[error("it is being deleted")]
    BeingDeleted,
    #[error("it has the annotation outfitter.dev/paused")]
    Paused,
    /// A Job or Pod of this name was made from another manifest, or has failed.
    #[error("an earlier run is in the way")]
    EarlierRunInTheWay,
    #[error("metadata.generateName works only for Jobs and Pods, or with ApplyOnce")]
    GeneratedNameInAddonSet,
    #[error("metadata.generateName works only with the strategy ApplyOnce")]
    GeneratedNameInApply,
    #[error("waiting for Service default/kubernetes")]
    NoApiService,
    #[error("its deletion has not been confirmed")]
    DeletionUnconfirmed,
}

impl Refusal {
    /// Whether the same write may well succeed soon.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Request(error) => error.is_transient(),
            other => *other == Self::BeingDeleted,
        }
    }

    /// Whether an update changes a field that cannot change.
    pub fn is_immutable(&self) -> bool {
        self.request().is_some_and(RequestError::is_immutable)
    }

    /// Whether another Service has the address or port that this one asks for.
    pub fn is_address_taken(&self) -> bool {
        self.request().is_some_and(RequestError::is_address_taken)
    }

    /// Set if it is not this one object that fails, but the whole cluster.
    pub fn unreachable(&self) -> Option<Unreachable> {
        self.request()?.unreachable()
    }

    pub(super) fn request(&self) -> Option<&RequestError> {
        match self {
            Self::Request(error) => Some(error),
            _ => None,
        }
    }
}

/// An object as it is, and as a write would leave it.
pub struct Preview {
    /// Null if it is not there.
    pub before: Value,
    pub after: Value,
    pub sensitivity: Sensitivity,
}
