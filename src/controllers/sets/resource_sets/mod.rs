//! ClusterResourceSets.
//!
//! ```text
//! set, sources ──> set_pass ──> ResourceSetPlan ──> cluster_pass ──> workload cluster
//!                                                        │
//!                        status <── standings <── binding
//! ```
//!
//! The passes only carry out what `set_plan`, `due`, `record` and `status` decide, and those are
//! pure. A set's status is folded from the stored bindings, so it says the same after a restart.

mod binding;
mod cluster_pass;
mod due;
#[cfg(test)]
mod fixtures;
mod forecast;
mod kinds;
mod listing;
mod record;
mod set;
mod set_pass;
mod set_plan;
mod standings;
mod status;

use std::sync::Arc;
use std::time::Duration;

use dashmap::{DashMap, DashSet};

pub use self::binding::ResourceBinding;
pub use self::forecast::ResourceSetForecast;
pub use self::kinds::{ResourceSetKinds, ResourceSetScope};
pub use self::listing::UnreadableSet;
pub use self::set::StoredResourceSet;
use self::standings::SetStandings;
use super::shell::{BoardRow, Fleet, SetController, SetGauges, Shell, StatusUpdate};
use crate::api::cluster_api::resource_set::{ResourceSetSpec, ResourceSetStatus};
use crate::api::source::{SourceKind, SourceRef};
use crate::api::{Key, TargetId};
use crate::runtime::{MirrorChange, Next, ObjectVersion, Priority};
use crate::sources::{ParsedSource, SourcesPending};
use crate::targets::{SetKind, Target, TargetChange};

/// A binding has the name of its Cluster, so one key stands for both.
pub(super) struct ResourceSets {
    shell: Shell<Self>,
    kinds: ResourceSetKinds,
    /// What a cluster's pass leaves for its next one. A settled cluster leaves nothing.
    memories: DashMap<Key, cluster_pass::DeliveryMemory>,
    /// The Clusters that we saw being deleted, and whose bindings have yet to go.
    deleted_clusters: DashSet<Key>,
    /// The bindings that someone else has deleted.
    deleted_bindings: DashSet<Key>,
}

impl ResourceSets {
    pub fn new(fleet: &Arc<Fleet>, kinds: ResourceSetKinds) -> Arc<Self> {
        let hub = &fleet.shared.hub;
        Arc::new(Self {
            shell: Shell::new(
                fleet,
                hub.mirror(&kinds.sets),
                hub.mirror_if(kinds.bindings.as_ref()),
            ),
            kinds,
            memories: DashMap::new(),
            deleted_clusters: DashSet::new(),
            deleted_bindings: DashSet::new(),
        })
    }

    /// The Cluster, unless it is filtered out or being deleted.
    fn served_cluster(&self, id: &TargetId) -> Option<Arc<Target>> {
        self.shell
            .fleet
            .inventory
            .get(id)
            .filter(|cluster| self.serves(cluster))
    }

    fn serves(&self, cluster: &Target) -> bool {
        self.kinds.clusters.is_some() && self.shell.fleet.serves(cluster)
    }
}

impl SetController for ResourceSets {
    const KIND: SetKind = SetKind::ResourceSet;
    const COUNTS_INTERVAL: Duration = Duration::from_secs(2);

    type Spec = ResourceSetSpec;
    type Status = ResourceSetStatus;
    type Binding = ResourceBinding;
    type Source = ParsedSource;
    type Standings = SetStandings;

    fn shell(&self) -> &Shell<Self> {
        &self.shell
    }

    fn sources(spec: &ResourceSetSpec) -> impl Iterator<Item = SourceRef> {
        spec.resources.iter().cloned()
    }

    fn cluster_id(binding: &ResourceBinding) -> Option<&String> {
        binding.state.kube_system_uid.as_ref()
    }

    fn pass_delay(_: &SetStandings) -> Duration {
        standings::SET_PASS_DELAY
    }

    async fn set_pass(&self, key: &Key) -> Result<Next, SourcesPending> {
        Box::pin(set_pass::run(self, key)).await
    }

    fn status_update(
        &self,
        set: &StoredResourceSet,
        row: &BoardRow<SetStandings>,
    ) -> Option<StatusUpdate> {
        status::update(&self.kinds, set, &row.standings)
    }

    fn gauges(&self, _: &Key, row: &BoardRow<SetStandings>) -> Option<SetGauges> {
        Some(status::gauges(&self.kinds, &row.standings))
    }

    /// A binding may have outlived its Cluster or its sets while no daemon ran.
    fn started(&self) {
        for key in self.shell.bindings.keys() {
            self.shell
                .fleet
                .queue
                .wake(TargetId::Cluster(key), Priority::Normal);
        }
    }

    /// A set lets go of a source that it owns and no longer lists.
    fn source_changed(&self, _: SourceKind, change: &MirrorChange<ObjectVersion>) {
        let Some(source) = &change.new else { return };
        let is_owner =
            |set: &StoredResourceSet| source.owners.iter().any(|owner| owner.uid == set.uid());
        for (set, _) in self.shell.sets.select(&change.key.namespace, is_owner) {
            self.shell.set_queue.wake(set, Priority::Normal);
        }
    }

    fn target_changed(&self, change: TargetChange) {
        if !change.is_material() || !Self::KIND.can_select(&change.id) {
            return;
        }
        if change.new.is_none() {
            self.deleted_clusters.insert(change.id.key().clone());
        }
        standings::recount(self, &change.id);
        self.shell.fleet.queue.wake(change.id, Priority::Urgent);
    }

    fn binding_changed(&self, change: MirrorChange<ResourceBinding>) {
        if change.ours {
            return;
        }
        let mut priority = Priority::Normal;
        if change.new.is_none() {
            self.deleted_bindings.insert(change.key.clone());
            priority = Priority::Urgent;
        }
        let cluster = TargetId::Cluster(change.key);
        standings::recount(self, &cluster);
        // The watch may show our write before its reply does. If a cause that is worded anew woke
        // the cluster, it would be tried, and its cause written, with no pause.
        let [old, new] = [change.old, change.new].map(|side| Some(side?.without_causes()));
        if old != new {
            self.shell.fleet.queue.wake(cluster, priority);
        }
    }
}
