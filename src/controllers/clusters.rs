//! Clusters as targets: what is held of each, and how its kubeconfig is found.

use k8s_openapi::api::core::v1::Secret;
use kube::core::ObjectMeta;
use serde::Deserialize;

use super::Shared;
use crate::api::cluster::{ClusterSpec, KUBECONFIG_KEY, KUBECONFIG_SUFFIX, PAUSED_ANNOTATION};
use crate::api::resource_set::SourceKind;
use crate::api::selector::Labels;
use crate::api::{Key, Target, builtin};
use crate::fleet::{Access, Error, Request};
use crate::hub::{Mirrored, Priority};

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

impl Shared {
    /// The way to a Cluster. Its Secret is read only when it has changed. An `Err` is the hub's.
    pub(super) async fn access(&self, cluster: &Key, priority: Priority) -> Result<Access, Error> {
        let target = Target::Cluster(cluster.clone());
        let key = cluster.sibling(format!("{}{KUBECONFIG_SUFFIX}", cluster.name));
        let unusable = |problem: String| format!("kubeconfig Secret {}: {problem}", key.name);
        let stamp = self.hub.stamps(SourceKind::Secret).get(&key);
        if let Some(access) = stamp.as_ref().and_then(|stamp| self.fleet.cached(&target, &stamp.version)) {
            return Ok(access.map_err(unusable));
        }
        let secret: Option<Secret> = match stamp {
            Some(_) => self.hub.client(priority).fetch(Request::get(&builtin::SECRET, &key)).await?,
            None => None,
        };
        let access = secret.ok_or_else(|| "it does not exist".to_owned()).and_then(|secret| {
            let kubeconfig = secret.data.and_then(|mut data| data.remove(KUBECONFIG_KEY));
            let kubeconfig = kubeconfig.ok_or_else(|| format!("it has no key `{KUBECONFIG_KEY}`"))?;
            Ok((secret.metadata.resource_version.unwrap_or_default(), kubeconfig.0))
        });
        let access = access.inspect_err(|_| self.fleet.forget(&target));
        Ok(access
            .and_then(|(version, bytes)| self.fleet.admit(&target, &version, &key.namespace, &bytes))
            .map_err(unusable))
    }
}
