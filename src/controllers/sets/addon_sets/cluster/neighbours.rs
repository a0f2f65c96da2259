//! What the other sets want of a cluster: whose an object is, and what must not be deleted.

use std::sync::Arc;

use super::Scene;
use super::entry::identity;
use super::work::{self, Work};
use crate::api::outfitter::addon_binding::{DeliveryState, SetEntry};
use crate::api::{Key, TargetId};
use crate::apply::LiveObject;
use crate::controllers::sets::addon_sets::order::SetPlan;
use crate::controllers::sets::addon_sets::revision::Desired;
use crate::controllers::sets::addon_sets::{AddonBinding, StoredAddonSet};
use crate::payload::{Identity, Listing};

/// A set that selects the cluster, as it stood before anything was sent.
pub struct Holder {
    order: Arc<SetPlan>,
    desired: Option<Arc<Desired>>,
    entry: SetEntry,
}

impl Holder {
    pub fn new(work: &Work) -> Self {
        Self {
            order: Arc::clone(&work.order),
            desired: work.desired.clone(),
            entry: work.sheet.close(),
        }
    }

    fn holds(&self, object: &Identity, scoping: crate::payload::Scoping) -> bool {
        match &self.desired {
            Some(desired) => desired.listing.has(object, scoping),
            None => has_delivered(&self.entry, object, scoping),
        }
    }
}

fn has_delivered(entry: &SetEntry, object: &Identity, scoping: crate::payload::Scoping) -> bool {
    let mut namesakes = entry
        .objects
        .iter()
        .filter(|item| item.name == object.key.name && !item.sent.is_never());
    entry.state != DeliveryState::Left
        && namesakes.any(|item| identity(item).is_same(object, scoping))
}

impl Scene<'_> {
    /// The set that has a better right to the object than `set`. The mark decides for as long as its set wants
    /// the object; without one, having delivered it does, and then the name.
    pub fn rival(
        &self,
        set: &Key,
        object: &Identity,
        scoping: crate::payload::Scoping,
        live: Option<&LiveObject>,
    ) -> Option<String> {
        let holders: Vec<_> = self
            .holders
            .iter()
            .filter(|holder| holder.holds(object, scoping))
            .collect();
        let marked = live
            .and_then(|seen| seen.owner.as_ref()?.split_once('/'))
            .map(|(namespace, name)| Key::new(namespace, name));
        let winner = match marked {
            Some(owner)
                if owner.namespace != set.namespace
                    && self.is_held_from_afar(&owner, object, scoping) =>
            {
                owner
            }
            Some(owner) if holders.iter().any(|holder| holder.order.key == owner) => owner,
            _ => {
                let rank = |holder: &&&Holder| {
                    (
                        !has_delivered(&holder.entry, object, scoping),
                        holder.entry.name.clone(),
                    )
                };
                holders.iter().min_by_key(rank)?.order.key.clone()
            }
        };
        (winner != *set).then(|| winner.to_string())
    }

    /// Whether a set of another namespace has the object on this same cluster. One that we cannot see has.
    fn is_held_from_afar(
        &self,
        owner: &Key,
        object: &Identity,
        scoping: crate::payload::Scoping,
    ) -> bool {
        let controller = self.controller;
        let holds = |binding: &AddonBinding| {
            binding.spec.kube_system_uid == self.cluster_id
                && binding
                    .spec
                    .entry(&owner.name)
                    .is_some_and(|entry| has_delivered(entry, object, scoping))
        };
        !controller.shared.hub.watches(&owner.namespace)
            || (controller.sets.get(owner).is_some()
                && !controller
                    .bindings
                    .select(&owner.namespace, holds)
                    .is_empty())
    }

    /// What any other matching set of either kind lists, even one that waits. `Err` if that cannot be told.
    pub async fn listed_by_others(&self, set: &Key) -> Result<Listing, String> {
        let (controller, cluster) = (self.controller, self.cluster);
        let mut listing = match controller
            .resource_sets
            .as_ref()
            .filter(|_| matches!(self.target, TargetId::Cluster(_)))
        {
            Some(resource_sets) => {
                resource_sets
                    .listed_for(&set.namespace, &cluster.labels)
                    .await?
            }
            None => Listing::default(),
        };
        listing.extend(self.listed_through_twins(set));
        // The mirror is ahead of the orders: a set that was created a moment ago counts.
        let matches = |it: &StoredAddonSet| {
            let is_ours = it.metadata.deletion_timestamp.is_none()
                && controller.shared.passes_filter(it.metadata.labels.as_ref());
            is_ours && it.spec.cluster_selector.matches(&cluster.labels)
        };
        for (key, other) in controller
            .sets
            .select(&set.namespace, matches)
            .into_iter()
            .filter(|(key, _)| key != set)
        {
            let unknown = |why: &str| format!("the AddonSet {} may list them, and {why}", key.name);
            let is_current = |holder: &&Holder| {
                holder.order.key == key && holder.order.generation == other.generation()
            };
            let holder = self
                .holders
                .iter()
                .find(is_current)
                .ok_or_else(|| unknown("has not been read"))?;
            if holder.order.problem.is_some() {
                return Err(unknown("its sources cannot be used"));
            }
            let is_stale = |object: &Identity| {
                holder
                    .desired
                    .as_ref()
                    .is_some_and(|it| !it.listing.has_exactly(object))
            };
            listing.extend(
                holder
                    .entry
                    .objects
                    .iter()
                    .map(identity)
                    .filter(|object| !is_stale(object)),
            );
            listing.extend(
                self.listed_by_newest(&holder.order)
                    .await
                    .map_err(|why| unknown(&why))?,
            );
        }
        Ok(listing)
    }

    /// What the revision lists that the set is heading for.
    pub async fn listed_by_newest(&self, order: &SetPlan) -> Result<Vec<Identity>, String> {
        let goal = order.ledger.goal();
        let fallback = order
            .ledger
            .last_completed()
            .filter(|_| !self.has_left_behind(order));
        let (coming, mut listed) = (
            goal.into_iter()
                .chain(fallback)
                .map(|record| order.revision(&record.id).cloned()),
            Vec::new(),
        );
        for revision in coming.chain(order.withheld.clone()).collect::<Vec<_>>() {
            let desired =
                work::render(&revision?, order.policy.spec.strategy, self.cluster).await?;
            listed.extend(
                desired
                    .wishes
                    .iter()
                    .map(|wish| wish.manifest.identity.clone()),
            );
        }
        Ok(listed)
    }

    /// What sets want of this same cluster through other targets, in any namespace that we serve.
    fn listed_through_twins(&self, set: &Key) -> Vec<Identity> {
        let is_leaving = self.holders.iter().all(|holder| holder.order.key != *set);
        let (controller, mut listed) = (self.controller, Vec::new());
        for (key, binding) in controller.bindings.select_all(|it| {
            self.cluster_id.is_some() && it.spec.kube_system_uid == self.cluster_id
        }) {
            let target = binding.spec.target.id_in_namespace_of(&key);
            let Some(twin) = controller
                .targets
                .inventory
                .get(&target)
                .filter(|it| target != *self.target && !it.deleting)
            else {
                continue;
            };
            let matches = |set: Arc<StoredAddonSet>| {
                set.metadata.deletion_timestamp.is_none()
                    && set.spec.cluster_selector.matches(&twin.labels)
            };
            let entries = binding.spec.sets.iter().filter(|entry| {
                controller
                    .sets
                    .get(&key.sibling(&entry.name))
                    .is_some_and(matches)
            });
            // A set that prunes or recreates an object here does so there too, and must not keep it for itself.
            let counts = |entry: &&SetEntry| is_leaving || key.sibling(&entry.name) != *set;
            listed.extend(
                entries
                    .filter(counts)
                    .flat_map(|entry| entry.objects.iter())
                    .map(identity),
            );
        }
        listed
    }

    /// Whether the cluster has gone past the set's last completed revision, and so is not about to get that.
    fn has_left_behind(&self, order: &SetPlan) -> bool {
        let held = self
            .holders
            .iter()
            .find(|it| it.order.key == order.key)
            .and_then(|it| it.entry.revision.as_ref());
        held.is_some_and(|id| order.ledger.is_unproven(id))
    }
}
