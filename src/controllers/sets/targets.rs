//! The clusters that sets of both kinds select, and the one queue in which each takes its turn.

use std::sync::Arc;

use dashmap::DashMap;

use super::visit::Contacting;
use crate::api::source::SourceKind;
use crate::api::{Kind, TargetId};
use crate::controllers::{Lifecycle, Shared};
use crate::runtime::{Priority, Queue, SLOTS};
use crate::targets::{Inventory, Target};

pub struct Targets {
    pub shared: Arc<Shared>,
    pub lifecycle: Lifecycle,
    pub inventory: Inventory,
    pub queue: Arc<Queue<TargetId>>,
    /// First requests that were still open when their visit made way. Resuming one keeps its deadline.
    pub(super) contacting: DashMap<TargetId, Contacting>,
}

impl Targets {
    pub fn new(
        shared: Arc<Shared>,
        lifecycle: Lifecycle,
        clusters: Option<&Kind>,
        configs: Option<&Kind>,
    ) -> Self {
        Self {
            inventory: Inventory::new(&shared.hub, clusters, configs),
            shared,
            lifecycle,
            queue: Queue::new("clusters", SLOTS),
            contacting: DashMap::new(),
        }
    }

    pub async fn synced(&self) {
        for versions in SourceKind::ALL.map(|kind| self.shared.hub.versions(kind)) {
            versions.synced().await;
        }
        self.inventory.synced().await;
    }

    /// The target, unless it is filtered out or being deleted.
    pub fn served(&self, target: &TargetId) -> Option<Arc<Target>> {
        self.inventory
            .get(target)
            .filter(|cluster| self.serves(cluster))
    }

    pub fn serves(&self, cluster: &Target) -> bool {
        !cluster.deleting && self.shared.passes_filter(Some(&cluster.labels))
    }

    /// Wakes the targets whose kubeconfig changes. Changes are collected from this call on.
    pub fn follow_kubeconfigs(&self) -> impl Future<Output = ()> {
        let mut secrets = self.shared.hub.versions(SourceKind::Secret).subscribe();
        async move {
            while let Some(change) = secrets.recv().await {
                for target in self.inventory.using_secret(&change.key) {
                    if self.served(&target).is_some() {
                        self.queue.wake(target, Priority::Urgent);
                    }
                }
            }
        }
    }
}
