//! The status of an `AddonSet`. It only reports, since a restore or a move drops it. Its one other
//! use is to rebuild a ledger that was lost.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::addon_ledger::{Phase, SourceVersion};
use crate::api::condition::Condition;

pub const READY: &str = "Ready";
pub const FETCHED: &str = "Fetched";
pub const MAX_PROBLEMS: usize = 20;

/// How far the set has been delivered to its clusters, and what is wrong.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AddonSetStatus {
    /// The set's metadata.generation that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The id of the newest revision: the latest content of the sources that could be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// The id of the revision that the clusters have or are getting: the newest or, after a rollback,
    /// the one that it has returned to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub active_revision: Option<String>,
    /// A digest of the content of the set's ConfigMaps and Secrets that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_sources: Option<String>,
    /// The id of the last revision that passed every stage. A rollback returns to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completed_revision: Option<String>,
    /// How far the newest revision has come: Rolling, Completed, Halted or RolledBack.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision_phase: Option<Phase>,
    /// The name of the stage that the rollout has reached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<String>,
    /// The versions of the charts, and of the sources from outside the hub, in the newest revision.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub sources: Vec<SourceStatus>,
    /// How many clusters the selector matches. It is the sum of ready, progressing, waiting, failed
    /// and unreachable.
    pub matched: u32,
    /// How many clusters are healthy on the newest revision or, after a rollback, on the last
    /// completed one.
    pub ready: u32,
    /// How many clusters are getting a revision, or have it and are not healthy yet.
    pub progressing: u32,
    /// How many clusters are paused, or wait for their turn in the rollout, for their window or
    /// for a set in dependsOn.
    pub waiting: u32,
    /// On how many clusters an object was refused or belongs to another set, or the set is
    /// unhealthy.
    pub failed: u32,
    /// How many clusters do not answer, or have a kubeconfig that cannot be used.
    pub unreachable: u32,
    /// Present while withdrawals from clusters wait for an approval; see spec.maxRemovals.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<Approval>,
    /// Present while a stage waits for someone to promote it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub promotion: Option<AwaitedPromotion>,
    /// The first 20 clusters that have a problem, worst first. `outfitter status` lists them all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_PROBLEMS), extend("x-kubernetes-list-type" = "atomic"))]
    pub problems: Vec<Problem>,
    /// Ready is true when the set is healthy on all of its clusters; otherwise its reason and
    /// message give the cause. Reconciling and Stalled are present only while they are true.
    /// Fetched says whether the sources from outside the hub could be fetched, if there are any.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// Which version of a source is in use.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SourceStatus {
    /// The source's name in spec.resources.
    pub name: String,
    #[serde(flatten)]
    pub found: SourceVersion,
    /// Why the last fetch failed, if it did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// Withdrawals that wait for someone to approve them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Approval {
    /// Identifies this list of clusters. To approve it, run `outfitter approve`, or set the
    /// annotation outfitter.dev/approve on the set to this value. An approval covers exactly this
    /// list, once, and neither a later withdrawal nor another set of the same name.
    pub digest: String,
    /// How many clusters wait for the approval.
    pub count: u32,
    /// The names of the first 20 clusters that wait.
    #[schemars(length(max = MAX_PROBLEMS), extend("x-kubernetes-list-type" = "atomic"))]
    pub clusters: Vec<String>,
}

/// A stage with promotion: Manual that is healthy, has soaked and is through its gate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AwaitedPromotion {
    /// The stage's name.
    pub stage: String,
    /// To open the next stage, run `outfitter promote`, or set the annotation outfitter.dev/promote
    /// on the set to this value. It fits only this stage of this rollout.
    pub digest: String,
}

/// What is wrong on one cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    /// The name of the Cluster, or for another inventory such as argocd/NAME. One of another
    /// namespace begins with that and a colon.
    pub cluster: String,
    /// The kind of problem, as one word that programs can match on.
    pub reason: String,
    /// What is wrong, in words for people.
    pub message: String,
}
