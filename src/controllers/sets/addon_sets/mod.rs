//! AddonSets.
//!
//! ```text
//! set, sources ──> set_pass ──> SetPlan ──> cluster_pass ──> plan ⇄ execute ──> workload cluster
//!                   │    ^                   │      ^                              │
//!                   v    │                   v      └────────── watches ───────────┘
//!    ledger, revisions   └── members <── binding ──> status
//! ```
//!
//! The **set pass** decides for the fleet, with `rollout`: which revision is rolling out and how
//! far, and from which clusters the set may be withdrawn. It stores that in the ledger before any
//! cluster is told. The **cluster pass** decides for one cluster, with `plan`, and stores the
//! result in the cluster's binding. Both decide from stored state with pure functions, so a restart
//! at any point loses nothing.

mod cluster_pass;
pub mod dependencies;
mod execute;
pub mod plan;
mod policy;
mod rendering;
mod rollout;
mod set_pass;
mod standings;
mod status;
mod stored;

use std::sync::Arc;
use std::time::Duration;

use dashmap::{DashMap, DashSet};
use tokio_util::task::AbortOnDropHandle;

pub use self::execute::{Surroundings, execute};
pub use self::policy::{Actor, Policy};
pub use self::rendering::ClusterRenderer;
pub use self::rollout::{Member, SetMode, SetPlan, SetProblem, is_over_half};
use self::standings::FleetStandings;
pub use self::status::{SlotState, paused_objects, standing};
pub use self::stored::{AddonBinding, BindingOwner, StoredAddonSet, binding_key};
use super::resource_sets::ResourceSets;
use super::shell::{BoardRow, Fleet, SetController, SetGauges, Shell, StatusUpdate};
use crate::api::outfitter::addon_set::AddonSetSpec;
use crate::api::outfitter::addon_source::SourceSpec;
use crate::api::outfitter::addon_status::AddonSetStatus;
use crate::api::source::{SourceKind, SourceRef};
use crate::api::{Key, Kind, TargetId};
use crate::runtime::{InstalledCrd, MirrorChange, Next, ObjectVersion, Priority};
use crate::sources::origins::{OriginQueue, Origins};
use crate::sources::{SourceContent, SourcesPending, archive};
use crate::targets::{Reach, SetKind, TargetChange, Tenancy};

#[derive(Clone, Debug, PartialEq)]
pub struct AddonSetKinds {
    sets: Kind,
    /// Without bindings nothing is delivered, but a set can still be deleted.
    bindings: Option<Kind>,
}

impl AddonSetKinds {
    pub fn decide(sets: Option<InstalledCrd>, bindings: Option<InstalledCrd>) -> Option<Self> {
        let Some(sets) = sets else {
            tracing::info!(
                "serving no AddonSets: the CRDs that `outfitter crds addon-sets` prints are not \
                 installed"
            );
            return None;
        };
        tracing::info!("serving AddonSets");
        let bindings = bindings.filter(|crd| crd.metadata.deletion_timestamp.is_none());
        Some(Self {
            sets: sets.kind,
            bindings: bindings.map(|crd| crd.kind),
        })
    }
}

pub(super) struct AddonSets {
    shell: Shell<Self>,
    /// Asked what ClusterResourceSets list, before an object is deleted or taken over.
    resource_sets: Option<Arc<ResourceSets>>,
    has_bindings: bool,
    origins: Arc<OriginQueue>,
    _fetching: AbortOnDropHandle<()>,
    set_memories: DashMap<Key, set_pass::SetPassMemory>,
    connections: DashMap<TargetId, cluster_pass::ClusterConnection>,
    confirmations: cluster_pass::Confirmations,
    /// The sets whose revision Secrets someone else has changed since their last pass.
    changed_archives: DashSet<Key>,
    orphaned: set_pass::OrphanedSets,
    value_readers: cluster_pass::HubValueReaders,
}

impl AddonSets {
    pub fn new(
        fleet: &Arc<Fleet>,
        kinds: &AddonSetKinds,
        resource_sets: Option<Arc<ResourceSets>>,
    ) -> Arc<Self> {
        let hub = &fleet.shared.hub;
        let bindings = hub.mirror_if(kinds.bindings.as_ref());
        let sets = hub.mirror(&kinds.sets);
        let orphaned = set_pass::OrphanedSets::of(&sets);
        let shell = Shell::new(fleet, sets, bindings);
        let origins = Origins {
            rules: fleet.shared.fetch_rules.clone(),
            renderer: fleet.shared.renderer.clone(),
        };
        let origins = OriginQueue::new(origins, Arc::clone(hub), Arc::clone(&shell.set_queue));
        Arc::new(Self {
            orphaned,
            shell,
            _fetching: AbortOnDropHandle::new(tokio::spawn(Arc::clone(&origins).run())),
            origins,
            resource_sets,
            has_bindings: kinds.bindings.is_some(),
            set_memories: DashMap::new(),
            connections: DashMap::new(),
            confirmations: DashMap::new(),
            changed_archives: DashSet::new(),
            value_readers: cluster_pass::HubValueReaders::default(),
        })
    }

    fn tenancy(&self) -> &Tenancy {
        &self.shell.fleet.shared.tenancy
    }

    fn reach_of(&self, set: &StoredAddonSet) -> Reach {
        Reach::of_addon_set(set.key(), &set.spec, self.tenancy())
    }

    pub fn close_watches(&self) {
        self.connections.clear();
    }
}

impl SetController for AddonSets {
    const KIND: SetKind = SetKind::AddonSet;
    const COUNTS_INTERVAL: Duration = Duration::from_secs(1);

    type Spec = AddonSetSpec;
    type Status = AddonSetStatus;
    type Binding = AddonBinding;
    type Source = SourceContent;
    type Standings = FleetStandings;

    fn shell(&self) -> &Shell<Self> {
        &self.shell
    }

    fn sources(spec: &AddonSetSpec) -> impl Iterator<Item = SourceRef> {
        let credentials = (spec.resources.iter()).filter_map(|resource| {
            let (kind, name) = (SourceKind::Secret, resource.secret_name.clone()?);
            Some(SourceRef { kind, name })
        });
        let inputs = spec.resources.iter().flat_map(SourceSpec::hub_inputs);
        inputs.chain(credentials)
    }

    fn cluster_id(binding: &AddonBinding) -> Option<&String> {
        binding.spec.kube_system_uid.as_ref()
    }

    fn pass_delay(standings: &FleetStandings) -> Duration {
        standings.delay()
    }

    async fn set_pass(&self, key: &Key) -> Result<Next, SourcesPending> {
        Box::pin(set_pass::run(self, key)).await
    }

    fn status_update(
        &self,
        set: &StoredAddonSet,
        row: &BoardRow<FleetStandings>,
    ) -> Option<StatusUpdate> {
        status::update(&self.shell.sets.kind, set, row)
    }

    fn gauges(&self, _: &Key, row: &BoardRow<FleetStandings>) -> Option<SetGauges> {
        status::gauges(row)
    }

    /// A change of `dependsOn` can make or break a cycle, as a new or deleted set can a dependency.
    fn set_changed(&self, change: &MirrorChange<StoredAddonSet>) {
        let [before, after] = [&change.old, &change.new].map(|set| {
            let spec = &set.as_ref()?.spec;
            Some((&spec.depends_on, spec.namespace_selector.is_some()))
        });
        if before == after {
            return;
        }
        let has_dependencies = |set: &StoredAddonSet| !set.spec.depends_on.is_empty();
        let namespace = &change.key.namespace;
        let dependents = if self.tenancy().reaches_far(namespace) {
            self.shell.sets.select_all(has_dependencies)
        } else {
            self.shell.sets.select(namespace, has_dependencies)
        };
        for (dependent, _) in dependents {
            self.shell.set_queue.wake(dependent, Priority::Normal);
        }
    }

    fn source_changed(&self, kind: SourceKind, change: &MirrorChange<ObjectVersion>) {
        self.value_readers.changed(kind, &change.key);
        if change.ours {
            return;
        }
        for owner in change
            .old
            .iter()
            .chain(&change.new)
            .flat_map(|secret| archive::owners(secret))
        {
            let set = change.key.sibling(owner);
            self.changed_archives.insert(set.clone());
            self.shell.set_queue.wake(set, Priority::Normal);
        }
    }

    fn target_changed(&self, change: TargetChange) {
        let queue = &self.shell.fleet.queue;
        if change.is_material() {
            let is_member = standings::recount(self, &change.id);
            if is_member || change.old.is_some() || self.connections.contains_key(&change.id) {
                queue.wake(change.id, Priority::Urgent);
            }
        } else if let Some(candidate) = self.shell.fleet.candidate(&change.id) {
            let plans = standings::plans_for(self, &change.id);
            if plans
                .iter()
                .any(|plan| plan.policy.reach.selects(&candidate) && plan.has_templates())
            {
                queue.wake(change.id, Priority::Normal);
            }
        }
    }

    fn namespace_changed(&self, name: &str) {
        for (target, _) in self.shell.fleet.inventory.in_namespace(name) {
            if standings::recount(self, &target) {
                self.shell.fleet.queue.wake(target, Priority::Normal);
            }
        }
    }

    fn binding_changed(&self, change: MirrorChange<AddonBinding>) {
        // The watch may show our write before its reply does. If a cause that is worded anew woke
        // the cluster, it would be tried, and its cause written, with no pause.
        let is_only_reworded = match (&change.old, &change.new) {
            (Some(old), Some(new)) => !change.ours && old.without_causes() == new.without_causes(),
            _ => false,
        };
        let Some(binding) = change.new.or(change.old) else {
            return;
        };
        let target = binding.spec.target.id_in_namespace_of(&change.key);
        standings::recount(self, &target);
        if !change.ours && !is_only_reworded {
            self.shell.fleet.queue.wake(target, Priority::Normal);
        }
    }
}
