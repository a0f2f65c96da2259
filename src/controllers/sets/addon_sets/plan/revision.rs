//! Which revision a set has on a cluster during this pass.

use std::sync::Arc;

use super::dependency::UnmetDependency;
use super::entry::for_binding;
use super::permission::{self, Horizon, Proposal};
use super::{PassContext, SetWork, protection, releases, room, window};
use crate::api::outfitter::addon_binding::{BlockReason, Obstacle};
use crate::controllers::sets::addon_sets::rollout::{Duty, Member, Offer, SetPlan};
use crate::sources::charts::ChartError;
use crate::sources::{Desired, RevisionError};

/// One revision, as it renders for the cluster.
#[derive(Clone)]
pub struct Rendering {
    pub revision: String,
    pub result: Result<Arc<Desired>, RevisionError>,
    /// What it last rendered to. The cluster is kept at that while a template fails.
    pub last_good: Option<Arc<Desired>>,
}

/// The ids of the revisions that must be rendered for [`plan`](super::plan): the one on offer, the
/// one that the cluster has, and any that it has missed and that may keep an object from deletion.
pub fn needed_revisions(plan: &SetPlan, member: &Member) -> Vec<String> {
    let duty = plan.duty(member);
    let offer = plan.offer(member).filter(|_| duty == Duty::Deliver);
    let mut ids = Vec::from_iter(offer.map(|offer| offer.record.id.as_str()));
    if duty.needs_cluster() {
        ids.extend(member.revision());
    }
    if offer.is_some() || duty == Duty::Withdraw {
        ids.extend(member.missed_keepers(&plan.ledger));
    }
    ids.sort_unstable();
    ids.dedup();
    ids.into_iter().map(str::to_owned).collect()
}

/// Takes the revision on offer unless something blocks that, and lists its objects in the
/// inventory. Other sets have `taken` so many bytes of the binding.
pub fn choose(
    work: &mut SetWork,
    renderings: &[Rendering],
    unmet: Option<UnmetDependency>,
    taken: usize,
    context: PassContext<'_>,
) {
    let plan = Arc::clone(&work.plan);
    let offer = match work.duty {
        Duty::Deliver => plan.offer(&work.member()),
        _ => None,
    };
    let attempt_of = |work: &SetWork| {
        (
            work.draft.revision().map(str::to_owned),
            work.draft.entry.attempt,
        )
    };
    let attempt = attempt_of(work);
    let mut obstacle = None;
    if let Some(offer) = offer {
        obstacle = take_offer(work, offer, renderings, unmet, taken, context).err();
    }

    if work.duty == Duty::Withdraw && learn_from_missed(None, renderings, work, context).is_err() {
        work.duty = Duty::Linger;
    }

    if let Some(held) = work.draft.revision() {
        let rendering = find(renderings, held);
        match usable(&rendering, work, taken) {
            Ok(desired) => work.desired = Some(desired),
            Err(found) => {
                // A cluster that is about to get another revision does not need this one.
                if offer.is_none() {
                    obstacle = Some(found);
                }
                work.desired = rendering.last_good.filter(|_| rendering.result.is_err());
            }
        }
    }
    // No watch tells when these end.
    work.must_retry |= obstacle.as_ref().is_some_and(|obstacle| {
        matches!(
            obstacle.reason,
            BlockReason::Interrupted | BlockReason::HelmRelease
        )
    });
    work.draft.entry.obstacle = obstacle;

    if work.duty == Duty::Deliver
        && let Some(desired) = work.desired.clone()
    {
        let has_begun = attempt_of(work) != attempt;
        work.is_rendering_held = !has_begun && window::holds_rendering(&desired, work);
        if work.is_rendering_held {
            work.desired = work.memory.tracked.clone().or(Some(desired));
        } else {
            releases::track(&desired, work);
            work.draft.track(&desired, &plan.policy);
            work.memory.tracked = Some(desired);
        }
    }
    window::note(work);
}

fn take_offer(
    work: &mut SetWork,
    offer: Offer<'_>,
    renderings: &[Rendering],
    unmet: Option<UnmetDependency>,
    taken: usize,
    context: PassContext<'_>,
) -> Result<(), Obstacle> {
    let id = &offer.record.id;
    let desired = usable(&find(renderings, id), work, taken)?;

    // A rollback does not wait for a dependency, since the bad revision may be what broke that.
    let is_rollback = work
        .draft
        .revision()
        .is_some_and(|held| work.plan.ledger.is_return(held, id));
    if let Some(unmet) = unmet
        && !is_rollback
        && context.cluster.horizon == Horizon::Now
    {
        return Err(unmet.into_obstacle(id));
    }

    if permission::ask(Proposal::TakeRevision(offer), work, context).is_granted() {
        learn_from_missed(Some(id), renderings, work, context)?;
        work.draft
            .begin(offer.record, &desired, &work.plan, context.now);
    }
    Ok(())
}

/// What the revision renders to, if it does and the binding has room for it.
fn usable(rendering: &Rendering, work: &SetWork, taken: usize) -> Result<Arc<Desired>, Obstacle> {
    let id = &rendering.revision;
    let desired = (rendering.result.clone()).map_err(|error| cannot_render(id, &error))?;
    room::check(&work.draft, &desired, &work.plan.policy, taken).map_err(|no_room| Obstacle {
        revision: id.clone(),
        reason: BlockReason::TooLarge,
        message: for_binding(&no_room),
    })?;
    Ok(desired)
}

/// The revision that the cluster is `taking` is not missed. This fails while one has yet to be read.
fn learn_from_missed(
    taking: Option<&str>,
    renderings: &[Rendering],
    work: &mut SetWork,
    context: PassContext<'_>,
) -> Result<(), Obstacle> {
    let plan = Arc::clone(&work.plan);
    let mut ids = work.member().missed_keepers(&plan.ledger);
    ids.retain(|id| Some(*id) != taking);
    for missed in ids.into_iter().map(|id| find(renderings, id)) {
        match &missed.result {
            // `outfitter plan` reads no earlier revision.
            Err(_) if context.cluster.horizon == Horizon::Eventually => {}
            Err(error @ RevisionError::NotRead { .. }) => {
                work.must_retry = true;
                return Err(cannot_render(&missed.revision, error));
            }
            _ => protection::keep_as_missed(&missed, work),
        }
    }
    Ok(())
}

fn find(renderings: &[Rendering], id: &str) -> Rendering {
    let found = renderings.iter().find(|rendering| rendering.revision == id);
    found.cloned().unwrap_or_else(|| Rendering {
        revision: id.into(),
        result: Err(RevisionError::NotRead { id: id.into() }),
        last_good: None,
    })
}

fn cannot_render(id: &str, error: &RevisionError) -> Obstacle {
    let reason = match error {
        RevisionError::Value(error) if error.is_transient() => BlockReason::Interrupted,
        RevisionError::Template { .. } | RevisionError::Value(_) | RevisionError::Crashed => {
            BlockReason::Template
        }
        RevisionError::Chart { error, .. } => match **error {
            ChartError::InstalledByHelm(_) => BlockReason::HelmRelease,
            _ if error.is_transient() => BlockReason::Interrupted,
            _ => BlockReason::Render,
        },
        RevisionError::Source { .. }
        | RevisionError::Lost { .. }
        | RevisionError::NotRead { .. } => BlockReason::LostRevision,
    };
    Obstacle {
        revision: id.into(),
        reason,
        message: for_binding(error),
    }
}
