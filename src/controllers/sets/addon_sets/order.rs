//! What a set tells its clusters. It is worked out once, and all of them share it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::time::Instant;

use super::member::Member;
use super::policy::Policy;
use super::revision::Revision;
use super::rollout::{self, Offer};
use super::withdrawal;
use crate::api::outfitter::addon_binding::DeliveryState;
use crate::api::outfitter::addon_ledger::AddonLedger;
use crate::api::outfitter::addon_set::{KIND, OnLeave};
use crate::api::{Key, TargetId};
use crate::apply;

#[derive(Clone)]
pub struct SetPlan {
    pub key: Key,
    pub uid: String,
    pub generation: i64,
    pub role: SetMode,
    pub policy: Arc<Policy>,
    /// Why the newest content or the spec cannot be used. The last good revision stays, and nothing is deleted.
    pub problem: Option<String>,
    /// A dependency that can never be met: it is missing, or leads back here.
    pub dependency_error: Option<String>,
    /// The selector was edited and now matches nothing, which is more often a typo than meant.
    pub selector_matches_nothing: bool,
    pub ledger: AddonLedger,
    /// Those that a cluster has or is to get.
    pub revisions: BTreeMap<String, Result<Arc<Revision>, String>>,
    /// While it is suspended: what its sources have now, which other sets must not delete.
    pub withheld: Option<Result<Arc<Revision>, String>>,
    pub admitted: BTreeSet<TargetId>,
    /// From when on the sources have stood still for long enough to prune.
    pub quiet_from: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SetMode {
    Active,
    Suspended,
    Deleting,
    /// It is being deleted by a move, with its CRD or while suspended. Nobody has asked for its objects to go.
    Abandoned,
}

/// What a set has to do on one cluster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Duty {
    Deliver,
    /// Delete its objects once that is permitted, and keep them until then.
    Withdraw,
    /// Keep what is there, and bring nothing new.
    Linger,
    /// Let go of the objects, and remember what was delivered in case the cluster returns.
    Leave,
    /// Drop the entry.
    Forget,
    Nothing,
}

impl Duty {
    pub fn needs_cluster(self) -> bool {
        matches!(self, Self::Deliver | Self::Withdraw | Self::Linger)
    }
}

pub fn manager(set: &Key) -> String {
    apply::manager(&format!("outfitter/{KIND}"), &set.to_string())
}

impl SetPlan {
    pub fn duty(&self, member: &Member) -> Duty {
        let has_objects = member
            .entry
            .as_ref()
            .is_some_and(|entry| entry.state != DeliveryState::Left);
        let removes = has_objects && self.policy.spec.on_leave == OnLeave::Remove;
        match self.role {
            SetMode::Active if member.selected => Duty::Deliver,
            SetMode::Active | SetMode::Deleting if removes => Duty::Withdraw,
            SetMode::Active if has_objects && self.selector_matches_nothing => Duty::Linger,
            SetMode::Active if has_objects => Duty::Leave,
            SetMode::Deleting if member.entry.is_some() => Duty::Forget,
            _ => Duty::Nothing,
        }
    }

    pub fn revision(&self, id: &str) -> Result<&Arc<Revision>, String> {
        match self.revisions.get(id) {
            Some(loaded) => loaded.as_ref().map_err(String::clone),
            None => Err(format!("revision {id} has not been read yet")),
        }
    }

    pub fn offer(&self, member: &Member) -> Option<Offer<'_>> {
        rollout::offer(&self.ledger, self.policy.rules.as_ref(), member)
    }

    pub fn may_take(&self, target: &TargetId, offer: Offer<'_>) -> bool {
        !offer.needs_slot || self.admitted.contains(target)
    }

    /// Whether the set may be withdrawn from the cluster: by leaving it, or else by pruning.
    pub fn permits(&self, target: &TargetId, leaving: bool) -> bool {
        let pruned_to = self
            .ledger
            .goal()
            .map(|goal| goal.id.as_str())
            .filter(|_| !leaving);
        !self.ledger.permits.is_empty()
            && self
                .ledger
                .permits
                .contains(&withdrawal::permit(target, pruned_to))
    }

    /// Whether every cluster has to look again, and not only those that are told something else.
    pub fn differs_for_all(&self, other: &Self) -> bool {
        let gist = |it: &Self| {
            (
                it.uid.clone(),
                it.generation,
                it.role,
                it.selector_matches_nothing,
                it.problem.clone(),
                it.dependency_error.clone(),
            )
        };
        let is_newly_read =
            |(id, loaded): (&String, &Result<_, _>)| loaded.is_ok() && other.revision(id).is_err();
        gist(self) != gist(other)
            || (self.revisions.iter().any(is_newly_read)
                && self.ledger.current == other.ledger.current)
    }

    /// The part of the order that is about one cluster.
    pub fn for_one(&self, target: &TargetId, member: &Member) -> impl PartialEq + use<> {
        let offer = self
            .offer(member)
            .map(|offer| (offer.record.number, self.may_take(target, offer)));
        // What the newest revision lists is not pruned, so a change of it can free something.
        let goal = self
            .ledger
            .goal()
            .map(|goal| goal.number)
            .filter(|_| self.policy.spec.prune);
        (
            offer,
            goal,
            self.permits(target, !member.selected || self.role == SetMode::Deleting),
        )
    }
}
