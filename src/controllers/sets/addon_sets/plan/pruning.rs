//! How objects leave a set's inventory: pruning those that a revision no longer lists, and
//! withdrawing all of them. `removal` does the deleting.

use std::sync::Arc;

use super::entry::for_binding;
use super::permission::{self, Permission, Proposal};
use super::removal::{Departure, Fate, Removal, RemovalError};
use super::sequence::{self, Step};
use super::work::EntryFate;
use super::{Notice, PassContext, SetWork};
use crate::payload::{Identity, Listing, Scoping};
use crate::sources::Desired;

/// Deals with the objects that have left the sources, once all others have landed.
pub fn begin_pruning(desired: Arc<Desired>, work: &mut SetWork, context: PassContext<'_>) -> Step {
    let stale = work.draft.stale(&desired);
    if stale.is_empty() || !work.plan.policy.spec.prune {
        // Without `prune` they stay on the cluster, and are no longer the set's concern.
        for object in &stale {
            work.draft.inventory.remove(object);
        }
        work.draft.entry.undeleted = None;
        return sequence::assess(work, context);
    }
    match permission::ask(Proposal::Prune, work, context) {
        Permission::Granted => {
            work.watched = None;
            Step::AskNeighbours(Removal::to_depart(stale, Departure::Pruning(desired)))
        }
        Permission::NotBefore(time) => {
            work.wake_by(time);
            sequence::assess(work, context)
        }
        Permission::Denied => sequence::assess(work, context),
    }
}

pub fn begin_withdrawal(work: &mut SetWork, context: PassContext<'_>) -> Step {
    if let Some(problem) = work.plan.problem.clone() {
        let error = RemovalError::SetUnusable(problem);
        return finish(&Departure::Withdrawal, Some(&error), work, context);
    }
    let objects = work.draft.inventory.keys().cloned().collect();
    Step::AskNeighbours(Removal::to_depart(objects, Departure::Withdrawal))
}

/// Takes the objects that an upcoming revision lists again out of `stale`.
pub fn keep_returning(stale: &mut Vec<Identity>, desired: &Desired, upcoming: Vec<Identity>) {
    let upcoming: Listing = upcoming.into_iter().collect();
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

/// Takes what is gone or spared off the inventory. Returns why the first of the others is not gone.
pub fn record(
    departure: &Departure,
    fates: Vec<(Identity, Fate)>,
    waves_left: &[Vec<Identity>],
    work: &mut SetWork,
) -> Option<RemovalError> {
    let mut first_error = None;
    let mut deleted = Vec::new();
    for (object, fate) in fates {
        match fate {
            Fate::Failed(refusal) => {
                first_error.get_or_insert(RemovalError::Refused { object, refusal });
            }
            Fate::Finalizing if !waves_left.is_empty() => {
                first_error.get_or_insert(RemovalError::Finalizing(object));
            }
            Fate::Deleted | Fate::Finalizing => {
                work.draft.inventory.remove(&object);
                deleted.push(object);
            }
            Fate::Absent | Fate::Spared(_) => {
                work.draft.inventory.remove(&object);
            }
        }
    }
    if let Some((first, others)) = deleted.split_first() {
        work.notices.push(Notice::Deleted {
            first: first.clone(),
            others: others.len(),
        });
    }
    if let Departure::Pruning(desired) = departure {
        let size = work.draft.inventory.len();
        work.draft.measure_pruning(desired, &work.plan.policy, size);
    }
    first_error
}

pub fn finish(
    departure: &Departure,
    error: Option<&RemovalError>,
    work: &mut SetWork,
    context: PassContext<'_>,
) -> Step {
    work.must_retry |= error.is_some();
    work.draft.entry.undeleted = error.map(|why| {
        for_binding(&format_args!(
            "objects that are to go are still there: {why}"
        ))
    });
    if let Departure::Pruning(_) = departure {
        return sequence::assess(work, context);
    }

    if error.is_none() && work.draft.inventory.is_empty() {
        work.entry_fate = EntryFate::Remove;
    } else if !is_permitted(departure, work, context) {
        return sequence::watch_if_delivered(work);
    }
    // Should the cluster be selected again, it needs all that has been deleted.
    work.draft.entry.spent_sources.clear();
    Step::Done
}
