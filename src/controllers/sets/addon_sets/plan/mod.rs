//! The planner: what the AddonSets of one cluster change there, and in which order.
//!
//! Everything here is pure. It has no client, runtime or clock, so `outfitter plan`, the daemon and
//! the property tests all run the same decisions.
//!
//! 1. [`plan`] turns a [`ClusterSnapshot`] into a [`ClusterPlan`]. That says which revision each
//!    set gets, and lists in its inventory every object that is about to be sent. The caller stores
//!    this *intent* before it sends anything.
//! 2. [`first_step`] gives each set's first [`Step`]. The executor carries a step out and hands
//!    back what came of it, which gives the next step, until [`Step::Done`].
//!
//! | File | What it decides |
//! |---|---|
//! | `permission` | Whether this cluster may change now. |
//! | `window`, `pause` | What waits for a window, and which objects are left alone. |
//! | `revision`, `dependency`, `room` | Which revision a set has there. |
//! | `rest` | When a set can do without its manifests. |
//! | `sequence` | The order of a set's steps. |
//! | `object`, `ownership` | What is due for one object, and whose it is. |
//! | `sending`, `recreation` | Repairs and updates. |
//! | `releases`, `hooks` | What a change of a chart makes due, and running its hooks. |
//! | `rollback` | What a rollback does not take back. |
//! | `health`, `progress`, `pods` | Whether the set works, when it has timed out, and why. |
//! | `pruning`, `removal` | What is deleted, and in which order. |
//! | `protection`, `residents` | What is spared, and what a deletion waits for. |
//! | `entry` | What the binding then says. |

mod dependency;
mod entry;
mod health;
mod hooks;
mod object;
mod observation;
mod ownership;
mod pause;
mod permission;
mod pods;
mod progress;
mod protection;
mod pruning;
mod recreation;
mod releases;
mod removal;
mod residents;
mod rest;
mod revision;
mod rollback;
mod room;
mod sending;
mod sequence;
#[cfg(test)]
mod tests;
mod window;
mod work;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

pub use self::entry::{EntryDraft, NOT_RECREATED, for_binding};
#[cfg(test)]
pub use self::entry::{Finding, Progress};
pub use self::hooks::{Discarding, HookTurn};
pub use self::object::may_be_from_cluster_api;
pub use self::observation::{
    Existing, Found, KindObservation, Neighbourhood, Observation, Twin, Watched,
};
pub use self::ownership::{Holder, NeighbourError, has_delivered};
pub use self::permission::Horizon;
pub use self::pods::{PodInquiry, StuckPods};
pub use self::protection::Protection;
pub use self::recreation::{NotRecreated, Recreation};
pub use self::removal::{Removal, RemovalError, Unconfirmed};
use self::residents::Resident;
pub use self::rest::{Manifests, basis_for_rest};
pub use self::revision::{Rendering, needed_revisions};
pub use self::sending::{Batch, Lookup, PlannedWrite, Rejected};
pub use self::sequence::{Step, after_watching, conclude, first_step};
pub use self::work::{Notice, SetMemory, SetWork};
use super::rollout::{Member, SetPlan};
use crate::api::TargetId;

/// What is known of a cluster before anything is asked of it.
pub struct ClusterSnapshot {
    pub target: TargetId,
    pub horizon: Horizon,
    /// The sets that select the cluster, or have an entry in its binding.
    pub sets: Vec<SetSnapshot>,
    /// The daemon's uptime, by which each set says when it may prune.
    pub uptime: Duration,
}

pub struct SetSnapshot {
    pub plan: Arc<SetPlan>,
    pub member: Member,
    /// One for each of the [`needed_revisions`].
    pub renderings: Vec<Rendering>,
    pub memory: SetMemory,
}

pub struct ClusterPlan {
    pub sets: Vec<SetWork>,
    /// The entries name revisions or objects that the stored binding does not. They must be stored
    /// before the first step, so that no object is ever on a cluster without a record.
    pub has_new_intent: bool,
    pub cluster: ClusterContext,
}

/// What the steps of all sets on a cluster have in common.
pub struct ClusterContext {
    pub target: TargetId,
    horizon: Horizon,
    /// The sets that select the cluster, as they stood before anything was sent.
    pub holders: Vec<Holder>,
    residents: Vec<Resident>,
    /// When the sources of the holders will have been unchanged for long enough to prune.
    prune_from: Timestamp,
}

/// A cluster's context at the moment of one decision.
#[derive(Clone, Copy)]
pub struct PassContext<'a> {
    cluster: &'a ClusterContext,
    now: Timestamp,
}

impl ClusterContext {
    pub fn at(&self, now: Timestamp) -> PassContext<'_> {
        PassContext { cluster: self, now }
    }
}

pub fn plan(snapshot: ClusterSnapshot, now: Timestamp) -> ClusterPlan {
    let mut sets = Vec::new();
    let mut inputs = Vec::new();
    for set in snapshot.sets {
        sets.push(SetWork::new(
            set.plan,
            &snapshot.target,
            &set.member,
            set.memory,
        ));
        inputs.push((set.member.entry, set.renderings));
    }
    let holding = sets.iter().filter(|work| work.holds_its_objects());
    let mut cluster = ClusterContext {
        target: snapshot.target,
        horizon: snapshot.horizon,
        holders: Vec::new(),
        residents: sets.iter().filter_map(Resident::new).collect(),
        prune_from: holding
            .map(|work| now + work.plan.prune_from.saturating_sub(snapshot.uptime))
            .max()
            .unwrap_or(now),
    };

    // Dependencies are judged on the entries as they were stored, before any set takes a revision.
    let unmet: Vec<_> = sets
        .iter()
        .map(|work| dependency::first_unmet(work, &sets))
        .collect();
    let mut has_new_intent = false;
    let mut binding_size: usize = sets.iter().map(|work| room::size(&work.draft)).sum();
    let has_fleet_set = sets
        .iter()
        .any(|work| work.plan.policy.reach.is_fleet_set());
    for ((work, (stored, renderings)), unmet) in sets.iter_mut().zip(inputs).zip(unmet) {
        if work.duty.needs_cluster() && work.memory.manifests != Manifests::PutOff {
            let taken = binding_size - room::size(&work.draft);
            let is_tenant = has_fleet_set && !work.plan.policy.reach.is_fleet_set();
            let reserved = if is_tenant {
                room::FLEET_RESERVE_BYTES
            } else {
                0
            };
            revision::choose(work, &renderings, unmet, taken + reserved, cluster.at(now));
            binding_size = taken + room::size(&work.draft);
            has_new_intent |= work.has_intent_beyond(stored.as_deref());
        }
    }

    let holding = sets.iter().filter(|work| work.holds_its_objects());
    cluster.holders = holding.map(Holder::new).collect();
    ClusterPlan {
        sets,
        has_new_intent,
        cluster,
    }
}

/// Whether a set waits for its manifests, or for something that another has done in this very pass.
pub fn calls_for_another_pass(sets: &[SetWork]) -> bool {
    let is_outdated = |work| dependency::has_outdated_obstacle(work, sets);
    let has_woken = |work: &SetWork| work.memory.manifests == Manifests::Needed;
    sets.iter().any(is_outdated) || sets.iter().any(has_woken) || residents::has_made_room(sets)
}
