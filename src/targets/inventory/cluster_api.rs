//! Cluster API's Clusters as targets.

use serde_json::Value;

use super::TargetObject;
use crate::api::Key;
use crate::api::cluster_api::cluster::{KUBECONFIG_KEY, KUBECONFIG_SUFFIX};
use crate::targets::{Credentials, Target};

impl Target {
    /// Reads a Cluster. Its kubeconfig is in the Secret where Cluster API puts it.
    pub fn from_cluster(cluster: Value) -> Self {
        let cluster = TargetObject::new(cluster);
        let namespace = cluster.metadata.namespace.as_deref().unwrap_or_default();
        let name = cluster.metadata.name.as_deref().unwrap_or_default();
        let secret = Key::new(namespace, [name, KUBECONFIG_SUFFIX].concat());
        let credentials = Credentials::in_secret(secret, KUBECONFIG_KEY);
        let is_paused = cluster.json["spec"]["paused"] == true;
        let mut target = cluster.into_target(Ok(credentials));
        target.paused |= is_paused;
        target
    }
}

/// The Cluster whose kubeconfig Secret would have this name, if it is such a name.
pub(super) fn cluster_of_secret(secret: &Key) -> Option<Key> {
    let name = secret.name.strip_suffix(KUBECONFIG_SUFFIX)?;
    Some(secret.sibling(name))
}
