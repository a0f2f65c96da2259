//! Runs ClusterResourceSets and AddonSets side by side. One task at a time works on a cluster, for both kinds.

use std::collections::HashMap;
use std::sync::Arc;

use futures::future::OptionFuture;

use super::resource_sets::Scope;
use super::targets::Targets;
use super::visit::Visit;
use super::{Lifecycle, Shared, addon_sets, resource_sets};
use crate::api::binding_state::State;
use crate::api::{Kind, Target};
use crate::hub::{Definition, Next, Turn};
use crate::telemetry::metrics::{self, Gauges, Measured};

/// The CRDs that [`Serving::decide`] takes, in its order.
pub const CRDS: [&str; 6] = [
    "clusterresourcesets.addons.cluster.x-k8s.io",
    "clusterresourcesetbindings.addons.cluster.x-k8s.io",
    "clusters.cluster.x-k8s.io",
    "addonsets.outfitter.dev",
    "addonsetbindings.outfitter.dev",
    "providerconfigs.kubernetes.m.crossplane.io",
];

#[derive(Clone, Debug, PartialEq)]
pub struct Serving {
    resource_sets: Option<resource_sets::Serving>,
    addon_sets: Option<addon_sets::Serving>,
    clusters: Option<Kind>,
    configs: Option<Kind>,
}

impl Serving {
    /// `None`, with lines in the log, if nothing is served.
    pub fn decide(scope: Scope, definitions: [Option<Definition>; 6]) -> Option<Self> {
        let [
            sets,
            bindings,
            clusters,
            addon_sets,
            addon_bindings,
            configs,
        ] = definitions;
        let cluster_kind = clusters.as_ref().map(|crd| crd.kind.clone());
        let resource_sets = resource_sets::Serving::decide(scope, [sets, bindings, clusters])
            .inspect(resource_sets::Serving::announce)
            .inspect_err(|why| tracing::warn!("serving no ClusterResourceSets: {why}"))
            .ok();
        let addon_sets = addon_sets::Serving::decide(addon_sets, addon_bindings);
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
    resource_sets: Option<Arc<resource_sets::Controller>>,
    addon_sets: Option<Arc<addon_sets::Controller>>,
}

/// Serves until told to stop, then records what was done.
pub async fn run(shared: Arc<Shared>, serving: Serving, lifecycle: Lifecycle) {
    let targets = Arc::new(Targets::new(
        shared,
        lifecycle.clone(),
        serving.clusters.as_ref(),
        serving.configs.as_ref(),
    ));
    let resource_sets = serving
        .resource_sets
        .map(|it| resource_sets::Controller::new(&targets, it));
    let addon_sets = serving
        .addon_sets
        .map(|it| addon_sets::Controller::new(&targets, &it, resource_sets.clone()));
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
        let one =
            OptionFuture::from(resource_sets.as_ref().map(resource_sets::Controller::start)).await;
        (
            kubeconfigs,
            one,
            OptionFuture::from(addon_sets.as_ref().map(addon_sets::Controller::start)).await,
        )
    };
    let Some((kubeconfigs, one, other)) = stop.run_until_cancelled(start).await else {
        return;
    };
    metrics::follow(Arc::downgrade(&sets));
    lifecycle.ready.cancel();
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
                .map(resource_sets::Controller::finish)
        ),
        OptionFuture::from(addon_sets.as_ref().map(addon_sets::Controller::finish)),
    );
}

impl Controllers {
    async fn visit(self: Arc<Self>, target: Target, turn: Turn) -> Next {
        let may_be_watched = self
            .addon_sets
            .as_ref()
            .is_some_and(|controller| controller.has_sets_beside(&target));
        let visit = Visit::new(&self.targets, &target, turn, may_be_watched);
        let resource_sets = self
            .resource_sets
            .as_ref()
            .filter(|_| matches!(target, Target::Cluster(_)));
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
pub struct Worst(HashMap<Target, State>);

impl Worst {
    pub fn note(&mut self, target: Target, state: State) {
        self.0
            .entry(target)
            .and_modify(|other| *other = state.max(*other))
            .or_insert(state);
    }
}

/// From best to worst, each with its word for one set and for a cluster as a whole.
pub const STATES: [(State, &str, &str); 5] = [
    (State::Applied, "applied", "ready"),
    (State::Pending, "pending", "pending"),
    (State::Failed, "failed", "failed"),
    (State::Unreachable, "unreachable", "unreachable"),
    (State::Paused, "paused", "paused"),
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
            .clusters
            .keys()
            .into_iter()
            .map(Target::Cluster);
        let unselected =
            clusters.filter(|it| !worst.0.contains_key(it) && self.targets.served(it).is_some());
        metrics::set(&gauges.clusters, &["unselected"], unselected.count());
    }
}
