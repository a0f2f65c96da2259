//! A pair of values, one for each of provider-kubernetes' two API groups.

use crate::api::Key;

#[derive(Clone, Debug, PartialEq)]
pub struct Scoped<T> {
    /// For `kubernetes.crossplane.io`.
    pub cluster: T,
    /// For `kubernetes.m.crossplane.io`.
    pub namespaced: T,
}

impl<T> Scoped<T> {
    /// The value for the group of the object with this key.
    pub fn of(&self, key: &Key) -> &T {
        if key.namespace.is_empty() {
            &self.cluster
        } else {
            &self.namespaced
        }
    }

    pub fn both(&self) -> [&T; 2] {
        [&self.cluster, &self.namespaced]
    }

    pub fn map<U>(&self, convert: impl Fn(&T) -> U) -> Scoped<U> {
        Scoped {
            cluster: convert(&self.cluster),
            namespaced: convert(&self.namespaced),
        }
    }
}
