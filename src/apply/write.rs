//! One object to send, and how.

use super::{Detail, InstallerFields, Predecessor, Refusal};
use crate::payload::Manifest;

#[derive(Clone, Copy)]
pub struct Write<'a> {
    pub manifest: &'a Manifest,
    /// The field manager.
    pub manager: &'a str,
    pub options: &'a ApplyOptions,
}

#[derive(Debug, PartialEq)]
pub struct ApplyOptions {
    pub act: Act,
    pub presence: Presence,
    /// Mark the object as one that was there before any set applied it.
    pub adopted: bool,
    pub predecessors: Vec<Predecessor>,
    pub installers: InstallerFields,
    /// JSON pointers to fields that are set on creation only.
    pub ignored: Vec<String>,
    /// Leave `replicas` to an autoscaler that has taken it.
    pub yields_replicas: bool,
    /// How much of the object the reply must carry.
    pub detail: Detail,
}

impl ApplyOptions {
    /// For an object that nobody has looked at.
    pub fn new(act: Act) -> Self {
        Self {
            act,
            presence: Presence::Unknown,
            adopted: false,
            predecessors: Vec::new(),
            installers: InstallerFields::Leave,
            ignored: Vec::new(),
            yields_replicas: true,
            detail: Detail::Metadata,
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Act {
    /// A forced server-side apply: fields that left the manifest go, and others' fields stay.
    Apply,
    Create,
    /// Add an AddonSet's marks, and change nothing else.
    Mark,
    /// The object counts as delivered as it is.
    Nothing,
    /// The object fails in its wave, as if the server had refused it.
    Refuse(Refusal),
}

/// Whether the object was on the cluster when the write was planned.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Presence {
    Present,
    Absent,
    /// Nobody looked, which saves a ClusterResourceSet one request for each object. Creating an
    /// object that turns out to exist is then no error.
    Unknown,
}
