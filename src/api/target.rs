//! Which hub object stands for a workload cluster.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Key;

/// The hub object that stands for a workload cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TargetId {
    Cluster(Key),
    /// The key has a namespace if the config is of the namespaced API group.
    ProviderConfig(Key),
    ClusterProviderConfig(Key),
    ClusterProfile(Key),
    /// One of Argo CD's cluster Secrets.
    ArgoCd(Key),
    KubeconfigSecret(Key),
    /// A secret store of claims and composites.
    StoreConfig(Key),
}

// The inventories. Bindings store these names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TargetKind {
    #[default]
    Cluster,
    ProviderConfig,
    ClusterProfile,
    #[serde(rename = "ArgoCD")]
    ArgoCd,
    KubeconfigSecret,
}

impl TargetKind {
    pub const ALL: [Self; 5] = [
        Self::Cluster,
        Self::ProviderConfig,
        Self::ClusterProfile,
        Self::ArgoCd,
        Self::KubeconfigSecret,
    ];

    /// What the names of its bindings begin with.
    pub fn lower_case(self) -> &'static str {
        match self {
            Self::Cluster => "cluster",
            Self::ProviderConfig => "providerconfig",
            Self::ClusterProfile => "clusterprofile",
            Self::ArgoCd => "argocd",
            Self::KubeconfigSecret => "kubeconfigsecret",
        }
    }
}

impl fmt::Display for TargetKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl TargetId {
    pub fn new(kind: TargetKind, key: Key) -> Self {
        match kind {
            TargetKind::Cluster => Self::Cluster(key),
            TargetKind::ProviderConfig => Self::ProviderConfig(key),
            TargetKind::ClusterProfile => Self::ClusterProfile(key),
            TargetKind::ArgoCd => Self::ArgoCd(key),
            TargetKind::KubeconfigSecret => Self::KubeconfigSecret(key),
        }
    }

    /// The configs that no set can select count as ProviderConfigs.
    pub fn kind(&self) -> TargetKind {
        match self {
            Self::Cluster(_) => TargetKind::Cluster,
            Self::ProviderConfig(_) | Self::ClusterProviderConfig(_) | Self::StoreConfig(_) => {
                TargetKind::ProviderConfig
            }
            Self::ClusterProfile(_) => TargetKind::ClusterProfile,
            Self::ArgoCd(_) => TargetKind::ArgoCd,
            Self::KubeconfigSecret(_) => TargetKind::KubeconfigSecret,
        }
    }

    pub fn key(&self) -> &Key {
        let (Self::Cluster(key)
        | Self::ProviderConfig(key)
        | Self::ClusterProviderConfig(key)
        | Self::ClusterProfile(key)
        | Self::ArgoCd(key)
        | Self::KubeconfigSecret(key)
        | Self::StoreConfig(key)) = self;
        key
    }

    /// What a set of `namespace` calls it, such as `east`, `argocd/east` or `team-a:east`. A ledger's
    /// permits are digests of this, so it is a stored format.
    pub fn seen_from(&self, namespace: &str) -> String {
        let key = self.key();
        let name = match self.kind() {
            TargetKind::Cluster => key.name.clone(),
            kind => format!("{}/{}", kind.lower_case(), key.name),
        };
        if key.namespace == namespace {
            name
        } else {
            format!("{}:{name}", key.namespace)
        }
    }
}

impl fmt::Display for TargetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ClusterProviderConfig(key) => write!(f, "ClusterProviderConfig {key}"),
            Self::StoreConfig(key) => write!(f, "StoreConfig {key}"),
            _ => write!(f, "{} {}", self.kind(), self.key()),
        }
    }
}
