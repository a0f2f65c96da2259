//! Runs ClusterResourceSets and AddonSets side by side. One task at a time works on a cluster, for both kinds.

pub mod addon_sets;
pub mod resource_sets;
mod targets;
pub mod visit;

use std::collections::HashMap;
use std::sync::Arc;

use futures::future::OptionFuture;

use self::resource_sets::ResourceSetScope;
use self::targets::Targets;
use self::visit::Visit;
use super::{Lifecycle, Shared};
use crate::api::cluster_api::binding_state::ApplyState;
use crate::api::{Kind, TargetId};
use crate::runtime::{InstalledCrd, Next, Turn};
use crate::telemetry::metrics::{self, Gauges, Measured};

/// The CRDs that [`SetKinds::decide`] takes, in its order.
pub const CRDS: [&str; 6] = [
    "clusterresourcesets.addons.cluster.x-k8s.io",
    "clusterresourcesetbindings.addons.cluster.x-k8s.io",
    "clusters.cluster.x-k8s.io",
    "addonsets.outfitter.dev",
    "addonsetbindings.outfitter.dev",
    "providerconfigs.kubernetes.m.crossplane.io",
];

#[derive(Clone, Debug, PartialEq)]
pub struct SetKinds {
    resource_sets: Option<resource_sets::ResourceSetKinds>,
    addon_sets: Option<addon_sets::AddonSetKinds>,
    clusters: Option<Kind>,
    configs: Option<Kind>,
}

impl SetKinds {
    /// `None`, with lines in the log, if nothing is served.
    pub fn decide(scope: ResourceSetScope, definitions: [Option<InstalledCrd>; 6]) -> Option<Self> {
        let [
            sets,
            bindings,
            clusters,
            addon_sets,
            addon_bindings,
            configs,
        ] = definitions;
        let cluster_kind = clusters.as_ref().map(|crd| crd.kind.clone());
        let resource_sets =
            resource_sets::ResourceSetKinds::decide(scope, [sets, bindings, clusters])
                .inspect(resource_sets::ResourceSetKinds::announce)
                .inspect_err(|why| tracing::warn!("serving no ClusterResourceSets: {why}"))
                .ok();
        let addon_sets = addon_sets::AddonSetKinds::decide(addon_sets, addon_bindings);
        let configs = configs.filter(|_| addon_sets.is_some()).map(|crd| crd.kind);
        (resource_sets.is_some() || addon_sets.is_some()).then_some(Self {
            resource_sets,
            addon_sets,
            clusters: cluster_kind,
            configs,
        })
    }
}

struct Controllers {
    targets: Arc<Targets>,
    resource_sets: Option<Arc<resource_sets::ResourceSets>>,
    addon_sets: Option<Arc<addon_sets::AddonSets>>,
}

/// Serves until told to stop, then records what was done.
pub async fn run(shared: Arc<Shared>, serving: SetKinds, lifecycle: Lifecycle) {
    let targets = Arc::new(Targets::new(
        shared,
        lifecycle.clone(),
        serving.clusters.as_ref(),
        serving.configs.as_ref(),
    ));
    let resource_sets = serving
        .resource_sets
        .map(|it| resource_sets::ResourceSets::new(&targets, it));
    let addon_sets = serving
        .addon_sets
        .map(|it| addon_sets::AddonSets::new(&targets, &it, resource_sets.clone()));
    let sets = Arc::new(Controllers {
        targets,
        resource_sets,
        addon_sets,
    });
    let (
        stop,
        Controllers {
            targets,
            resource_sets,
            addon_sets,
        },
    ) = (&lifecycle.stop, &*sets);

    let start = async {
        targets.synced().await;
        let kubeconfigs = targets.follow_kubeconfigs();
        let one = OptionFuture::from(
            resource_sets
                .as_ref()
                .map(resource_sets::ResourceSets::start),
        )
        .await;
        (
            kubeconfigs,
            one,
            OptionFuture::from(addon_sets.as_ref().map(addon_sets::AddonSets::start)).await,
        )
    };
    let Some((kubeconfigs, one, other)) = stop.run_until_cancelled(start).await else {
        return;
    };
    metrics::follow(Arc::downgrade(&sets));
    lifecycle.ready.set();
    tokio::join!(
        stop.run_until_cancelled(kubeconfigs),
        OptionFuture::from(one),
        OptionFuture::from(other),
        targets
            .queue
            .run(stop, |target, turn| Arc::clone(&sets).visit(target, turn)),
    );
    tokio::join!(
        OptionFuture::from(
            resource_sets
                .as_ref()
                .map(resource_sets::ResourceSets::finish)
        ),
        OptionFuture::from(addon_sets.as_ref().map(addon_sets::AddonSets::finish)),
    );
}

impl Controllers {
    async fn visit(self: Arc<Self>, target: TargetId, turn: Turn) -> Next {
        let may_be_watched = self
            .addon_sets
            .as_ref()
            .is_some_and(|controller| controller.has_sets_beside(&target));
        let visit = Visit::new(&self.targets, &target, turn, may_be_watched);
        let resource_sets = self
            .resource_sets
            .as_ref()
            .filter(|_| matches!(target, TargetId::Cluster(_)));
        let asked = tokio::join!(
            OptionFuture::from(resource_sets.map(|controller| controller.visit(&visit))),
            OptionFuture::from(
                self.addon_sets
                    .as_ref()
                    .map(|controller| Box::pin(controller.visit(&visit)))
            ),
        );
        visit.end([asked.0, asked.1].map(|next| next.unwrap_or(Next::Done)))
    }
}

/// For each cluster, the worst state among the sets that select it.
#[derive(Default)]
pub struct Worst(HashMap<TargetId, ApplyState>);

impl Worst {
    pub fn note(&mut self, target: TargetId, state: ApplyState) {
        self.0
            .entry(target)
            .and_modify(|other| *other = state.max(*other))
            .or_insert(state);
    }
}

/// From best to worst, each with its word for one set and for a cluster as a whole.
pub const STATES: [(ApplyState, &str, &str); 5] = [
    (ApplyState::Applied, "applied", "ready"),
    (ApplyState::Pending, "pending", "pending"),
    (ApplyState::Failed, "failed", "failed"),
    (ApplyState::Unreachable, "unreachable", "unreachable"),
    (ApplyState::Paused, "paused", "paused"),
];

impl Measured for Controllers {
    fn measure(&self, gauges: &Gauges) {
        let mut worst = Worst::default();
        self.resource_sets
            .iter()
            .for_each(|controller| controller.measure(gauges, &mut worst));
        self.addon_sets
            .iter()
            .for_each(|controller| controller.measure(gauges, &mut worst));
        for (state, _, word) in STATES {
            metrics::set(
                &gauges.clusters,
                &[word],
                worst.0.values().filter(|worst| **worst == state).count(),
            );
        }
        let clusters = self
            .targets
            .inventory
            .all()
            .into_iter()
            .filter(|it| matches!(it, TargetId::Cluster(_)));
        let unselected =
            clusters.filter(|it| !worst.0.contains_key(it) && self.targets.served(it).is_some());
        metrics::set(&gauges.clusters, &["unselected"], unselected.count());
    }
}
