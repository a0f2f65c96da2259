//! ClusterResourceSets and AddonSets, side by side.
//!
//! Each kind has its own planner and its own format of binding. Both run in the same [`shell`], and
//! share one queue of clusters: one task at a time works on a cluster, for both kinds.

pub mod addon_sets;
pub mod resource_sets;
mod shell;

use std::sync::Arc;

use futures::future::OptionFuture;

use self::addon_sets::{AddonSetKinds, AddonSets};
use self::resource_sets::{ResourceSetKinds, ResourceSetScope, ResourceSets};
pub use self::shell::{ClusterState, kind_name};
use self::shell::{ConnectionUse, Fleet, FleetGauges, SetController, Startup, Visit};
use super::{Lifecycle, Shared};
use crate::api::TargetId;
use crate::runtime::{InstalledCrd, Next, Turn};
use crate::targets::{InventoryKinds, SetKind};
use crate::telemetry::metrics::{self, Gauges, Measured};

/// The CRDs that [`SetKinds::decide`] takes, in its order.
pub const CRDS: [&str; 7] = [
    "clusterresourcesets.addons.cluster.x-k8s.io",
    "clusterresourcesetbindings.addons.cluster.x-k8s.io",
    "clusters.cluster.x-k8s.io",
    "addonsets.outfitter.dev",
    "addonsetbindings.outfitter.dev",
    "providerconfigs.kubernetes.m.crossplane.io",
    "clusterprofiles.multicluster.x-k8s.io",
];

/// Which kinds of set and of target are installed on the hub, and in which versions.
#[derive(Clone, Debug, PartialEq)]
pub struct SetKinds {
    resource_sets: Option<ResourceSetKinds>,
    addon_sets: Option<AddonSetKinds>,
    targets: InventoryKinds,
}

impl SetKinds {
    /// Logs what is served, and why not. `None` if no kind of set is.
    pub fn decide(scope: ResourceSetScope, crds: [Option<InstalledCrd>; 7]) -> Option<Self> {
        let [
            sets,
            bindings,
            clusters,
            addon_sets,
            addon_bindings,
            configs,
            profiles,
        ] = crds;
        let cluster_kind = clusters.as_ref().map(|crd| crd.kind.clone());
        let resource_sets = ResourceSetKinds::decide(scope, [sets, bindings, clusters])
            .inspect(ResourceSetKinds::announce)
            .inspect_err(|why| tracing::warn!("serving no ClusterResourceSets: {why}"))
            .ok();
        let addon_sets = AddonSetKinds::decide(addon_sets, addon_bindings);
        if resource_sets.is_none() && addon_sets.is_none() {
            return None;
        }
        let for_addon_sets =
            |crd: Option<InstalledCrd>| addon_sets.as_ref().and(crd).map(|it| it.kind);
        let targets = InventoryKinds {
            clusters: cluster_kind,
            configs: for_addon_sets(configs),
            profiles: for_addon_sets(profiles),
            has_secrets: addon_sets.is_some(),
        };
        Some(Self {
            resource_sets,
            addon_sets,
            targets,
        })
    }
}

struct SetControllers {
    fleet: Arc<Fleet>,
    resource_sets: Option<Arc<ResourceSets>>,
    addon_sets: Option<Arc<AddonSets>>,
}

/// Serves until told to stop, then records what was done.
pub async fn run(shared: Arc<Shared>, kinds: SetKinds, lifecycle: Lifecycle) {
    let controllers = Arc::new(SetControllers::new(shared, kinds, lifecycle.clone()));
    let SetControllers {
        fleet,
        resource_sets,
        addon_sets,
    } = &*controllers;
    let stop = &lifecycle.stop;

    if stop.run_until_cancelled(fleet.synced()).await.is_none() {
        return;
    }

    let announce_ready = async {
        for startup in controllers.startups() {
            startup.started_or_forbidden().await;
        }
        lifecycle.ready.set();
    };
    let visit_clusters = async {
        // Unless a list fails, a cluster's first visit serves both kinds.
        for startup in controllers.startups() {
            stop.run_until_cancelled(startup.started_or_failed()).await;
        }
        metrics::follow(Arc::downgrade(&controllers));
        let visit = |target, turn| Arc::clone(&controllers).visit(target, turn);
        fleet.queue.run(stop, visit).await;
    };
    tokio::join!(
        stop.run_until_cancelled(fleet.follow_kubeconfigs()),
        OptionFuture::from(resource_sets.as_ref().map(shell::run)),
        OptionFuture::from(addon_sets.as_ref().map(shell::run)),
        visit_clusters,
        stop.run_until_cancelled(announce_ready),
    );
    if let Some(addon_sets) = addon_sets {
        addon_sets.close_watches();
    }
    tokio::join!(
        OptionFuture::from(resource_sets.as_ref().map(shell::write_last_statuses)),
        OptionFuture::from(addon_sets.as_ref().map(shell::write_last_statuses)),
    );
}

impl SetControllers {
    fn new(shared: Arc<Shared>, kinds: SetKinds, lifecycle: Lifecycle) -> Self {
        let fleet = Fleet::new(shared, lifecycle, &kinds.targets);
        let resource_sets = kinds
            .resource_sets
            .map(|kinds| ResourceSets::new(&fleet, kinds));
        let addon_sets = kinds
            .addon_sets
            .map(|kinds| AddonSets::new(&fleet, &kinds, resource_sets.clone()));
        Self {
            fleet,
            resource_sets,
            addon_sets,
        }
    }

    fn startups(&self) -> Vec<&Startup> {
        let resource_sets = self.resource_sets.iter().map(|sets| &sets.shell().startup);
        let addon_sets = self.addon_sets.iter().map(|sets| &sets.shell().startup);
        resource_sets.chain(addon_sets).collect()
    }

    async fn visit(self: Arc<Self>, target: TargetId, turn: Turn) -> Next {
        let admits = |startup: &Startup| startup.admits(&target, turn.priority);
        let resource_sets =
            (self.resource_sets.as_ref()).filter(|sets| admits(&sets.shell().startup));
        let addon_sets = (self.addon_sets.as_ref()).filter(|sets| admits(&sets.shell().startup));
        let connection_use = match addon_sets {
            Some(addon_sets) if addon_sets.may_select(&target) => ConnectionUse::MayBeWatched,
            _ => ConnectionUse::DeliveryOnly,
        };
        let visit = Visit::new(&self.fleet, &target, turn, connection_use);
        let for_resource_sets = async {
            match resource_sets {
                Some(sets) if SetKind::ResourceSet.can_select(&target) => sets.visit(&visit).await,
                _ => Next::Done,
            }
        };
        let for_addon_sets = async {
            match addon_sets {
                Some(addon_sets) => Box::pin(addon_sets.visit(&visit)).await,
                None => Next::Done,
            }
        };
        let (first, second) = tokio::join!(for_resource_sets, for_addon_sets);
        visit.end([first, second])
    }
}

impl Measured for SetControllers {
    fn measure(&self, gauges: &Gauges) {
        let mut fleet_gauges = FleetGauges::new(gauges);
        if let Some(resource_sets) = &self.resource_sets {
            fleet_gauges.add_sets(&**resource_sets);
        }
        if let Some(addon_sets) = &self.addon_sets {
            fleet_gauges.add_sets(&**addon_sets);
        }
        fleet_gauges.add_clusters(&self.fleet);
    }
}
