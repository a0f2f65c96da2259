//! What the executor finds out for the planner. All of it is plain data.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::NeighbourError;
use crate::api::outfitter::addon_binding::InventoryItem;
use crate::api::{Key, Kind};
use crate::apply::LiveObject;
use crate::controllers::sets::addon_sets::rollout::SetProblem;
use crate::payload::{Identity, Listing, Scoping};
use crate::sources::Desired;

/// What a cluster's watches show of one set's objects, at one moment.
#[derive(Default)]
pub struct Watched {
    /// An object that is not here needs no watch.
    pub objects: HashMap<Identity, Observation>,
    /// The version of each Job or Pod that was seen to fail. It may be gone by now.
    pub failed_runs: HashMap<Identity, String>,
    /// By name, the StorageClasses of the claims that no Pod has asked for.
    pub classes: HashMap<String, Observation>,
    /// For each health check on a kind that the set does not list: that kind, and its objects.
    pub checked_kinds: Vec<(String, KindObservation)>,
    /// The set also reaches this cluster through another target.
    pub has_other_target: bool,
}

impl Watched {
    pub fn of(&self, object: &Identity) -> &Observation {
        self.objects.get(object).unwrap_or(&Observation::Unwatched)
    }
}

#[derive(Clone, Debug)]
pub enum Observation {
    Present(Arc<LiveObject>),
    Missing,
    /// Its kind has not been listed yet.
    Unknown,
    /// The watch of its kind keeps failing, with this message.
    Unwatchable(String),
    /// Nothing about it matters once it has been sent.
    Unwatched,
}

pub enum KindObservation {
    Listed(Vec<(Key, Arc<LiveObject>)>),
    NotServed,
    /// It has not been listed yet.
    Unknown,
    /// Its watch keeps failing, with this message.
    Unwatchable(String),
}

/// An object that is about to be written.
pub struct Found {
    /// `Namespaced` if the cluster does not serve the kind yet.
    pub scoping: Scoping,
    pub live: Option<Arc<LiveObject>>,
    /// It has the mark of a set in another namespace, which still has it on this same cluster.
    pub is_held_from_other_namespace: bool,
    /// A ClusterResourceSet's binding has a record of a source that lists it. This is looked up
    /// only if it [`may_be_from_cluster_api`](super::may_be_from_cluster_api).
    pub is_recorded_by_resource_set: bool,
}

impl Found {
    pub fn absent(scoping: Scoping) -> Self {
        Self {
            scoping,
            live: None,
            is_held_from_other_namespace: false,
            is_recorded_by_resource_set: false,
        }
    }
}

/// An object that is about to be deleted, read from the server and not from a watch.
pub struct Existing {
    pub kind: Kind,
    pub uid: String,
    pub live: Arc<LiveObject>,
}

/// What other sets want of the cluster. It is costly, so it is gathered only before a deletion.
pub struct Neighbourhood {
    /// What the ClusterResourceSets list that select the cluster, whoever serves them.
    pub resource_sets: Result<Listing, NeighbourError>,
    pub twins: Vec<Twin>,
    /// The AddonSets that select the cluster, with their generations. These come straight from the
    /// hub's mirror, so a set that was created a moment ago counts.
    pub addon_sets: Vec<(Key, i64)>,
    /// The AddonSets that depend on the one that deletes, and have objects on the cluster. These too
    /// come straight from the hub's mirrors.
    pub dependents: Vec<Key>,
    /// For each [`Holder`](super::Holder), its upcoming revisions as they render for the cluster.
    pub upcoming: BTreeMap<Key, Result<Vec<Arc<Desired>>, SetProblem>>,
}

/// What a set has on this same cluster through another target.
pub struct Twin {
    pub set: Key,
    pub inventory: Arc<Vec<InventoryItem>>,
}
