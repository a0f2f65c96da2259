//! Where one selected cluster stands with a set, and why. `outfitter status` uses this too.

use std::borrow::Cow;

use crate::api::TargetId;
use crate::api::outfitter::addon_binding::{BlockReason, DeliveryState, SetEntry};
use crate::api::outfitter::addon_ledger::AddonLedger;
use crate::api::outfitter::addon_set::PAUSED_ANNOTATION;
use crate::controllers::sets::addon_sets::rollout::{self, Offer, RolloutRules, SetMode};
use crate::controllers::sets::addon_sets::standings::FleetStandings;
use crate::controllers::sets::addon_sets::{Member, SetPlan};
use crate::controllers::sets::shell::{BoardRow, ClusterState};

/// The reason of the `Ready` condition. When several hold, the first is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReadyReason {
    Suspended,
    NotPermitted,
    NotListed,
    RemovalNeedsApproval,
    SourceInvalid,
    RolledBack,
    Halted,
    Conflict,
    RenderFailed,
    HookFailed,
    ApplyFailed,
    Unhealthy,
    NoClusters,
    AwaitingPromotion,
    AwaitingGate,
    OutsideWindow,
    Unreachable,
    DependencyNotReady,
    Progressing,
    /// Only of a cluster, never of the set.
    Paused,
    Ready,
}

impl ReadyReason {
    pub fn word(self) -> &'static str {
        match self {
            Self::Suspended => "Suspended",
            Self::NotPermitted => "NotPermitted",
            Self::NotListed => "NotListed",
            Self::RemovalNeedsApproval => "RemovalNeedsApproval",
            Self::SourceInvalid => "SourceInvalid",
            Self::RolledBack => "RolledBack",
            Self::Halted => "Halted",
            Self::Conflict => "Conflict",
            Self::RenderFailed => "RenderFailed",
            Self::HookFailed => "HookFailed",
            Self::ApplyFailed => "ApplyFailed",
            Self::Unhealthy => "Unhealthy",
            Self::NoClusters => "NoClusters",
            Self::AwaitingPromotion => "AwaitingPromotion",
            Self::AwaitingGate => "AwaitingGate",
            Self::OutsideWindow => "OutsideWindow",
            Self::Unreachable => "Unreachable",
            Self::DependencyNotReady => "DependencyNotReady",
            Self::Progressing => "Progressing",
            Self::Paused => "Paused",
            Self::Ready => "Ready",
        }
    }

    /// Whether waiting will not help.
    pub fn needs_a_person(self) -> bool {
        (Self::NotPermitted..=Self::Unhealthy).contains(&self)
    }
}

pub struct Standing<'a> {
    pub state: ClusterState,
    pub reason: ReadyReason,
    /// Empty if there is nothing to say.
    pub cause: Cow<'a, str>,
}

impl<'a> Standing<'a> {
    fn new(state: ClusterState, reason: ReadyReason, cause: impl Into<Cow<'a, str>>) -> Self {
        Self {
            state,
            reason,
            cause: cause.into(),
        }
    }

    fn failed(reason: ReadyReason, cause: &'a str) -> Self {
        Self::new(ClusterState::Failed, reason, cause)
    }

    fn progressing(cause: &'a str) -> Self {
        Self::new(ClusterState::Progressing, ReadyReason::Progressing, cause)
    }

    fn waiting_for_its_turn() -> Self {
        Self::new(ClusterState::Waiting, ReadyReason::Progressing, "")
    }
}

/// Whether the rollout has given a cluster one of `maxConcurrent`'s slots.
#[derive(Clone, Copy, PartialEq)]
pub enum SlotState {
    Admitted,
    NotAdmitted,
}

/// Where a cluster stands by what the hub stores.
pub fn standing<'a>(
    ledger: &AddonLedger,
    rules: Option<&RolloutRules>,
    member: &'a Member,
    slot: SlotState,
) -> Standing<'a> {
    if member.paused {
        return Standing::new(ClusterState::Paused, ReadyReason::Paused, "it is paused");
    }
    if let Some(cause) = &member.unreachable {
        return Standing::new(ClusterState::Unreachable, ReadyReason::Unreachable, cause);
    }
    if let Some(obstacle) = member
        .entry
        .as_ref()
        .and_then(|entry| entry.obstacle.as_ref())
    {
        let cause = &obstacle.message;
        return match obstacle.reason {
            BlockReason::Dependency | BlockReason::FailedDependency => Standing::new(
                ClusterState::Waiting,
                ReadyReason::DependencyNotReady,
                cause,
            ),
            BlockReason::HelmRelease => Standing::failed(ReadyReason::Conflict, cause),
            BlockReason::Render | BlockReason::Interrupted => {
                Standing::failed(ReadyReason::RenderFailed, cause)
            }
            BlockReason::Template | BlockReason::LostRevision | BlockReason::TooLarge => {
                Standing::failed(ReadyReason::ApplyFailed, cause)
            }
        };
    }
    let offer = rollout::offer(ledger, rules, member);
    let has_slot = |offer: Offer<'_>| !offer.needs_slot || slot == SlotState::Admitted;
    if offer.is_some_and(|offer| !offer.awaits_window && has_slot(offer)) {
        return Standing::progressing("");
    }

    let Some(entry) = member.held() else {
        return Standing::waiting_for_its_turn();
    };
    if let Some(failure) = failure(entry) {
        return failure;
    }
    if let Some(closed) = &member.closed
        && (entry.awaits_window || offer.is_some_and(|offer| offer.awaits_window))
    {
        return Standing::new(
            ClusterState::Waiting,
            ReadyReason::OutsideWindow,
            closed.to_string(),
        );
    }
    if let Some(cause) = paused_objects(entry).filter(|_| entry.state == DeliveryState::Ready) {
        return Standing::new(ClusterState::Paused, ReadyReason::Paused, cause);
    }
    if !ledger.goal().is_some_and(|goal| member.is_on(goal)) {
        return Standing::waiting_for_its_turn();
    }
    match (entry.state, &entry.undeleted) {
        _ if entry.awaits_window => Standing::progressing(""),
        (DeliveryState::Ready, None) => {
            let note: Cow<'_, str> =
                match member.closed.as_ref().filter(|it| it.opening().is_none()) {
                    Some(closed) => closed.to_string().into(),
                    None => entry.held.as_ref().unwrap_or(&entry.message).into(),
                };
            Standing::new(ClusterState::Ready, ReadyReason::Ready, note)
        }
        (DeliveryState::Ready, Some(undeleted)) => Standing::progressing(undeleted),
        _ => Standing::progressing(&entry.message),
    }
}

/// Names the objects that are paused on the cluster, if there are any.
pub fn paused_objects(entry: &SetEntry) -> Option<String> {
    const NAMED: usize = 3;
    let names: Vec<_> = entry
        .paused
        .iter()
        .take(NAMED)
        .map(String::as_str)
        .collect();
    let more = match entry.paused.len() {
        0 => return None,
        1 => " is".into(),
        2..=NAMED => " are".into(),
        count => format!(" and {} more are", count - NAMED),
    };
    let names = names.join(", ");
    Some(format!(
        "{names}{more} left alone until the annotation {PAUSED_ANNOTATION} is removed"
    ))
}

fn failure(entry: &SetEntry) -> Option<Standing<'_>> {
    Some(match (entry.state, &entry.fight) {
        (DeliveryState::Conflict, _) => Standing::failed(ReadyReason::Conflict, &entry.message),
        (DeliveryState::HookFailed, _) => Standing::failed(ReadyReason::HookFailed, &entry.message),
        (DeliveryState::ApplyFailed | DeliveryState::Retrying, _) => {
            Standing::failed(ReadyReason::ApplyFailed, &entry.message)
        }
        (_, Some(fight)) => Standing::failed(ReadyReason::Conflict, fight),
        (DeliveryState::Unhealthy, None) => {
            Standing::failed(ReadyReason::Unhealthy, &entry.message)
        }
        _ => return None,
    })
}

/// Like [`standing`], with what only this process knows.
pub fn on_board<'a>(
    row: &'a BoardRow<FleetStandings>,
    plan: &SetPlan,
    target: &TargetId,
    member: &'a Member,
) -> Standing<'a> {
    let slot = if plan.admitted.contains(target) {
        SlotState::Admitted
    } else {
        SlotState::NotAdmitted
    };
    let stored = standing(&plan.ledger, plan.policy.rules.as_ref(), member, slot);
    // An edit of the spec may ask more of the cluster than its last pass knew.
    let is_checked_for_older_spec = plan.mode == SetMode::Active
        && member
            .checked
            .is_some_and(|generation| generation != plan.generation);
    match (stored.state, row.unrecorded.get(target)) {
        (ClusterState::Ready, _) if is_checked_for_older_spec => Standing::progressing(""),
        (ClusterState::Ready | ClusterState::Paused, _) | (_, None) => stored,
        (_, Some(hub_failure)) => Standing::failed(ReadyReason::ApplyFailed, hub_failure),
    }
}
