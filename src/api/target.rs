//! Which hub object stands for a workload cluster.

use std::fmt;

use super::Key;

/// The hub object that stands for a workload cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TargetId {
    Cluster(Key),
    /// The key has a namespace if the config is of the namespaced API group.
    ProviderConfig(Key),
    ClusterProviderConfig(Key),
}

impl TargetId {
    pub fn key(&self) -> &Key {
        let (Self::Cluster(key) | Self::ProviderConfig(key) | Self::ClusterProviderConfig(key)) =
            self;
        key
    }
}

impl fmt::Display for TargetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster(key) => write!(f, "Cluster {key}"),
            Self::ProviderConfig(key) => write!(f, "ProviderConfig {key}"),
            Self::ClusterProviderConfig(key) => write!(f, "ClusterProviderConfig {key}"),
        }
    }
}
