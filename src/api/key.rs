//! Where an object lives.

use std::borrow::Cow;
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

    /// The key of another object in the same namespace. References are resolved with this, so that
    /// they cannot leave their namespace.
    pub fn sibling(&self, name: impl Into<String>) -> Self {
        Self::new(&self.namespace, name)
    }

    /// What an object of `namespace` calls this one: `name`, or from elsewhere `namespace/name`.
    pub fn seen_from(&self, namespace: &str) -> Cow<'_, str> {
        if self.namespace == namespace {
            Cow::Borrowed(&self.name)
        } else {
            Cow::Owned(self.to_string())
        }
    }

    /// The object that this one calls `reference`. See [`Self::seen_from`].
    pub fn resolve(&self, reference: &str) -> Self {
        match reference.split_once('/') {
            Some((namespace, name)) => Self::new(namespace, name),
            None => self.sibling(reference),
        }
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
