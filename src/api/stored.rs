//! An object as the hub stores it, for any kind with a spec and a status.

use kube::core::ObjectMeta;
use serde::Deserialize;

use super::{Key, STATE_ANNOTATION};

/// An object that was read from the hub.
///
/// A missing status reads as the default. A missing spec does not decode, unless `Spec` is an
/// `Option`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Stored<Spec, Status> {
    pub metadata: ObjectMeta,
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
}

impl<Spec, Status> Stored<Spec, Status> {
    pub fn key(&self) -> Key {
        let namespace = self.metadata.namespace.as_deref().unwrap_or_default();
        Key::new(namespace, self.name())
    }

    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    pub fn generation(&self) -> i64 {
        self.metadata.generation.unwrap_or_default()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        let annotations = self.metadata.annotations.as_ref()?;
        annotations.get(key).map(String::as_str)
    }

    pub fn is_deleting(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// Whether the spec or the metadata differs, apart from the resource version, which a write of
    /// the status changes too.
    pub fn differs_beyond_status(&self, other: &Self) -> bool
    where
        Spec: PartialEq,
    {
        self.annotation(STATE_ANNOTATION) != other.annotation(STATE_ANNOTATION)
            || self.differs_beyond_records(other)
    }

    /// Like [`Self::differs_beyond_status`], and apart from the annotation with our own records too.
    pub fn differs_beyond_records(&self, other: &Self) -> bool
    where
        Spec: PartialEq,
    {
        let users_metadata = |object: &Self| {
            let mut metadata = object.metadata.clone();
            metadata.resource_version = None;
            metadata
                .annotations
                .get_or_insert_default()
                .remove(STATE_ANNOTATION);
            metadata
        };
        self.spec != other.spec || users_metadata(self) != users_metadata(other)
    }
}
