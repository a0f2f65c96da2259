//! Clusters as targets: what is held of each, and how its kubeconfig is found.

use kube::core::ObjectMeta;
use serde::Deserialize;

use crate::api::Key;
use crate::api::cluster::{ClusterSpec, KUBECONFIG_SUFFIX, PAUSED_ANNOTATION};
use crate::api::selector::Labels;
use crate::hub::Mirrored;

/// A Cluster without its busy status, whose changes therefore cause no work.
#[derive(Debug, Default, PartialEq)]
pub struct Cluster {
    pub uid: String,
    pub labels: Labels,
    pub paused: bool,
    pub deleting: bool,
}

#[derive(Deserialize)]
pub struct Stored {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: ClusterSpec,
}

impl Mirrored for Cluster {
    type Stored = Stored;

    fn shrink(Stored { metadata, spec }: Stored) -> Self {
        Self {
            uid: metadata.uid.unwrap_or_default(),
            labels: metadata.labels.unwrap_or_default(),
            paused: spec.paused == Some(true)
                || metadata.annotations.is_some_and(|it| it.contains_key(PAUSED_ANNOTATION)),
            deleting: metadata.deletion_timestamp.is_some(),
        }
    }
}

/// The Cluster whose kubeconfig a Secret of this name would be.
pub fn of_kubeconfig(secret: &Key) -> Option<Key> {
    secret.name.strip_suffix(KUBECONFIG_SUFFIX).map(|name| secret.sibling(name))
}

/// The Secret that holds a Cluster's kubeconfig.
pub fn kubeconfig_of(cluster: &Key) -> Key {
    cluster.sibling(format!("{}{KUBECONFIG_SUFFIX}", cluster.name))
}
