//! The clusters that sets of both kinds select, and the one queue in which each takes its turn.

use std::sync::Arc;

use dashmap::DashMap;

use super::visit::PendingContact;
use crate::api::TargetId;
use crate::api::source::SourceKind;
use crate::client::limits;
use crate::controllers::{Lifecycle, Shared};
use crate::runtime::{Priority, Queue};
use crate::targets::{Candidate, Inventory, InventoryKinds, Target};

pub struct Fleet {
    pub shared: Arc<Shared>,
    pub lifecycle: Lifecycle,
    pub inventory: Inventory,
    pub queue: Arc<Queue<TargetId>>,
    pub(super) pending_contacts: DashMap<TargetId, PendingContact>,
}

impl Fleet {
    pub fn new(shared: Arc<Shared>, lifecycle: Lifecycle, kinds: &InventoryKinds) -> Arc<Self> {
        let has_fleet_sets = !shared.tenancy.far_reaching().is_empty();
        Arc::new(Self {
            inventory: Inventory::new(&shared.hub, kinds, has_fleet_sets),
            shared,
            lifecycle,
            queue: Queue::new("clusters", limits::SLOTS),
            pending_contacts: DashMap::new(),
        })
    }

    /// Returns once the hub's Secrets and ConfigMaps have been listed.
    pub async fn synced(&self) {
        for versions in SourceKind::ALL.map(|kind| self.shared.hub.versions(kind)) {
            versions.synced().await;
        }
    }

    /// The target, unless it is filtered out or being deleted.
    pub fn served(&self, id: &TargetId) -> Option<Arc<Target>> {
        self.inventory.get(id).filter(|target| self.serves(target))
    }

    /// Like [`Self::served`], with all that a set selects by.
    pub fn candidate(&self, id: &TargetId) -> Option<Candidate> {
        (self.inventory.candidate(id)).filter(|candidate| self.serves(&candidate.target))
    }

    pub fn serves(&self, target: &Target) -> bool {
        !target.deleting && self.shared.passes_filter(Some(&target.labels))
    }

    /// Collects changes from this call on, and returns the future that wakes each target whose
    /// kubeconfig changes.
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
