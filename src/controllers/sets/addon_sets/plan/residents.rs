//! The sets that have objects on a cluster, whether or not they still select it. One that is
//! removed may have to wait for the others.

use std::sync::Arc;

use super::entry::identity;
use super::{ClusterContext, SetWork};
use crate::api::Key;
use crate::api::outfitter::addon_binding::InventoryItem;
use crate::controllers::sets::addon_sets::dependencies::{self, DependencyError};
use crate::controllers::sets::addon_sets::rollout::{Duty, SetPlan};
use crate::payload::Listing;

pub struct Resident {
    plan: Arc<SetPlan>,
    duty: Duty,
    objects: Arc<Vec<InventoryItem>>,
}

/// What other sets have on the cluster.
#[derive(Default)]
pub struct Occupants {
    pub staying: Listing,
    /// What their sets will delete or let go of by themselves, which is worth waiting for.
    pub leaving: Listing,
}

impl Resident {
    /// `None` if the set has nothing on the cluster, or has let go of it.
    pub(super) fn new(work: &SetWork) -> Option<Self> {
        let objects = &work.draft.entry.objects;
        let is_there = work.draft.revision().is_some() && !objects.is_empty();
        (is_there && work.duty != Duty::Forget).then(|| Self {
            plan: Arc::clone(&work.plan),
            duty: work.duty,
            objects: Arc::clone(objects),
        })
    }
}

/// A set on the cluster that depends on `set`, which must therefore stay.
pub fn dependent_of(set: &SetPlan, cluster: &ClusterContext) -> Option<String> {
    let is_in_cycle =
        |plan: &SetPlan| matches!(plan.dependency_error, Some(DependencyError::Cycle(_)));
    let dependent = cluster.residents.iter().find(|other| {
        // Sets that depend on each other would each wait for the other to go.
        let would_deadlock =
            is_in_cycle(set) && is_in_cycle(&other.plan) && other.duty == Duty::Withdraw;
        other.plan.depends_on(&set.key)
            && dependencies::holds_up(&other.plan.policy.reach, &set.key)
            && !would_deadlock
    })?;
    Some(dependent.plan.key.seen_from(&set.key.namespace).into())
}

/// One of the `dependents` that this pass knows nothing of, as just after a restart.
pub fn unread<'a>(dependents: &'a [Key], cluster: &ClusterContext) -> Option<&'a Key> {
    let is_resident = |set: &Key| cluster.residents.iter().any(|it| it.plan.key == *set);
    dependents.iter().find(|set| !is_resident(set))
}

pub fn occupants_besides(set: &SetPlan, cluster: &ClusterContext) -> Occupants {
    let mut occupants = Occupants::default();
    for other in cluster
        .residents
        .iter()
        .filter(|other| other.plan.key != set.key)
    {
        let listing = match other.duty {
            // What it still lists is protected as such, so the rest is about to be pruned.
            Duty::Deliver => &mut occupants.leaving,
            Duty::Withdraw if dependent_of(&other.plan, cluster).is_none() => {
                &mut occupants.leaving
            }
            _ => &mut occupants.staying,
        };
        listing.extend(other.objects.iter().map(identity));
    }
    occupants
}

/// Whether a set waits for another that has lost objects in this very pass.
pub fn has_made_room(sets: &[SetWork]) -> bool {
    let has_shrunk = |work: &SetWork| {
        let mut stored = work.draft.entry.objects.iter();
        stored.any(|item| !work.draft.inventory.contains_key(&identity(item)))
    };
    sets.iter().any(|work| work.waits_for_neighbour) && sets.iter().any(has_shrunk)
}
