//! The targets that sets can select, from every inventory.
//!
//! Each inventory has a module that reads its objects into a [`Target`].

mod cluster_api;
mod provider_config;

use std::sync::Arc;

use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::mpsc::UnboundedReceiver;

use super::{Credentials, CredentialsError, SetKind, Target, may_select};
use crate::api::cluster_api::cluster::PAUSED_ANNOTATION;
use crate::api::{Key, Kind, TargetId};
use crate::apply::LAST_APPLIED;
use crate::runtime::{FirstList, Hub, Mirror, MirrorChange};

/// Mirrors of the hub's targets. It holds them all, whatever `--watch-filter` says.
pub struct Inventory {
    clusters: Mirror<Target>,
    /// Only those of the namespaced API group.
    configs: Mirror<Target>,
}

impl Inventory {
    /// Starts to follow the kinds that are installed. `None` stands for one that is not.
    pub fn new(hub: &Hub, clusters: Option<&Kind>, configs: Option<&Kind>) -> Self {
        Self {
            clusters: hub.mirror_with(clusters, Target::from_cluster),
            configs: hub.mirror_with(configs, Target::from_provider_config),
        }
    }

    /// The lists of the targets that this kind of set can select. Until they are complete, a missing
    /// target means nothing.
    pub fn first_lists(&self, kind: SetKind) -> Vec<FirstList> {
        match kind {
            SetKind::ResourceSet => vec![self.clusters.first_list()],
            SetKind::AddonSet => vec![self.clusters.first_list(), self.configs.first_list()],
        }
    }

    pub fn get(&self, target: &TargetId) -> Option<Arc<Target>> {
        self.mirror_of(target).get(target.key())
    }

    /// The kind of the target's object, in the version that the hub serves.
    pub fn kind_of(&self, target: &TargetId) -> &Kind {
        &self.mirror_of(target).kind
    }

    pub fn all(&self) -> Vec<TargetId> {
        let clusters = self.clusters.keys().into_iter().map(TargetId::Cluster);
        let configs = self.configs.keys().into_iter();
        clusters
            .chain(configs.map(TargetId::ProviderConfig))
            .collect()
    }

    /// The targets that the set may select, whether or not its selector matches them.
    pub fn in_scope_of(&self, kind: SetKind, set: &Key) -> Vec<(TargetId, Arc<Target>)> {
        let mut targets = Vec::new();
        for (key, cluster) in self.clusters.select(&set.namespace, |_| true) {
            targets.push((TargetId::Cluster(key), cluster));
        }
        for (key, config) in self.configs.select(&set.namespace, |_| true) {
            targets.push((TargetId::ProviderConfig(key), config));
        }
        targets.retain(|(target, _)| may_select(kind, set, target));
        targets
    }

    /// The targets whose kubeconfig is in this Secret.
    pub fn using_secret(&self, secret: &Key) -> Vec<TargetId> {
        let uses_secret = |config: &Target| {
            let credentials = config.credentials.as_ref().ok();
            credentials.and_then(Credentials::secret) == Some(secret)
        };
        let mut targets = Vec::new();
        for (key, _) in self.configs.select(&secret.namespace, uses_secret) {
            targets.push(TargetId::ProviderConfig(key));
        }
        // The Secret's name gives the Cluster's, which spares a scan of thousands.
        if let Some(key) = cluster_api::cluster_of_secret(secret)
            && self.clusters.get(&key).is_some()
        {
            targets.push(TargetId::Cluster(key));
        }
        targets
    }

    /// The changes to all targets, from this call on.
    pub fn subscribe(&self) -> TargetChanges {
        TargetChanges {
            clusters: self.clusters.subscribe(),
            configs: self.configs.subscribe(),
        }
    }

    fn mirror_of(&self, target: &TargetId) -> &Mirror<Target> {
        match target {
            TargetId::Cluster(_) => &self.clusters,
            // No set selects a cluster-scoped config. Its key has no namespace, so it is not found.
            TargetId::ProviderConfig(_) | TargetId::ClusterProviderConfig(_) => &self.configs,
        }
    }
}

/// A subscription to the [`Inventory`]. The changes of one target arrive in order.
pub struct TargetChanges {
    clusters: UnboundedReceiver<MirrorChange<Target>>,
    configs: UnboundedReceiver<MirrorChange<Target>>,
}

impl TargetChanges {
    /// The next change, or `None` once the inventory is dropped. Cancelling it loses no change.
    pub async fn recv(&mut self) -> Option<TargetChange> {
        let (id, old, new) = tokio::select! {
            Some(change) = self.clusters.recv() => {
                (TargetId::Cluster(change.key), change.old, change.new)
            }
            Some(change) = self.configs.recv() => {
                (TargetId::ProviderConfig(change.key), change.old, change.new)
            }
            else => return None,
        };
        Some(TargetChange { id, old, new })
    }
}

pub struct TargetChange {
    pub id: TargetId,
    /// `None` if the target is new.
    pub old: Option<Arc<Target>>,
    /// `None` if the target is gone.
    pub new: Option<Arc<Target>>,
}

impl TargetChange {
    /// Whether it matters to more than templates. Most changes are to a Cluster's status, and only
    /// templates read that.
    pub fn is_material(&self) -> bool {
        let (Some(old), Some(new)) = (&self.old, &self.new) else {
            return self.old.is_some() || self.new.is_some();
        };
        old.uid != new.uid
            || old.labels != new.labels
            || old.paused != new.paused
            || old.deleting != new.deleting
            || old.credentials != new.credentials
    }
}

/// A hub object on its way to becoming a [`Target`]: what every inventory reads in the same way.
struct TargetObject {
    metadata: ObjectMeta,
    json: Value,
}

impl TargetObject {
    /// Drops the fields that are large or change with every write, and that no template needs.
    fn new(mut json: Value) -> Self {
        let unread = [
            ("/metadata", "managedFields"),
            ("/metadata", "resourceVersion"),
            ("/metadata/annotations", LAST_APPLIED),
        ];
        for (parent, field) in unread {
            if let Some(Value::Object(fields)) = json.pointer_mut(parent) {
                fields.remove(field);
            }
        }
        Self {
            metadata: ObjectMeta::deserialize(&json["metadata"]).unwrap_or_default(),
            json,
        }
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        let annotations = self.metadata.annotations.as_ref()?;
        annotations.get(key).map(String::as_str)
    }

    /// Cluster API's annotation pauses a target of any inventory.
    fn into_target(self, credentials: Result<Credentials, CredentialsError>) -> Target {
        Target {
            paused: self.annotation(PAUSED_ANNOTATION).is_some(),
            uid: self.metadata.uid.unwrap_or_default(),
            labels: self.metadata.labels.unwrap_or_default(),
            deleting: self.metadata.deletion_timestamp.is_some(),
            credentials,
            document: self.json.to_string().into(),
        }
    }
}
