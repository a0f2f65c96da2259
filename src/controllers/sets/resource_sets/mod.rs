//! ClusterResourceSets.
//!
//! ```text
//! sets, sources ──> set_pass ──> Intent ──> cluster_pass ──> workload cluster
//!                                  │           │    ^
//!                                  v           v    └── clusters, kubeconfigs
//!        set's status <── status_pass <── Board <── Binding
//! ```
//!
//! `routes` turns each change on the hub into wake-ups of the three passes. The passes only carry out what
//! `serving`, `intent`, `plan`, `record` and `status` decide, and those are pure. A set's status is folded
//! from the stored bindings, so it says the same after a restart.

mod binding;
mod board;
mod cluster_pass;
#[cfg(test)]
mod fixtures;
mod gauges;
mod intent;
mod listing;
mod plan;
mod record;
mod routes;
mod serving;
mod set;
mod set_pass;
mod status;
mod status_pass;

use std::sync::Arc;

pub use binding::ResourceBinding;
use dashmap::{DashMap, DashSet};
use futures::StreamExt;
pub use listing::Draft;
pub use serving::{ResourceSetKinds, ResourceSetScope};
pub use set::StoredResourceSet;

use self::board::Board;
use crate::api::{Key, TargetId};
use crate::controllers::Shared;
use crate::controllers::sets::targets::Targets;
use crate::runtime::{Mirror, Next, Priority, Queue, SLOTS};
use crate::sources::{Source, Sources};
use crate::targets::Target;

pub(super) struct ResourceSets {
    shared: Arc<Shared>,
    targets: Arc<Targets>,
    serving: ResourceSetKinds,
    sets: Mirror<StoredResourceSet>,
    bindings: Mirror<ResourceBinding>,
    sources: Sources<Source>,
    board: Board,
    /// What a cluster's pass leaves for its next one. A settled cluster leaves nothing.
    memories: DashMap<Key, cluster_pass::Memory>,
    /// Clusters that we saw being deleted, and whose bindings have yet to go.
    departed: DashSet<Key>,
    /// Clusters whose bindings someone else has deleted.
    unbound: DashSet<Key>,
    set_queue: Arc<Queue<Key>>,
    status_queue: Arc<Queue<Key>>,
}

impl ResourceSets {
    pub fn new(targets: &Arc<Targets>, serving: ResourceSetKinds) -> Arc<Self> {
        let shared = Arc::clone(&targets.shared);
        Arc::new(Self {
            sets: shared.hub.mirror(&serving.sets),
            bindings: shared.hub.mirror_if(serving.bindings.as_ref()),
            sources: Sources::new(),
            board: Board::default(),
            memories: DashMap::new(),
            departed: DashSet::new(),
            unbound: DashSet::new(),
            set_queue: Queue::new("resource_sets", SLOTS),
            status_queue: Queue::new("resource_set_statuses", SLOTS),
            targets: Arc::clone(targets),
            shared,
            serving,
        })
    }

    /// Reads every set before any cluster's pass, so that each binding is written once for all of them. Returns
    /// the work that goes on until the controller stops.
    pub async fn start(self: &Arc<Self>) -> impl Future<Output = ()> {
        self.sets.synced().await;
        self.bindings.synced().await;
        let changes = routes::Changes::subscribe(self);
        let first_pass = |key: Key| async move {
            if set_pass::run(Arc::clone(self), key.clone()).await != Next::Done {
                self.set_queue.wake(key, Priority::Normal);
            }
        };
        futures::stream::iter(self.sets.keys())
            .for_each_concurrent(16, first_pass)
            .await;
        self.bindings
            .keys()
            .into_iter()
            .for_each(|key| self.wake_cluster(key, Priority::Normal));
        async move {
            let stop = &self.targets.lifecycle.stop;
            tokio::join!(
                stop.run_until_cancelled(routes::follow(self, changes)),
                self.set_queue
                    .run(stop, |key, _| set_pass::run(Arc::clone(self), key)),
                self.status_queue
                    .run(stop, |key, _| status_pass::run(Arc::clone(self), key)),
            );
        }
    }

    /// Records what the last passes did.
    pub async fn finish(self: &Arc<Self>) {
        futures::future::join_all(
            self.sets
                .keys()
                .into_iter()
                .map(|key| status_pass::run(Arc::clone(self), key)),
        )
        .await;
    }

    /// The Cluster, unless it is filtered out or being deleted.
    fn served_cluster(&self, key: &Key) -> Option<Arc<Target>> {
        self.targets
            .inventory
            .get(&TargetId::Cluster(key.clone()))
            .filter(|cluster| self.serves(cluster))
    }

    fn serves(&self, cluster: &Target) -> bool {
        self.serving.clusters.is_some() && self.targets.serves(cluster)
    }

    fn wake_cluster(&self, key: Key, priority: Priority) {
        self.targets.queue.wake(TargetId::Cluster(key), priority);
    }
}
