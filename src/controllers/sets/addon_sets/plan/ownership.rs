//! What the other sets want of a cluster: whose an object is, and what must not be deleted.

use std::sync::Arc;

use super::entry::identity;
use super::{ClusterContext, Found, Neighbourhood, SetWork};
use crate::api::Key;
use crate::api::outfitter::addon_binding::{DeliveryState, Sent, SetEntry};
use crate::controllers::sets::addon_sets::rollout::{SetPlan, SetProblem};
use crate::controllers::sets::resource_sets::UnreadableSet;
use crate::payload::{Identity, Listing, Scoping};
use crate::sources::{Desired, Revision};

/// Why it cannot be told what another set lists. Nothing is deleted then.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum NeighbourError {
    #[error(transparent)]
    ResourceSet(#[from] UnreadableSet),
    #[error("the AddonSet {0} may list them, and has not been read")]
    NotRead(String),
    #[error("the AddonSet {0} may list them, and its sources cannot be used")]
    SourcesUnusable(String),
    #[error("the AddonSet {set} may list them, and {problem}")]
    RevisionUnusable { set: String, problem: SetProblem },
}

/// A set that selects the cluster, as it stood before anything was sent.
pub struct Holder {
    pub plan: Arc<SetPlan>,
    pub desired: Option<Arc<Desired>>,
    entry: SetEntry,
}

impl Holder {
    pub(super) fn has_delivered(&self, object: &Identity) -> bool {
        has_delivered(&self.entry, object, Scoping::Namespaced)
    }

    pub(super) fn new(work: &SetWork) -> Self {
        Self {
            plan: Arc::clone(&work.plan),
            desired: work.desired.clone(),
            entry: work.draft.close(),
        }
    }

    /// The revisions that the cluster may be about to get. Their objects are not deleted.
    pub fn upcoming_revisions(&self) -> Result<Vec<Arc<Revision>>, SetProblem> {
        let ledger = &self.plan.ledger;
        let mut records = Vec::from_iter(ledger.goal());
        // A cluster that has not gone past the last completed revision may still get that one.
        let held = self.entry.revision.as_ref();
        if !held.is_some_and(|id| ledger.is_unproven(id)) {
            records.extend(ledger.last_completed());
        }
        let mut revisions = Vec::new();
        for record in records {
            revisions.push(Arc::clone(self.plan.revision(&record.id)?));
        }
        revisions.extend(self.plan.withheld.clone().transpose()?);
        Ok(revisions)
    }

    fn listed_now_or_soon(
        &self,
        neighbourhood: &Neighbourhood,
        name: impl Fn() -> String,
    ) -> Result<Vec<Identity>, NeighbourError> {
        if self.plan.problem.is_some() {
            return Err(NeighbourError::SourcesUnusable(name()));
        }
        let mut listed = listed_by_upcoming(&self.plan.key, neighbourhood).map_err(|problem| {
            NeighbourError::RevisionUnusable {
                set: name(),
                problem,
            }
        })?;
        let is_wanted = |object: &Identity| {
            (self.desired.as_ref()).is_none_or(|desired| desired.listing.has_exactly(object))
        };
        listed.extend(self.entry.objects.iter().map(identity).filter(is_wanted));
        Ok(listed)
    }

    pub(super) fn lists(&self, object: &Identity) -> bool {
        self.wants(object, Scoping::Namespaced)
    }

    fn wants(&self, object: &Identity, scoping: Scoping) -> bool {
        match &self.desired {
            Some(desired) => desired.listing.has(object, scoping),
            None => has_delivered(&self.entry, object, scoping),
        }
    }
}

/// Whether the entry's set has sent the object, and has not let go of it.
pub fn has_delivered(entry: &SetEntry, object: &Identity, scoping: Scoping) -> bool {
    entry.state != DeliveryState::Left
        && entry.objects.iter().any(|item| {
            item.name == object.key.name
                && item.sent != Sent::Never
                && identity(item).is_same(object, scoping)
        })
}

/// The set that has a better right to the object than `set` has, if there is one.
///
/// The object's mark decides for as long as the marked set wants it. Otherwise a set that has
/// delivered the object wins, then a fleet set, and then the first by name.
pub fn rival(cluster: &ClusterContext, set: &Key, object: &Identity, found: &Found) -> Option<Key> {
    let contenders = || {
        cluster
            .holders
            .iter()
            .filter(|holder| holder.wants(object, found.scoping))
    };
    let marked = found.live.as_ref().and_then(|live| live.owner_key());
    let still_wants = |owner: &Key| {
        found.is_held_from_other_namespace || contenders().any(|holder| holder.plan.key == *owner)
    };
    let winner = marked.filter(still_wants).or_else(|| {
        let first = contenders().min_by_key(|holder| {
            (
                !has_delivered(&holder.entry, object, found.scoping),
                !holder.plan.policy.reach.is_fleet_set(),
                &holder.entry.name,
            )
        })?;
        Some(first.plan.key.clone())
    })?;
    if winner == *set { None } else { Some(winner) }
}

/// What any set of either kind lists for the cluster, apart from `set`. A set that only waits for
/// its turn counts too.
pub fn listed_by_others(
    cluster: &ClusterContext,
    set: &Key,
    neighbourhood: &Neighbourhood,
) -> Result<Listing, NeighbourError> {
    let mut listing = neighbourhood.resource_sets.clone()?;

    // A set that prunes or recreates an object here does so through its other targets too, so it
    // must not protect the object from itself. A set that leaves here may well stay there.
    let is_leaving = cluster.holders.iter().all(|holder| holder.plan.key != *set);
    for twin in &neighbourhood.twins {
        if is_leaving || twin.set != *set {
            listing.extend(twin.inventory.iter().map(identity));
        }
    }

    for (other, generation) in neighbourhood
        .addon_sets
        .iter()
        .filter(|(other, _)| other != set)
    {
        let name = || other.seen_from(&set.namespace).into_owned();
        let is_current =
            |holder: &&Holder| holder.plan.key == *other && holder.plan.generation == *generation;
        let Some(holder) = cluster.holders.iter().find(is_current) else {
            return Err(NeighbourError::NotRead(name()));
        };
        let listed = holder.listed_now_or_soon(neighbourhood, name);
        let policy = &holder.plan.policy;
        // Only a fleet set reaches a cluster of another namespace.
        let is_tenant = !policy.reach.is_fleet_set() && other.namespace != set.namespace;
        // A tenant's error does not block the platform. Nor does listing an object keep it from
        // deletion for a tenant who may lack the right to write it.
        if is_tenant && (listed.is_err() || policy.account().is_some()) {
            let delivered = (holder.entry.objects.iter()).filter(|item| item.sent != Sent::Never);
            listing.extend(delivered.map(identity));
        } else {
            listing.extend(listed?);
        }
    }
    Ok(listing)
}

/// What the [upcoming revisions](Holder::upcoming_revisions) of a set list.
pub fn listed_by_upcoming(
    set: &Key,
    neighbourhood: &Neighbourhood,
) -> Result<Vec<Identity>, SetProblem> {
    let revisions = neighbourhood
        .upcoming
        .get(set)
        .cloned()
        .transpose()?
        .unwrap_or_default();
    Ok(revisions
        .iter()
        .flat_map(|desired| desired.identities())
        .cloned()
        .collect())
}
