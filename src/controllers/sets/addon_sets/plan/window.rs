//! What waits while a cluster is outside its windows: a new rendering of the revision that it has,
//! pruning, and a withdrawal. That a new revision waits is a part of the rollout's offer.

use super::object::landed;
use super::{Observation, SetWork};
use crate::api::outfitter::addon_binding::{DeliveryState, Sent};
use crate::api::outfitter::addon_release::{HookPhase, ReleaseEntry};
use crate::api::outfitter::addon_set::Strategy;
use crate::controllers::sets::addon_sets::rollout::Duty;
use crate::payload::Identity;
use crate::sources::charts::RenderedRelease;
use crate::sources::{Desired, DesiredObject, runs_once};

/// Whether the cluster is closed, and this rendering would begin an update there.
pub fn holds_rendering(desired: &Desired, work: &SetWork) -> bool {
    let (draft, policy) = (&work.draft, &work.plan.policy);
    let is_once = policy.spec.strategy == Strategy::ApplyOnce;
    let is_delivered = matches!(
        draft.entry.state,
        DeliveryState::Ready | DeliveryState::Unhealthy
    );
    let is_news = |wanted: &DesiredObject| {
        let object = &wanted.manifest.identity;
        let Some(item) = draft.inventory.get(object) else {
            return !is_once || policy.spec.prune || !draft.is_spent(wanted);
        };
        // The inventory does not show that the replacement of a Job has begun.
        let may_have_begun = runs_once(object) && !is_delivered;
        let has_other = matches!(item.sent, Sent::Landed(_)) && item.sent != landed(policy, wanted);
        has_other && !is_once && !may_have_begun
    };
    let is_new_release = |rendered: &RenderedRelease| {
        (draft.release(rendered)).is_none_or(|stored| stored.output != rendered.entry.output)
    };
    work.closed.is_some()
        && (desired.objects.iter().any(|it| is_news(it))
            || desired.releases.iter().any(|it| is_new_release(it)))
}

/// Whether an enforced object is missing while its new manifest waits.
pub fn restores(object: &Identity, observation: &Observation, work: &SetWork) -> bool {
    work.is_rendering_held
        && work.plan.policy.spec.strategy == Strategy::Enforce
        && matches!(observation, Observation::Missing)
        && matches!(work.draft.item(object).sent, Sent::Landed(_))
        && !runs_once(object)
}

/// What stands in the way of an update that has begun is pruned at any time.
pub fn holds_pruning(work: &SetWork) -> bool {
    let entry = &work.draft.entry;
    let is_exempt =
        entry.deletes_any_time || entry.revision == work.plan.ledger.windows_ignored_for;
    work.closed.is_some() && entry.state == DeliveryState::Ready && !is_exempt
}

pub fn holds_withdrawal(work: &SetWork) -> bool {
    let entry = &work.draft.entry;
    let mut phases = entry.releases.iter().filter_map(ReleaseEntry::phase);
    work.closed.is_some() && !entry.deletes_any_time && !phases.any(HookPhase::is_deletion)
}

/// Records whether anything waits that the rollout cannot know of.
pub fn note(work: &mut SetWork) {
    let entry = &mut work.draft.entry;
    entry.deletes_any_time &= work.duty != Duty::Deliver || entry.pruning_from.is_some();
    let has_stale = entry.pruning_from.is_some() && entry.held.is_none();
    work.draft.entry.awaits_window = match work.duty {
        Duty::Deliver => work.is_rendering_held || (has_stale && holds_pruning(work)),
        Duty::Withdraw => holds_withdrawal(work),
        Duty::Linger | Duty::Leave | Duty::Forget | Duty::Nothing => false,
    };
}
