//! The status of an `AddonSet`. It only reports: nothing is decided from it, since a restore or a move drops it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::condition::Condition;

pub const READY: &str = "Ready";
pub const MAX_PROBLEMS: usize = 20;

/// Where the set stands in the fleet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AddonSetStatus {
    /// The generation that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The id of the newest content that could be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// The last revision that passed every stage.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completed_revision: Option<String>,
    /// The stage at which a rollout stands.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<String>,
    /// The clusters that the selector matches. The next five counts add up to this.
    pub matched: u32,
    /// Healthy on the revision that they are meant to end on.
    pub ready: u32,
    /// Getting a revision, or not healthy on it yet.
    pub progressing: u32,
    /// Paused, or waiting for their turn or for a dependency.
    pub waiting: u32,
    /// An object was refused or is another's, or the set is unhealthy there.
    pub failed: u32,
    /// The cluster does not answer, or its kubeconfig cannot be used.
    pub unreachable: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<Approval>,
    /// The first 20 clusters that have a problem, worst first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_PROBLEMS), extend("x-kubernetes-list-type" = "atomic"))]
    pub problems: Vec<Problem>,
    /// Ready; and Reconciling or Stalled while one of them is true.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// Withdrawals that wait for a person.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Approval {
    /// The value of the annotation outfitter.dev/approve that lets exactly these go ahead.
    pub digest: String,
    /// How many clusters wait.
    pub count: u32,
    /// The first 20 of them.
    #[schemars(length(max = MAX_PROBLEMS), extend("x-kubernetes-list-type" = "atomic"))]
    pub clusters: Vec<String>,
}

/// What is wrong on one cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    /// The Cluster's name, or providerconfig/ and the ProviderConfig's.
    pub cluster: String,
    /// The cause, in one word.
    pub reason: String,
    /// The cause, for people.
    pub message: String,
}
