//! A set that is looked after without its manifests.
//!
//! A chart that makes keys renders differently for each cluster, and slowly. So after a restart such
//! a set *rests* wherever its binding says that all is done, and is rendered only when an object may
//! have drifted or something else is due.

use super::object::landed_as;
use super::{Observation, SetWork, Watched, needed_revisions};
use crate::api::outfitter::addon_binding::{DeliveryState, InventoryItem, Sent};
use crate::api::outfitter::addon_release::RenderBasis;
use crate::api::outfitter::addon_set::Strategy;
use crate::apply::{LiveObject, Particulars};
use crate::controllers::sets::addon_sets::rollout::{Duty, Member, SetPlan};
use crate::payload::Identity;
use crate::sources::runs_once;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Manifests {
    #[default]
    AtHand,
    /// The set rests.
    PutOff,
    /// It may rest no longer, and the next pass renders it.
    Needed,
}

/// What the cluster's objects were rendered from, if the set may rest for as long as that holds.
pub fn basis_for_rest<'m>(plan: &SetPlan, member: &'m Member) -> Option<&'m RenderBasis> {
    let entry = member.held()?;
    let has_landed = |item: &InventoryItem| matches!(item.sent, Sent::Landed(_));
    let is_delivered = entry.state == DeliveryState::Ready
        && entry.obstacle.is_none()
        && !entry.inherited
        && !entry.awaits_window
        && entry.objects.iter().all(has_landed)
        && (entry.releases.iter()).all(|it| it.hooks.is_none() && it.helm_secrets.is_empty());
    let has_leftovers =
        entry.pruning_from.is_some() || entry.held.is_some() || entry.undeleted.is_some();
    let is_staying = plan.duty(member) == Duty::Deliver
        && plan.offer(member).is_none()
        && needed_revisions(plan, member).len() == 1;
    let basis = entry.rendered_from.as_deref();
    basis.filter(|_| is_delivered && !has_leftovers && is_staying)
}

/// Whether a repair may be due. A false alarm costs only a rendering.
pub fn may_have_drifted(watched: &Watched, work: &SetWork) -> bool {
    let mut enforced = (work.draft.inventory.iter()).filter(|(object, _)| !runs_once(object));
    work.plan.policy.spec.strategy == Strategy::Enforce
        && enforced.any(|(object, item)| match watched.of(object) {
            Observation::Present(live) => !live.terminating && !is_intact(object, item, live, work),
            Observation::Missing => true,
            Observation::Unknown | Observation::Unwatchable(_) | Observation::Unwatched => false,
        })
}

fn is_intact(object: &Identity, item: &InventoryItem, live: &LiveObject, work: &SetWork) -> bool {
    let policy = &work.plan.policy;
    let is_what_was_sent =
        |version: &String| item.sent == landed_as(policy, version, policy.ignored_paths(object));
    !work.objects().has_lost_hold(item, live)
        && live.version.as_ref().is_none_or(is_what_was_sent)
        && !matches!(live.particulars, Particulars::Overwritable(_))
}
