//! Finding the *twins* of a target: other targets that lead to the same cluster.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::RwLock;

use crate::api::Key;
use crate::runtime::Mirror;

/// The keys of all bindings, by the UID of their cluster's `kube-system`. With it, a deletion costs
/// the same in a fleet of any size.
#[derive(Default)]
pub struct TwinIndex(RwLock<BTreeSet<(String, Key)>>);

impl TwinIndex {
    /// `cluster_id` gives the UID that a binding records.
    pub fn of<B: PartialEq + Send + Sync + 'static>(
        bindings: &Mirror<B>,
        cluster_id: fn(&B) -> Option<&String>,
    ) -> Arc<Self> {
        let index = Arc::new(Self::default());
        let updated = Arc::clone(&index);
        bindings.add_index(move |key, old, new| {
            updated.update(key, old.and_then(cluster_id), new.and_then(cluster_id));
        });
        index
    }

    fn update(&self, key: &Key, before: Option<&String>, after: Option<&String>) {
        if before == after {
            return;
        }
        let mut index = self.0.write();
        if let Some(cluster_id) = before {
            index.remove(&(cluster_id.clone(), key.clone()));
        }
        if let Some(cluster_id) = after {
            index.insert((cluster_id.clone(), key.clone()));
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
