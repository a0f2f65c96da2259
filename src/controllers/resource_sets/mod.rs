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
mod plan;
mod record;
mod routes;
mod serving;
mod set;
mod set_pass;
mod status;
mod status_pass;

use std::sync::Arc;

use dashmap::{DashMap, DashSet};
use futures::StreamExt;
pub use serving::{CRDS, Scope, Serving};

use self::binding::Binding;
use self::board::Board;
use self::set::Set;
use super::clusters::Cluster;
use super::{Lifecycle, Shared};
use crate::api::resource_set::SourceKind;
use crate::api::{Key, Target};
use crate::hub::{Mirror, Next, Priority, Queue, SLOTS};
use crate::telemetry::metrics;

struct Controller {
    shared: Arc<Shared>,
    serving: Serving,
    lifecycle: Lifecycle,
    sets: Mirror<Set>,
    bindings: Mirror<Binding>,
    clusters: Mirror<Cluster>,
    board: Board,
    /// What a cluster's pass leaves for its next one. A settled cluster leaves nothing.
    memories: DashMap<Key, cluster_pass::Memory>,
    /// Clusters that we saw being deleted, and whose bindings have yet to go.
    departed: DashSet<Key>,
    /// Clusters whose bindings someone else has deleted.
    unbound: DashSet<Key>,
    set_queue: Arc<Queue<Key>>,
    cluster_queue: Arc<Queue<Target>>,
    status_queue: Arc<Queue<Key>>,
}

/// Serves ClusterResourceSets until told to stop, then records what was done.
pub async fn run(shared: Arc<Shared>, serving: Serving, lifecycle: Lifecycle) {
    let controller = Arc::new(Controller {
        sets: shared.hub.mirror(&serving.sets),
        bindings: serving.bindings.as_ref().map_or_else(Mirror::absent, |kind| shared.hub.mirror(kind)),
        clusters: serving.clusters.as_ref().map_or_else(Mirror::absent, |kind| shared.hub.mirror(kind)),
        board: Board::default(),
        memories: DashMap::new(),
        departed: DashSet::new(),
        unbound: DashSet::new(),
        set_queue: Queue::new("resource_sets", SLOTS),
        cluster_queue: Queue::new("clusters", SLOTS),
        status_queue: Queue::new("resource_set_statuses", SLOTS),
        shared,
        serving,
        lifecycle,
    });
    let stop = &controller.lifecycle.stop;
    let Some(changes) = stop.run_until_cancelled(controller.start()).await else { return };
    metrics::follow(Arc::downgrade(&controller));
    controller.lifecycle.ready.cancel();
    tokio::join!(
        stop.run_until_cancelled(routes::follow(&controller, changes)),
        controller.set_queue.run(stop, |key, _| set_pass::run(Arc::clone(&controller), key)),
        controller.cluster_queue.run(stop, |target, turn| cluster_pass::run(
            Arc::clone(&controller),
            target.key().clone(),
            turn
        )),
        controller.status_queue.run(stop, |key, _| status_pass::run(Arc::clone(&controller), key)),
    );
    let last_statuses = controller.sets.keys().into_iter().map(|key| status_pass::run(Arc::clone(&controller), key));
    futures::future::join_all(last_statuses).await;
}

impl Controller {
    /// Reads every set before any cluster's pass, so that each binding is written once for all of them.
    async fn start(self: &Arc<Self>) -> routes::Changes {
        let stamps = SourceKind::ALL.map(|kind| self.shared.hub.stamps(kind));
        for mirror in stamps {
            mirror.synced().await;
        }
        self.sets.synced().await;
        self.bindings.synced().await;
        self.clusters.synced().await;
        let changes = routes::Changes::subscribe(self);
        let first_pass = |key: Key| async move {
            if set_pass::run(Arc::clone(self), key.clone()).await != Next::Done {
                self.set_queue.wake(key, Priority::Normal);
            }
        };
        futures::stream::iter(self.sets.keys()).for_each_concurrent(16, first_pass).await;
        self.bindings.keys().into_iter().for_each(|key| self.wake_cluster(key, Priority::Normal));
        changes
    }

    /// The Cluster, unless it is filtered out or being deleted.
    fn served_cluster(&self, key: &Key) -> Option<Arc<Cluster>> {
        self.clusters.get(key).filter(|cluster| self.serves(cluster))
    }

    fn serves(&self, cluster: &Cluster) -> bool {
        !cluster.deleting && self.shared.passes_filter(Some(&cluster.labels))
    }

    fn wake_cluster(&self, key: Key, priority: Priority) {
        self.cluster_queue.wake(Target::Cluster(key), priority);
    }
}
