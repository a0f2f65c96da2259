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
    pub version: String,
    /// The sets, of either kind, among the owners.
    pub owners: Vec<OwnerReference>,
}

#[derive(Deserialize)]
pub struct Metadata {
    metadata: ObjectMeta,
}

impl Mirrored for ObjectVersion {
    type Stored = Metadata;
    const DETAIL: Detail = Detail::Metadata;

    fn shrink(Metadata { metadata }: Metadata) -> Self {
        Self {
            uid: metadata.uid.unwrap_or_default(),
            version: metadata.resource_version.unwrap_or_default(),
            owners: metadata
                .owner_references
                .into_iter()
                .flatten()
                .filter(|it| resource_set::is_owner(it) || addon_set::is_owner(it))
                .collect(),
        }
    }
}
