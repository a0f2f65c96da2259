//! All that is held of an object until something needs its content.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde::Deserialize;

use super::Mirrored;
use crate::api::cluster_api::resource_set;
use crate::api::outfitter::addon_set;
use crate::client::watch::Detail;

#[derive(Debug, PartialEq)]
pub struct ObjectVersion {
    pub uid: String,
    /// The resource version.
    pub version: String,
    /// The references to its owners that are ClusterResourceSets or AddonSets.
    pub owners: Vec<OwnerReference>,
}

#[derive(Deserialize)]
pub struct MetadataOnly {
    metadata: ObjectMeta,
}

impl Mirrored for ObjectVersion {
    type Stored = MetadataOnly;
    const DETAIL: Detail = Detail::Metadata;

    fn shrink(MetadataOnly { metadata }: MetadataOnly) -> Self {
        Self {
            uid: metadata.uid.unwrap_or_default(),
            version: metadata.resource_version.unwrap_or_default(),
            owners: metadata
                .owner_references
                .into_iter()
                .flatten()
                .filter(|owner| resource_set::is_owner(owner) || addon_set::is_owner(owner))
                .collect(),
        }
    }
}
