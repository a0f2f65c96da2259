//! Whether a set is at work, and if it is being deleted, whether its objects are meant to go.

use std::sync::Arc;

use dashmap::DashSet;

use crate::api::outfitter::addon_set::OnLeave;
use crate::api::{Key, finalizer};
use crate::client::RequestError;
use crate::controllers::sets::addon_sets::rollout::{Restraint, SetMode};
use crate::controllers::sets::addon_sets::{AddonSets, Policy, SetPlan, StoredAddonSet};
use crate::runtime::Mirror;
use crate::sources::archive;

/// The sets that were seen to be deleted with `--cascade=orphan`. The garbage collector removes the
/// finalizer that says so within moments, and often before the set's pass has looked.
pub struct OrphanedSets(Arc<DashSet<Key>>);

impl OrphanedSets {
    pub fn of(sets: &Mirror<StoredAddonSet>) -> Self {
        let orphaned = Arc::new(DashSet::new());
        let updated = Arc::clone(&orphaned);
        sets.add_index(
            move |key, _, set| match set.filter(|set| set.is_deleting()) {
                Some(set) if finalizer::has(&set.metadata, "orphan") => {
                    updated.insert(key.clone());
                }
                Some(_) => {}
                None => drop(updated.remove(key)),
            },
        );
        Self(orphaned)
    }
}

pub fn restraint(controller: &AddonSets, policy: &Policy) -> Option<Restraint> {
    let inventory = &controller.shell.fleet.inventory;
    if policy.overreaches() {
        return Some(Restraint::NotPermitted(policy.actor.namespace.clone()));
    }
    if policy.reach.is_fleet_set() && !inventory.namespaces.is_synced() {
        return Some(Restraint::NotListed("the Namespaces".into()));
    }
    let mut kinds = policy.spec.inventories().iter();
    let unlisted = kinds.find(|kind| !inventory.first_list(**kind).is_complete())?;
    Some(Restraint::NotListed(format!("the inventory {unlisted}")))
}

/// `previous` is the mode of the set's last pass in this process.
pub async fn of(
    controller: &AddonSets,
    set: &StoredAddonSet,
    plan: &SetPlan,
    previous: Option<SetMode>,
) -> Result<SetMode, RequestError> {
    // Its deletion waits too, since it cannot be told which clusters have it.
    if let Some(Restraint::NotListed(_)) = plan.restraint {
        return Ok(SetMode::Suspended);
    }
    let is_suspended =
        set.spec.suspend || set.why_unreadable().is_some() || plan.restraint.is_some();
    Ok(match (set.is_deleting(), is_suspended) {
        (false, false) => SetMode::Active,
        (false, true) => SetMode::Suspended,
        (true, false) if is_removal_meant(controller, set, previous).await? => SetMode::Deleting,
        (true, _) => SetMode::Abandoned,
    })
}

async fn is_removal_meant(
    controller: &AddonSets,
    set: &StoredAddonSet,
    previous: Option<SetMode>,
) -> Result<bool, RequestError> {
    let hub = controller.shell.hub();
    if controller.orphaned.0.contains(&set.key()) {
        return Ok(false);
    }
    // An orphaning that no watch has seen shows in the revisions, which have lost their owner.
    if set.spec.on_leave == OnLeave::Remove
        && previous != Some(SetMode::Deleting)
        && let Some(id) = &set.ledger().current
        && archive::is_disowned(hub, &set.key(), id).await?
    {
        return Ok(false);
    }
    let intent = hub.confirm_deletion(&controller.shell.sets.kind, &set.metadata);
    Ok(!intent.await?.is_incidental())
}
