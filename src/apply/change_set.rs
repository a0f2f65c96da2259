//! What a delivery did.

use crate::api::Kind;
use crate::client::RequestError;
use crate::client::watch::RawObject;

/// What became of one object.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Created,
    /// It was to be created, and was there already.
    Existed,
    Applied,
    Rejected(RequestError),
    /// The delivery ended first. The object may or may not have arrived.
    Unfinished,
}

impl Outcome {
    pub fn landed(&self) -> bool {
        matches!(self, Self::Created | Self::Existed | Self::Applied)
    }

    pub fn label(&self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Existed => "existed",
            Self::Applied => "applied",
            Self::Rejected(_) => "rejected",
            Self::Unfinished => "unfinished",
        }
    }
}

#[derive(Debug, Default)]
pub struct ChangeSet {
    /// One for each write, in the order given.
    pub outcomes: Vec<Outcome>,
    /// For each claim that was sent, by the index of its write: the object as that left it.
    pub replies: Vec<(usize, Kind, RawObject)>,
    /// Why the cluster stopped answering, if it did.
    pub lost: Option<String>,
}
