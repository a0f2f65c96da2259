//! Finding the *twins* of a target: other targets that lead to the same cluster.

use std::collections::BTreeSet;

use parking_lot::RwLock;

use super::AddonBinding;
use crate::api::Key;
use crate::runtime::MirrorChange;

/// The keys of all bindings, by the UID of their cluster's `kube-system`. With it, a deletion costs
/// the same in a fleet of any size.
#[derive(Default)]
pub struct TwinIndex(RwLock<BTreeSet<(String, Key)>>);

impl TwinIndex {
    pub fn add(&self, key: &Key, binding: &AddonBinding) {
        if let Some(cluster_id) = &binding.spec.kube_system_uid {
            self.0.write().insert((cluster_id.clone(), key.clone()));
        }
    }

    pub fn update(&self, change: &MirrorChange<AddonBinding>) {
        let before = change
            .old
            .as_ref()
            .and_then(|old| old.spec.kube_system_uid.as_ref());
        let after = change
            .new
            .as_ref()
            .and_then(|new| new.spec.kube_system_uid.as_ref());
        if before == after {
            return;
        }
        if let Some(cluster_id) = before {
            self.0
                .write()
                .remove(&(cluster_id.clone(), change.key.clone()));
        }
        if let Some(binding) = &change.new {
            self.add(&change.key, binding);
        }
    }

    pub fn bindings_of(&self, cluster_id: &str) -> Vec<Key> {
        let index = self.0.read();
        let from_id = index.range((cluster_id.to_owned(), Key::default())..);
        from_id
            .take_while(|(id, _)| id == cluster_id)
            .map(|(_, key)| key.clone())
            .collect()
    }
}
