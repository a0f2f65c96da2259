//! What is held of a ClusterResourceSet, and what its annotations ask of us.

use super::kinds::Coexistence;
use crate::api::Stored;
use crate::api::cluster_api::cluster;
use crate::api::cluster_api::resource_set::{
    HANDED_OVER, PAUSED_ANNOTATION, ResourceSetSpec, ResourceSetStatus,
};
use crate::runtime::Mirrored;

pub type StoredResourceSet = Stored<ResourceSetSpec, ResourceSetStatus>;

impl Mirrored for StoredResourceSet {
    /// Cluster API's CRD allows a set without a spec.
    type Stored = Stored<Option<ResourceSetSpec>, ResourceSetStatus>;

    fn shrink(
        Stored {
            mut metadata,
            spec,
            status,
        }: Self::Stored,
    ) -> Self {
        metadata.managed_fields = None;
        if let Some(annotations) = &mut metadata.annotations {
            annotations
                .retain(|key, _| key == cluster::PAUSED_ANNOTATION || key == PAUSED_ANNOTATION);
        }
        Self {
            metadata,
            spec: spec.unwrap_or_default(),
            status,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ResourceSetMode {
    Active,
    /// Paused by this annotation. Nothing is done for the set, not even its deletion.
    Paused(&'static str),
    /// The set is being deleted or is gone, and must leave every binding.
    Retired,
}

impl StoredResourceSet {
    pub fn is_handed_over(&self) -> bool {
        self.annotation(cluster::PAUSED_ANNOTATION) == Some(HANDED_OVER)
    }

    /// `None` if the set is Cluster API's to serve.
    pub(super) fn mode(&self, coexistence: Coexistence) -> Option<ResourceSetMode> {
        if !self.is_handed_over() {
            if coexistence == Coexistence::WithClusterApi {
                return None;
            }
            if self.annotation(cluster::PAUSED_ANNOTATION).is_some() {
                return Some(ResourceSetMode::Paused(cluster::PAUSED_ANNOTATION));
            }
        }
        Some(if self.annotation(PAUSED_ANNOTATION).is_some() {
            ResourceSetMode::Paused(PAUSED_ANNOTATION)
        } else if self.is_deleting() {
            ResourceSetMode::Retired
        } else {
            ResourceSetMode::Active
        })
    }
}
