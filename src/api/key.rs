//! Where an object lives.

use std::fmt;

/// An object's namespace and name. The namespace is empty for cluster-scoped objects.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    pub fn cluster_scoped(name: impl Into<String>) -> Self {
        Self::new("", name)
    }

    /// Another object in the same namespace, which is how references stay in theirs.
    pub fn sibling(&self, name: impl Into<String>) -> Self {
        Self::new(&self.namespace, name)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => f.write_str(&self.name),
            namespace => write!(f, "{namespace}/{}", self.name),
        }
    }
}

/// The hub object that stands for a workload cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Target {
    Cluster(Key),
    /// The key has a namespace if the config is of the namespaced API group.
    ProviderConfig(Key),
    ClusterProviderConfig(Key),
}

impl Target {
    pub fn key(&self) -> &Key {
        let (Self::Cluster(key) | Self::ProviderConfig(key) | Self::ClusterProviderConfig(key)) =
            self;
        key
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster(key) => write!(f, "Cluster {key}"),
            Self::ProviderConfig(key) => write!(f, "ProviderConfig {key}"),
            Self::ClusterProviderConfig(key) => write!(f, "ClusterProviderConfig {key}"),
        }
    }
}
