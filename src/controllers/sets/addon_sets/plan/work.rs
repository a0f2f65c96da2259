//! One set's share of a cluster's pass.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::entry::{EntryDraft, Finding};
use super::object::ObjectPlanner;
use super::pods::PodMemory;
use super::progress::BestProgress;
use super::{Manifests, Protection, Rejected, Watched};
use crate::api::outfitter::addon_binding::{DeliveryState, Obstacle, SetEntry};
use crate::api::outfitter::addon_release::HookPhase;
use crate::api::window::Closed;
use crate::api::{Key, TargetId};
use crate::controllers::fight::Fights;
use crate::controllers::sets::addon_sets::rollout::{Duty, Member, SetMode, SetPlan};
use crate::payload::Identity;
use crate::sources::Desired;

/// What one pass leaves for the next on the same cluster. A restart may lose it.
#[derive(Default)]
pub struct SetMemory {
    pub(super) fights: Fights,
    pub(super) progress: Option<BestProgress>,
    pub(super) pods: PodMemory,
    /// The APIServices that were updated, and from when each one's status can be believed.
    pub(super) unprobed: BTreeMap<Identity, Timestamp>,
    /// The rendering that the inventory follows. Repairs use it while a newer one waits for a window.
    pub(super) tracked: Option<Arc<Desired>>,
    /// This process has seen the set's health on the cluster, and not only read it in the binding.
    pub is_checked: bool,
    pub manifests: Manifests,
}

/// Something that a pass did which users are told about, in an Event.
#[derive(Debug, PartialEq)]
pub enum Notice {
    Repaired {
        object: Identity,
        drift: Drift,
    },
    Deleted {
        first: Identity,
        others: usize,
    },
    /// It was deleted so that its new manifest can be created.
    Recreated(Identity),
    /// A StatefulSet's Pod was deleted, since it was stuck on a template that is no longer wanted.
    ReplacedPod(Identity),
    /// These were to be deleted, and are left on the cluster.
    Spared(Vec<(Identity, Protection)>),
    /// The record of this release was lost, and its generated values have been made anew.
    Regenerated(Key),
    /// Only in a forecast.
    WouldRun(HookPhase, Identity),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Drift {
    #[error("was deleted")]
    Deleted,
    #[error("was changed by the field manager {0}")]
    ChangedBy(String),
    #[error("lost a field")]
    LostField,
    #[error("had gone back to another revision")]
    OtherVersion,
}

/// Whether a set is still on the cluster after the pass.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum EntryFate {
    Keep,
    /// Nothing of the set is left, so its entry leaves the binding.
    Remove,
}

/// The state of one set on one cluster, which each step moves on.
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct SetWork {
    pub plan: Arc<SetPlan>,
    pub duty: Duty,
    is_selected: bool,
    stage: usize,
    lot: Option<u32>,
    pub(super) closed: Option<Closed>,
    /// Its revision now renders differently, and that waits for a window.
    pub(super) is_rendering_held: bool,
    pub draft: EntryDraft,
    /// `None` if the cluster has no revision, if that cannot be read or rendered, or while the
    /// set rests.
    pub desired: Option<Arc<Desired>>,
    pub memory: SetMemory,
    pub(super) entry_fate: EntryFate,

    /// What the watches showed before the first write. `None` once a request has outdated it.
    pub(super) watched: Option<Watched>,
    /// Why not every object has landed.
    pub(super) failure: Option<Finding>,
    /// The hook that has failed or is waited for, which outranks that.
    pub(super) hook: Option<Finding>,
    /// Something other than a repair has landed, which starts the health timeout again.
    pub(super) has_updated: bool,
    pub(super) has_read_pods: bool,
    /// A deletion waits for another set to take objects off the cluster.
    pub(super) waits_for_neighbour: bool,

    /// The objects that could not be written.
    pub rejected: Vec<Rejected>,
    /// What has happened since the caller last took these.
    pub notices: Vec<Notice>,
    pub must_retry: bool,
    wake_at: Option<Timestamp>,
}

impl SetWork {
    pub fn new(plan: Arc<SetPlan>, target: &TargetId, member: &Member, memory: SetMemory) -> Self {
        let duty = plan.duty(member);
        let name = plan.key.seen_from(&target.key().namespace);
        let mut draft = EntryDraft::open(&name, member.entry.as_deref());
        if duty == Duty::Leave {
            draft.leave();
        }
        Self {
            plan,
            duty,
            is_selected: member.selected,
            stage: member.stage,
            lot: member.lot,
            closed: member.closed.clone(),
            is_rendering_held: false,
            draft,
            desired: None,
            memory,
            entry_fate: if duty == Duty::Forget {
                EntryFate::Remove
            } else {
                EntryFate::Keep
            },
            watched: None,
            failure: None,
            hook: None,
            has_updated: false,
            has_read_pods: false,
            waits_for_neighbour: false,
            rejected: Vec::new(),
            notices: Vec::new(),
            must_retry: false,
            wake_at: None,
        }
    }

    /// The entry to store. `None` if the binding is to have none for this set.
    pub fn entry(&self) -> Option<SetEntry> {
        let entry = self.draft.close();
        let blank = SetEntry {
            name: entry.name.clone(),
            changed_at: entry.changed_at.clone(),
            ..SetEntry::default()
        };
        if self.entry_fate == EntryFate::Remove || entry == blank {
            return None;
        }
        Some(entry)
    }

    /// Why a cluster that the set selects cannot get its newest revision, if it cannot.
    pub fn obstacle_to_newest(&self) -> Option<Obstacle> {
        let obstacle = self.draft.entry.obstacle.clone()?;
        let is_newest = self.plan.ledger.current.as_ref() == Some(&obstacle.revision);
        (self.is_selected && is_newest).then_some(obstacle)
    }

    /// Records that the cluster does not answer.
    pub fn lose_contact(&mut self, now: Timestamp) {
        if self.duty == Duty::Deliver {
            self.draft.lose_contact(&self.plan, now);
        }
    }

    /// When time alone calls for another pass: to prune, to repair, to read Pods, at a timeout,
    /// or when a window opens.
    pub fn next_wake(&self, now: Timestamp) -> Option<Timestamp> {
        if !self.duty.needs_cluster() {
            return None;
        }
        let timeout = self
            .draft
            .deadline(self.plan.policy.timeout)
            .filter(|time| *time > now);
        // Windows that never meet may do so after a change of the clocks.
        let opening = (self.closed.as_ref()).map(|it| it.opening().unwrap_or(Timestamp::MAX));
        self.wake_at.into_iter().chain(timeout).chain(opening).min()
    }

    /// The revisions that the next pass will need, unless something changes.
    pub fn needed_revisions(&self) -> Vec<String> {
        super::needed_revisions(&self.plan, &self.member())
    }

    /// The cluster as the rollout would see it with the entry as it stands.
    pub(super) fn member(&self) -> Member {
        Member {
            selected: self.is_selected,
            stage: self.stage,
            lot: self.lot,
            closed: self.closed.clone(),
            entry: Some(self.draft.entry.clone().into()),
            ..Member::default()
        }
    }

    pub(super) fn objects(&self) -> ObjectPlanner<'_> {
        ObjectPlanner::new(&self.plan)
    }

    /// Whether other sets must respect what this one has on the cluster.
    pub(super) fn holds_its_objects(&self) -> bool {
        self.is_selected && matches!(self.plan.mode, SetMode::Active | SetMode::Suspended)
    }

    pub(super) fn wake_by(&mut self, time: Timestamp) {
        self.wake_at = Some(self.wake_at.map_or(time, |earlier| earlier.min(time)));
    }

    /// Whether the set is about to send something that the `stored` entry does not announce.
    pub(super) fn has_intent_beyond(&self, stored: Option<&SetEntry>) -> bool {
        if self.duty != Duty::Deliver || self.draft.revision().is_none() {
            return false;
        }
        let Some(stored) = stored else { return true };
        let stored_digests = stored.objects.iter().map(|item| &item.sent);
        let new_digests = self.draft.inventory.values().map(|item| &item.sent);
        stored.revision != self.draft.entry.revision
            || stored.attempt != self.draft.entry.attempt
            || stored.state == DeliveryState::Left
            || stored.releases != self.draft.entry.releases
            || !stored_digests.eq(new_digests)
    }
}
