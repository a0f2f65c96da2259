//! How objects leave a set's inventory: pruning those that a revision no longer lists, and
//! withdrawing all of them. `removal` does the deleting.

use std::sync::Arc;

use super::entry::for_binding;
use super::permission::{self, Horizon, Permission, Proposal};
use super::protection::Protection;
use super::removal::{Departure, Fate, Removal, RemovalError, wave_of};
use super::sequence::{self, Step};
use super::work::EntryFate;
use super::{Notice, Observation, PassContext, SetWork, Watched, hooks, residents};
use crate::api::outfitter::addon_binding::Sent;
use crate::apply::Refusal;
use crate::payload::{Identity, Listing, Scoping, Wave};
use crate::sources::Desired;

/// Without `prune`, the objects that have left the sources stay on the cluster, and are no longer
/// the set's concern.
pub fn forget_unless_pruned(desired: &Desired, work: &mut SetWork) {
    let stale = work.draft.stale(desired);
    if stale.is_empty() || !work.plan.policy.spec.prune {
        for object in &stale {
            work.draft.inventory.remove(object);
        }
        work.draft.entry.undeleted = None;
        work.draft.entry.held = None;
    }
}

/// Deletes the objects that have left the sources. What replaces them is healthy.
pub fn prune(work: &mut SetWork, context: PassContext<'_>) -> Step {
    prune_some(|_, _| true, work, context)
}

/// Deletes the stale objects that may be what keeps the set from becoming healthy: in a rollback a
/// webhook that the bad revision has added, and under `recreate` a workload that has the host port
/// for which its successor waits.
pub fn prune_what_is_in_the_way(
    watched: &Watched,
    work: &mut SetWork,
    context: PassContext<'_>,
) -> Step {
    let is_in_the_way = |object: &Identity, work: &SetWork| {
        let has_wanted_port = || {
            let Observation::Present(live) = watched.of(object) else {
                return false;
            };
            let mut wanted = work.memory.pods.wanted_host_ports();
            live.workload()
                .is_some_and(|it| wanted.any(|port| it.host_ports.contains(port)))
        };
        (work.draft.entry.returning && wave_of(object) == Wave::Interceptors)
            || (work.plan.policy.spec.recreate && has_wanted_port())
    };
    prune_some(is_in_the_way, work, context)
}

fn prune_some(
    is_due: impl Fn(&Identity, &SetWork) -> bool,
    work: &mut SetWork,
    context: PassContext<'_>,
) -> Step {
    let Some(desired) = work.desired.clone() else {
        return Step::Done;
    };
    let mut stale = work.draft.stale(&desired);
    stale.retain(|object| is_due(object, work));
    if stale.is_empty() || !may_prune_now(work, context) {
        return Step::Done;
    }
    Step::AskNeighbours(Removal::to_depart(
        stale,
        Departure::Pruning(Arc::clone(&desired)),
    ))
}

/// It sets a timer if only time stands in the way.
pub fn may_prune_now(work: &mut SetWork, context: PassContext<'_>) -> bool {
    if !work.plan.policy.spec.prune {
        return false;
    }
    let permission = permission::ask(Proposal::Prune, work, context);
    if let Permission::NotBefore(time) = permission {
        work.wake_by(time);
    }
    permission.is_granted()
}

pub fn begin_withdrawal(work: &mut SetWork, context: PassContext<'_>) -> Step {
    let dependent = match context.cluster.horizon {
        Horizon::Now => residents::dependent_of(&work.plan, context.cluster),
        Horizon::Eventually => None,
    };
    let obstacle = (work.plan.problem.clone().map(RemovalError::SetUnusable))
        .or(dependent.map(RemovalError::Dependent));
    if let Some(obstacle) = obstacle {
        note_undeleted(Some(&obstacle), work);
        return sequence::watch_if_delivered(work);
    }
    let objects = work.draft.inventory.keys().cloned().collect();
    Step::AskNeighbours(Removal::to_depart(objects, Departure::Withdrawal))
}

/// Takes the objects that an upcoming revision lists again out of `stale`.
pub fn keep_returning(stale: &mut Vec<Identity>, desired: &Desired, upcoming: &Listing) {
    // One that is stale only by the spelling of its namespace stays in, to leave the inventory.
    stale.retain(|object| {
        desired.listing.has(object, Scoping::Namespaced)
            || !upcoming.has(object, Scoping::Namespaced)
    });
}

/// Whether `maxRemovals` lets the deletions go ahead.
pub fn is_permitted(departure: &Departure, work: &SetWork, context: PassContext<'_>) -> bool {
    let proposal = match departure {
        Departure::Pruning(_) if !work.draft.entry.withdrawing => return true,
        Departure::Pruning(_) => Proposal::PruneOverHalf,
        Departure::Withdrawal => Proposal::Withdraw,
    };
    permission::ask(proposal, work, context).is_granted()
}

/// Takes what is gone off the inventory. Returns why the first of the others is not gone.
///
/// What is spared stays listed until the removal is complete, since it protects its Namespace and
/// its CRD.
pub fn record(
    departure: &Departure,
    fates: Vec<(Identity, Fate)>,
    is_last_wave: bool,
    work: &mut SetWork,
) -> Option<RemovalError> {
    let mut errors = Vec::new();
    let mut spared = Vec::new();
    let mut held = Vec::new();
    for (object, fate) in fates {
        if matches!(
            (&fate, departure),
            (Fate::Deleted | Fate::Finalizing, Departure::Withdrawal)
        ) {
            work.draft.entry.deletes_any_time = true;
        }
        if matches!(fate, Fate::Failed(Refusal::Paused)) {
            work.draft.note_pause(&object, true);
        }
        match (fate, departure) {
            (Fate::Deleted | Fate::Absent, _) => drop(work.draft.inventory.remove(&object)),
            (Fate::Failed(refusal), _) => errors.push(RemovalError::Refused { object, refusal }),
            (Fate::Finalizing, _) => {
                // Should it be wanted again, it has to be sent again.
                if let Some(item) = work.draft.inventory.get_mut(&object) {
                    item.sent = Sent::Never;
                }
                errors.push(RemovalError::Finalizing(object));
            }
            (Fate::Held(occupant), Departure::Withdrawal) => {
                errors.push(RemovalError::Occupied { object, occupant });
            }
            (Fate::Held(occupant), Departure::Pruning(_)) => {
                held.push((object, Protection::Occupied(occupant)));
            }
            (Fate::Spared(why), _) => spared.push((object, why)),
        }
    }
    if errors.is_empty() && is_last_wave {
        let_go(departure, spared, work);
        hold(held, work);
    }
    if let Departure::Pruning(desired) = departure {
        let size = work.draft.inventory.len();
        work.draft.measure_pruning(desired, &work.plan.policy, size);
    }
    errors.into_iter().next()
}

fn let_go(departure: &Departure, mut spared: Vec<(Identity, Protection)>, work: &mut SetWork) {
    for (object, _) in &spared {
        work.draft.inventory.remove(object);
    }
    if let Departure::Pruning(desired) = departure {
        // One whose namespace is only spelled differently has not left the sources.
        spared.retain(|(object, why)| {
            *why != Protection::Listed || !desired.listing.has(object, Scoping::ClusterWide)
        });
    }
    if !spared.is_empty() {
        work.notices.push(Notice::Spared(spared));
    }
}

/// The `held` objects stay in the inventory, to be pruned when nothing occupies them any more.
fn hold(held: Vec<(Identity, Protection)>, work: &mut SetWork) {
    let note = (held.first())
        .map(|(object, why)| for_binding(&format_args!("{object} is not pruned, since {why}")));
    if note.is_some() {
        work.waits_for_neighbour = true;
        // All else has been pruned, so the next edit is measured against the set as it is now.
        work.draft.entry.pruning_from = None;
    }
    if note.is_some() && note != work.draft.entry.held {
        work.notices.push(Notice::Spared(held));
    }
    work.draft.entry.held = note;
}

pub fn finish(
    departure: &Departure,
    error: Option<&RemovalError>,
    work: &mut SetWork,
    context: PassContext<'_>,
) -> Step {
    note_undeleted(error, work);
    if let Departure::Pruning(_) = departure {
        return Step::Done;
    }

    if error.is_none() && work.draft.inventory.is_empty() {
        if let Some(step) = hooks::after_withdrawal(work, context) {
            return step;
        }
        work.entry_fate = EntryFate::Remove;
    } else if !is_permitted(departure, work, context) {
        return sequence::watch_if_delivered(work);
    }
    // Should the cluster be selected again, it needs all that has been deleted.
    work.draft.entry.spent_sources.clear();
    Step::Done
}

fn note_undeleted(error: Option<&RemovalError>, work: &mut SetWork) {
    match error {
        None => {}
        Some(RemovalError::Dependent(_) | RemovalError::Occupied { .. }) => {
            work.waits_for_neighbour = true;
        }
        Some(_) => work.must_retry = true,
    }
    work.draft.entry.undeleted = error.map(|why| {
        for_binding(&format_args!(
            "objects that are to go are still there: {why}"
        ))
    });
}
