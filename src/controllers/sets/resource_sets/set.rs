//! What is held of a ClusterResourceSet, and what its annotations ask of us.

use kube::core::ObjectMeta;
use serde::Deserialize;

use crate::api::cluster_api::cluster;
use crate::api::cluster_api::resource_set::{
    HANDED_OVER, PAUSED_ANNOTATION, ResourceSetSpec, ResourceSetStatus,
};
use crate::runtime::Mirrored;

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct StoredResourceSet {
    pub metadata: ObjectMeta,
    pub spec: ResourceSetSpec,
    pub status: ResourceSetStatus,
}

impl Mirrored for StoredResourceSet {
    type Stored = Self;

    fn shrink(mut set: Self) -> Self {
        set.metadata.managed_fields = None;
        if let Some(annotations) = &mut set.metadata.annotations {
            annotations
                .retain(|key, _| key == cluster::PAUSED_ANNOTATION || key == PAUSED_ANNOTATION);
        }
        set
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ResourceSetMode {
    Active,
    /// By this annotation. Nothing is done for the set, not even its deletion.
    Paused(&'static str),
    /// The set is going or gone, and no binding may name it any longer.
    Retired,
}

impl StoredResourceSet {
    pub fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    pub fn is_handed_over(&self) -> bool {
        self.annotation(cluster::PAUSED_ANNOTATION) == Some(HANDED_OVER)
    }

    /// `None` if the set is Cluster API's.
    pub fn role(&self, beside_cluster_api: bool) -> Option<ResourceSetMode> {
        Some(match self.annotation(cluster::PAUSED_ANNOTATION) {
            value if beside_cluster_api && value != Some(HANDED_OVER) => return None,
            Some(value) if value != HANDED_OVER => {
                ResourceSetMode::Paused(cluster::PAUSED_ANNOTATION)
            }
            _ if self.annotation(PAUSED_ANNOTATION).is_some() => {
                ResourceSetMode::Paused(PAUSED_ANNOTATION)
            }
            _ if self.metadata.deletion_timestamp.is_some() => ResourceSetMode::Retired,
            _ => ResourceSetMode::Active,
        })
    }

    /// Whether more than the status differs.
    pub fn asks_other_than(&self, other: &Self) -> bool {
        let unversioned = |set: &Self| ObjectMeta {
            resource_version: None,
            ..set.metadata.clone()
        };
        self.spec != other.spec || unversioned(self) != unversioned(other)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata
            .annotations
            .as_ref()?
            .get(key)
            .map(String::as_str)
    }
}
