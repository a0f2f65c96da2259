//! The clusters that sets of both kinds select, and the one queue in which each takes its turn.

use std::sync::Arc;

use dashmap::DashMap;
use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use super::sets::visit::Contacting;
use super::{Lifecycle, Shared};
use crate::api::cluster_api::cluster::{KUBECONFIG_KEY, KUBECONFIG_SUFFIX, PAUSED_ANNOTATION};
use crate::api::provider_kubernetes::object;
use crate::api::provider_kubernetes::provider_config::{self, ConfigSpec, CredentialSource};
use crate::api::selector::Labels;
use crate::api::source::SourceKind;
use crate::api::{Key, Kind, TargetId};
use crate::apply::LAST_APPLIED;
use crate::runtime::{Mirror, MirrorChange, Mirrored, Priority, Queue, SLOTS};

/// What is held of a Cluster, or of a namespaced ProviderConfig.
#[derive(Debug, PartialEq)]
pub struct Target {
    pub uid: String,
    pub labels: Labels,
    pub paused: bool,
    pub deleting: bool,
    /// The name of the Secret beside it that holds its kubeconfig, and the key in that.
    pub kubeconfig: Result<(String, String), String>,
    /// The whole object as JSON, for templates.
    pub document: Arc<str>,
}

#[cfg(test)]
impl Default for Target {
    fn default() -> Self {
        Self::shrink(Value::Null)
    }
}

impl Mirrored for Target {
    type Stored = Value;

    fn shrink(mut stored: Value) -> Self {
        let unread = [
            ("/metadata", "managedFields"),
            ("/metadata", "resourceVersion"),
            ("/metadata/annotations", LAST_APPLIED),
        ];
        for (parent, field) in unread {
            stored
                .pointer_mut(parent)
                .and_then(Value::as_object_mut)
                .map(|fields| fields.remove(field));
        }
        let metadata = ObjectMeta::deserialize(&stored["metadata"]).unwrap_or_default();
        let annotations = metadata.annotations.unwrap_or_default();
        let (paused, kubeconfig) = if stored["kind"] == provider_config::KIND {
            let paused = annotations
                .get(object::PAUSED_ANNOTATION)
                .is_some_and(|it| it == "true");
            (
                paused,
                kubeconfig_of_config(&stored["spec"], metadata.namespace.as_deref()),
            )
        } else {
            let secret = metadata.name.unwrap_or_default() + KUBECONFIG_SUFFIX;
            (
                stored["spec"]["paused"] == true,
                Ok((secret, KUBECONFIG_KEY.into())),
            )
        };
        Self {
            uid: metadata.uid.unwrap_or_default(),
            labels: metadata.labels.unwrap_or_default(),
            paused: paused || annotations.contains_key(PAUSED_ANNOTATION),
            deleting: metadata.deletion_timestamp.is_some(),
            kubeconfig,
            document: stored.to_string().into(),
        }
    }
}

/// A set stays within its namespace, and never borrows the daemon's own credentials.
fn kubeconfig_of_config(spec: &Value, namespace: Option<&str>) -> Result<(String, String), String> {
    let ConfigSpec {
        credentials,
        identity,
    } = ConfigSpec::deserialize(spec).map_err(|_| "its spec does not decode")?;
    match credentials
        .secret_ref
        .filter(|_| credentials.source == CredentialSource::Secret)
    {
        _ if identity.is_some() => Err("spec.identity is not supported".into()),
        Some(secret) if Some(secret.namespace.as_str()) == namespace => {
            Ok((secret.name, secret.key))
        }
        _ => Err("for an AddonSet, its credentials must be a Secret in its own namespace".into()),
    }
}

impl MirrorChange<Target> {
    /// Whether it matters to more than templates. A Cluster's status is busy.
    pub fn is_material(&self) -> bool {
        let gist = |it: &Arc<Target>| {
            (
                it.uid.clone(),
                it.labels.clone(),
                it.paused,
                it.deleting,
                it.kubeconfig.clone(),
            )
        };
        self.old.as_ref().map(gist) != self.new.as_ref().map(gist)
    }
}

pub struct Targets {
    pub shared: Arc<Shared>,
    pub lifecycle: Lifecycle,
    pub clusters: Mirror<Target>,
    pub configs: Mirror<Target>,
    pub queue: Arc<Queue<TargetId>>,
    /// First requests that were still open when their visit made way. Resuming one keeps its deadline.
    pub(super) contacting: DashMap<TargetId, Contacting>,
}

impl Targets {
    pub fn new(
        shared: Arc<Shared>,
        lifecycle: Lifecycle,
        clusters: Option<&Kind>,
        configs: Option<&Kind>,
    ) -> Self {
        let (clusters, configs) = (
            shared.hub.mirror_if(clusters),
            shared.hub.mirror_if(configs),
        );
        Self {
            shared,
            lifecycle,
            clusters,
            configs,
            queue: Queue::new("clusters", SLOTS),
            contacting: DashMap::new(),
        }
    }

    pub async fn synced(&self) {
        for stamps in SourceKind::ALL.map(|kind| self.shared.hub.versions(kind)) {
            stamps.synced().await;
        }
        self.clusters.synced().await;
        self.configs.synced().await;
    }

    pub fn mirror(&self, target: &TargetId) -> &Mirror<Target> {
        if matches!(target, TargetId::Cluster(_)) {
            &self.clusters
        } else {
            &self.configs
        }
    }

    /// The target, unless it is filtered out or being deleted.
    pub fn served(&self, target: &TargetId) -> Option<Arc<Target>> {
        self.mirror(target)
            .get(target.key())
            .filter(|cluster| self.serves(cluster))
    }

    pub fn serves(&self, cluster: &Target) -> bool {
        !cluster.deleting && self.shared.passes_filter(Some(&cluster.labels))
    }

    pub fn in_namespace(&self, namespace: &str) -> impl Iterator<Item = TargetId> + use<> {
        let keys = |mirror: &Mirror<Target>| {
            mirror
                .select(namespace, |_| true)
                .into_iter()
                .map(|(key, _)| key)
        };
        keys(&self.clusters)
            .map(TargetId::Cluster)
            .chain(keys(&self.configs).map(TargetId::ProviderConfig))
    }

    /// Wakes the targets whose kubeconfig changes. Changes are collected from this call on.
    pub fn follow_kubeconfigs(&self) -> impl Future<Output = ()> {
        let mut secrets = self.shared.hub.versions(SourceKind::Secret).subscribe();
        async move {
            while let Some(MirrorChange { key, .. }) = secrets.recv().await {
                let holds = |config: &Target| {
                    config
                        .kubeconfig
                        .as_ref()
                        .is_ok_and(|(name, _)| *name == key.name)
                };
                let configs = self
                    .configs
                    .select(&key.namespace, holds)
                    .into_iter()
                    .map(|(key, _)| key);
                let cluster = key
                    .name
                    .strip_suffix(KUBECONFIG_SUFFIX)
                    .map(|name| Key::sibling(&key, name));
                for target in configs
                    .map(TargetId::ProviderConfig)
                    .chain(cluster.map(TargetId::Cluster))
                {
                    if self.served(&target).is_some() {
                        self.queue.wake(target, Priority::Urgent);
                    }
                }
            }
        }
    }
}
