//! May this cluster change now? Every write and every deletion is asked for here first.

use jiff::Timestamp;

use super::{PassContext, SetWork, window};
use crate::api::outfitter::addon_binding::Sent;
use crate::controllers::sets::addon_sets::rollout::{Duty, Offer, Withdrawal};
use crate::payload::Identity;

/// How far a plan looks ahead.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Horizon {
    /// What may be done at this moment.
    Now,
    /// What will have been done once every stage, dependency, approval and finalizer has let it
    /// through. This is what `outfitter plan` shows.
    Eventually,
}

#[derive(Clone, Copy)]
pub enum Proposal<'a> {
    /// Put back what has drifted from the revision that the cluster has.
    Repair,
    /// Move the cluster to the revision that the rollout offers it.
    TakeRevision(Offer<'a>),
    /// Send an object whose manifest has not landed yet.
    Update(&'a Identity),
    /// Count the revision as delivered.
    Complete,
    /// Delete the objects that it no longer lists.
    Prune,
    /// Delete them although they are over half of the set, which counts toward `maxRemovals`.
    PruneOverHalf,
    /// Delete all the set's objects.
    Withdraw,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Permission {
    Granted,
    /// Only time stands in the way.
    NotBefore(Timestamp),
    Denied,
}

impl Permission {
    pub fn is_granted(self) -> bool {
        self == Self::Granted
    }

    fn granted_if(condition: bool) -> Self {
        if condition {
            Self::Granted
        } else {
            Self::Denied
        }
    }
}

pub fn ask(proposal: Proposal<'_>, work: &SetWork, context: PassContext<'_>) -> Permission {
    if context.cluster.horizon == Horizon::Eventually {
        return Permission::Granted;
    }
    let plan = &work.plan;
    let target = &context.cluster.target;
    let delivers = work.duty == Duty::Deliver;
    match proposal {
        Proposal::Repair => Permission::granted_if(work.duty.needs_cluster()),
        Proposal::TakeRevision(offer) => {
            Permission::granted_if(delivers && plan.may_take(target, offer))
        }
        Proposal::Update(object) => {
            let has_begun = || !matches!(work.draft.item(object).sent, Sent::Landed(_));
            Permission::granted_if(delivers && (!work.is_rendering_held || has_begun()))
        }
        Proposal::Complete => {
            Permission::granted_if(delivers && work.failure.is_none() && !work.is_rendering_held)
        }
        Proposal::Prune => may_prune(work, context),
        Proposal::PruneOverHalf => {
            Permission::granted_if(plan.permits(target, Withdrawal::Pruning))
        }
        Proposal::Withdraw => Permission::granted_if(
            plan.permits(target, Withdrawal::Leaving) && !window::holds_withdrawal(work),
        ),
    }
}

fn may_prune(work: &SetWork, context: PassContext<'_>) -> Permission {
    // An error never reads as "nothing wanted".
    let obstacle = work.draft.entry.obstacle.as_ref();
    let cannot_render = obstacle.is_some_and(|obstacle| !obstacle.reason.is_dependency());
    let has_error = work.plan.problem.is_some() || work.plan.dependency_error.is_some();
    if work.duty != Duty::Deliver || has_error || cannot_render {
        return Permission::Denied;
    }
    if work.is_rendering_held || window::holds_pruning(work) || work.draft.has_paused_update() {
        return Permission::Denied;
    }
    // An object may be on its way from one source, or one set, to another.
    if context.now < context.cluster.prune_from {
        return Permission::NotBefore(context.cluster.prune_from);
    }
    Permission::Granted
}
