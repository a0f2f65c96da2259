//! The targets that sets can select, from every inventory.
//!
//! Each inventory has a module that reads its objects into a [`Target`].

pub(super) mod argo_cd;
mod cluster_api;
mod cluster_profile;
mod object;
mod provider_config;

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use serde_json::Value;

pub use self::cluster_profile::AccessProviders;
use self::object::TargetObject;
use super::{Candidate, Credentials, Target};
use crate::api::selector::Labels;
use crate::api::{Key, Kind, TargetId, TargetKind, builtin};
use crate::client::watch::Detail;
use crate::runtime::{FirstList, Hub, Mirror, MirrorIndex};

const KUBECONFIG_SELECTOR: &str = "sigs.k8s.io/multicluster-runtime-kubeconfig=true";

impl TargetKind {
    /// The labels by which its objects are told from others of their kind, and how much of each is
    /// needed.
    pub fn listed_by(self) -> (&'static str, Detail) {
        match self {
            Self::ArgoCd => (argo_cd::SELECTOR, Detail::Whole),
            Self::KubeconfigSecret => (KUBECONFIG_SELECTOR, Detail::Metadata),
            Self::Cluster | Self::ProviderConfig | Self::ClusterProfile => ("", Detail::Whole),
        }
    }

    pub fn read(self, object: Value) -> Target {
        match self {
            Self::Cluster => Target::from_cluster(object),
            Self::ProviderConfig => Target::from_provider_config(object),
            Self::ClusterProfile => Target::from_cluster_profile(object),
            Self::ArgoCd => Target::from_argo_secret(&object),
            Self::KubeconfigSecret => {
                let secret = TargetObject::of_secret(&object, self);
                let credentials = Credentials::KubeconfigSecret(secret.key());
                secret.into_target(Ok(credentials))
            }
        }
    }
}

/// What an [`Inventory`] follows. `None` stands for a kind that is not installed, or not needed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct InventoryKinds {
    pub clusters: Option<Kind>,
    /// Only those of the namespaced API group.
    pub configs: Option<Kind>,
    pub profiles: Option<Kind>,
    pub has_secrets: bool,
}

/// Mirrors of the hub's targets. It holds them all, whatever `--watch-filter` says.
pub struct Inventory {
    /// In the order of [`TargetKind::ALL`].
    mirrors: [Mirror<Target>; 5],
    configs_by_secret: MirrorIndex<Key>,
    /// The labels of each namespace. It is empty unless there may be fleet sets.
    pub namespaces: Mirror<Labels>,
}

impl Inventory {
    pub fn new(hub: &Hub, kinds: &InventoryKinds, has_fleet_sets: bool) -> Self {
        let follow = |inventory: TargetKind| {
            let kind = match inventory {
                TargetKind::Cluster => kinds.clusters.as_ref(),
                TargetKind::ProviderConfig => kinds.configs.as_ref(),
                TargetKind::ClusterProfile => kinds.profiles.as_ref(),
                TargetKind::ArgoCd | TargetKind::KubeconfigSecret => {
                    kinds.has_secrets.then_some(&*builtin::SECRET)
                }
            };
            let (labels, detail) = inventory.listed_by();
            hub.mirror_some(kind, labels, detail, move |object| inventory.read(object))
        };
        let namespaces = has_fleet_sets.then_some(&*builtin::NAMESPACE);
        let mirrors = TargetKind::ALL.map(follow);
        let secrets_of = |config: &Target| {
            let secrets = config.credentials.iter().flat_map(Credentials::secrets);
            secrets.cloned().collect()
        };
        Self {
            configs_by_secret: MirrorIndex::of(
                &mirrors[TargetKind::ProviderConfig as usize],
                secrets_of,
            ),
            mirrors,
            namespaces: hub.mirror_some(namespaces, "", Detail::Metadata, labels_of),
        }
    }

    /// Until it is complete, a missing target of this kind means nothing.
    pub fn first_list(&self, kind: TargetKind) -> FirstList {
        self.mirror(kind).first_list()
    }

    /// No set selects a cluster-scoped config. Its key has no namespace, so it is not found.
    pub fn get(&self, target: &TargetId) -> Option<Arc<Target>> {
        self.mirror(target.kind()).get(target.key())
    }

    pub fn candidate(&self, id: &TargetId) -> Option<Candidate> {
        Some(Candidate {
            target: self.get(id)?,
            namespace_labels: (self.namespaces).get(&Key::cluster_scoped(&id.key().namespace)),
            id: id.clone(),
        })
    }

    /// The kind of the target's object, in the version that the hub serves.
    pub fn kind_of(&self, target: &TargetId) -> &Kind {
        &self.mirror(target.kind()).kind
    }

    pub fn all(&self) -> Vec<TargetId> {
        let of_kind =
            |kind| (self.mirror(kind).keys().into_iter()).map(move |it| TargetId::new(kind, it));
        TargetKind::ALL.into_iter().flat_map(of_kind).collect()
    }

    pub fn in_namespace(&self, namespace: &str) -> Vec<(TargetId, Arc<Target>)> {
        let of_kind = |kind| {
            let targets = self.mirror(kind).select(namespace, |_| true).into_iter();
            targets.map(move |(key, target)| (TargetId::new(kind, key), target))
        };
        TargetKind::ALL.into_iter().flat_map(of_kind).collect()
    }

    /// The targets whose credentials are in this Secret.
    pub fn using_secret(&self, secret: &Key) -> Vec<TargetId> {
        let configs = self.configs_by_secret.find(secret).into_iter();
        let configs = configs.filter(|config| config.namespace == secret.namespace);
        let mut targets: Vec<_> = configs.map(TargetId::ProviderConfig).collect();
        // The Secret's name gives the others'.
        let named = [TargetId::ArgoCd, TargetId::KubeconfigSecret].map(|id| id(secret.clone()));
        let cluster = cluster_api::cluster_of_secret(secret).map(TargetId::Cluster);
        targets.extend((named.into_iter().chain(cluster)).filter(|id| self.get(id).is_some()));
        targets
    }

    /// The changes to all targets, from this call on. Those of one target arrive in order.
    pub fn subscribe(&self) -> BoxStream<'static, TargetChange> {
        let of_kind = |kind| {
            let mut changes = self.mirror(kind).subscribe();
            stream::poll_fn(move |context| changes.poll_recv(context)).map(move |change| {
                TargetChange {
                    id: TargetId::new(kind, change.key),
                    old: change.old,
                    new: change.new,
                }
            })
        };
        stream::select_all(TargetKind::ALL.map(of_kind)).boxed()
    }

    fn mirror(&self, kind: TargetKind) -> &Mirror<Target> {
        &self.mirrors[kind as usize]
    }
}

/// The labels of a Namespace.
pub fn labels_of(mut namespace: Value) -> Labels {
    let labels = namespace.pointer_mut("/metadata/labels").map(Value::take);
    serde_json::from_value(labels.unwrap_or_default()).unwrap_or_default()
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
            || old.windows != new.windows
            || old.deleting != new.deleting
            || old.credentials != new.credentials
    }
}
