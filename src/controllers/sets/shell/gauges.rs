//! What a scrape is told about sets and their clusters. It is worked out at each scrape, so a set
//! or cluster that has gone leaves no series behind.

use std::collections::{BTreeMap, HashMap};

use super::board::kind_name;
use super::{Fleet, SetController};
use crate::api::TargetId;
use crate::targets::SetKind;
use crate::telemetry::metrics::{self, Gauges};

/// How many of a set's pauses have a series. A move pauses a whole fleet.
const MAX_PAUSES: usize = 50;

/// Where a cluster stands with one set that selects it, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ClusterState {
    Ready,
    Progressing,
    /// For its stage, a free slot, a window or a dependency. Only an AddonSet's clusters wait.
    Waiting,
    Failed,
    Unreachable,
    Paused,
}

impl ClusterState {
    const ALL: [Self; 6] = [
        Self::Ready,
        Self::Progressing,
        Self::Waiting,
        Self::Failed,
        Self::Unreachable,
        Self::Paused,
    ];

    /// Both kinds of set use the same words, so that one query serves both.
    fn label_for_set(self) -> &'static str {
        match self {
            Self::Ready => "applied",
            Self::Waiting => "waiting",
            other => other.label_for_cluster(),
        }
    }

    fn label_for_cluster(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::Progressing | Self::Waiting => "pending",
            Self::Failed => "failed",
            Self::Unreachable => "unreachable",
            Self::Paused => "paused",
        }
    }
}

/// What is measured of one set.
#[derive(Default)]
pub struct SetGauges {
    /// The reason of its main condition.
    pub reason: &'static str,
    pub clusters: Vec<(TargetId, ClusterState)>,
    /// Each paused object with its cluster. The name is empty where the cluster itself is paused.
    pub paused: Vec<(TargetId, String)>,
    /// How many clusters of each stage are in each state.
    pub stages: BTreeMap<(String, ClusterState), usize>,
    /// The phase of its rollout, if it has one.
    pub rollout: Option<&'static str>,
    /// The reason of its `Fetched` condition, if it has one.
    pub fetch_reason: Option<String>,
}

/// One scrape.
pub struct FleetGauges<'a> {
    gauges: &'a Gauges,
    /// For each cluster, the worst state among the sets that select it.
    worst: HashMap<TargetId, ClusterState>,
}

impl<'a> FleetGauges<'a> {
    pub fn new(gauges: &'a Gauges) -> Self {
        Self {
            gauges,
            worst: HashMap::new(),
        }
    }

    pub fn add_sets<C: SetController>(&mut self, controller: &C) {
        let shell = controller.shell();
        for key in shell.sets.keys() {
            let Some(Some(set)) = shell.board.with(&key, |row| controller.gauges(&key, row)) else {
                continue;
            };
            let labels = |last| [kind_name(C::KIND), &key.namespace, &key.name, last];
            metrics::set(&self.gauges.set_status, &labels(set.reason), 1);
            if let Some(phase) = set.rollout {
                metrics::set(
                    &self.gauges.set_rollout,
                    &[&key.namespace, &key.name, phase],
                    1,
                );
            }
            if let Some(reason) = &set.fetch_reason {
                metrics::set(
                    &self.gauges.set_fetch,
                    &[&key.namespace, &key.name, reason],
                    1,
                );
            }
            for (target, object) in set.paused.iter().take(MAX_PAUSES) {
                let cluster = target.seen_from(&key.namespace);
                let labels = [
                    kind_name(C::KIND),
                    &key.namespace,
                    &key.name,
                    &cluster,
                    object,
                ];
                metrics::set(&self.gauges.set_paused, &labels, 1);
            }
            for ((stage, state), count) in &set.stages {
                let labels = [&key.namespace, &key.name, stage, state.label_for_set()];
                metrics::set(&self.gauges.stage_clusters, &labels, *count);
            }
            for state in ClusterState::ALL {
                if state != ClusterState::Waiting || C::KIND == SetKind::AddonSet {
                    let count = set
                        .clusters
                        .iter()
                        .filter(|(_, other)| *other == state)
                        .count();
                    metrics::set(
                        &self.gauges.set_clusters,
                        &labels(state.label_for_set()),
                        count,
                    );
                }
            }
            for (target, state) in set.clusters {
                let worst = self.worst.entry(target).or_insert(state);
                *worst = state.max(*worst);
            }
        }
    }

    /// Counts the clusters by their worst state. All sets must have been added.
    pub fn add_clusters(self, fleet: &Fleet) {
        for label in ClusterState::ALL.map(ClusterState::label_for_cluster) {
            let count = self
                .worst
                .values()
                .filter(|state| state.label_for_cluster() == label)
                .count();
            metrics::set(&self.gauges.clusters, &[label], count);
        }
        let is_unselected = |target: &TargetId| match target {
            TargetId::Cluster(_) => {
                !self.worst.contains_key(target) && fleet.served(target).is_some()
            }
            // Any other that no set selects is most likely there for Objects, or for another tool.
            _ => false,
        };
        let count = fleet
            .inventory
            .all()
            .into_iter()
            .filter(is_unselected)
            .count();
        metrics::set(&self.gauges.clusters, &["unselected"], count);
    }
}
