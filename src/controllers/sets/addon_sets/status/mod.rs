//! A set's status, Events and gauges, folded from its ledger and from where each cluster stands.

mod draft;
mod sources;
mod standing;
mod statements;

use serde_json::json;

use self::draft::StatusDraft;
use self::standing::ReadyReason;
pub use self::standing::{SlotState, paused_objects, standing};
use super::StoredAddonSet;
use super::rollout::{RolloutWait, SetMode};
use super::standings::{FleetStandings, Published};
use crate::api::outfitter::addon_ledger::Phase;
use crate::api::outfitter::addon_set::LAST_STAGE;
use crate::api::outfitter::addon_status::{AddonSetStatus, READY};
use crate::api::{Kind, condition};
use crate::client::Request;
use crate::controllers::sets::shell::{
    BoardRow, EventLimit, SetGauges, StatusChange, StatusEvent, StatusUpdate,
};
use crate::runtime::EventType;

pub fn update(
    kind: &Kind,
    set: &StoredAddonSet,
    row: &BoardRow<FleetStandings>,
) -> Option<StatusUpdate> {
    let published = row.standings.published.as_ref()?;
    let plan = &published.plan;
    let is_current = plan.uid == set.uid() && plan.generation == set.generation();
    if !is_current || plan.mode == SetMode::Abandoned {
        return None;
    }
    let draft = StatusDraft::new(row, published);
    let now = condition::now();
    let mut status = draft.to_status(&set.status, &now);
    sources::report(plan, &set.status, &mut status, &now);
    if status == set.status {
        return None;
    }

    let change = compare(&set.status, &status);
    // Progress is worth an Event only where it is a rollout's next stage.
    let is_worth_an_event = draft.reason != ReadyReason::Progressing || status.stage.is_some();
    let is_warning = draft.reason.needs_a_person() || draft.reason == ReadyReason::Unreachable;
    let event = StatusEvent {
        type_: if is_warning {
            EventType::Warning
        } else {
            EventType::Normal
        },
        reason: draft.reason.word(),
        message: draft.message,
        limit: EventLimit::OnePerMessage,
    };
    Some(StatusUpdate {
        request: Request::replace_status(kind, &plan.key, set.uid(), &json!(status)),
        change,
        event: (change == StatusChange::Significant && is_worth_an_event).then_some(event),
    })
}

fn compare(old: &AddonSetStatus, new: &AddonSetStatus) -> StatusChange {
    let reason = |status: &AddonSetStatus| {
        condition::find(&status.conditions, READY).map(|ready| ready.reason.clone())
    };
    let is_same = old.observed_generation == new.observed_generation
        && old.revision == new.revision
        && old.revision_phase == new.revision_phase
        && old.stage == new.stage
        && old.approval == new.approval
        && old.promotion == new.promotion
        && old.active_revision == new.active_revision
        && reason(old) == reason(new);
    if is_same {
        StatusChange::CountsOnly
    } else {
        StatusChange::Significant
    }
}

pub fn gauges(row: &BoardRow<FleetStandings>) -> Option<SetGauges> {
    let published = row.standings.published.as_ref()?;
    let plan = &published.plan;
    let reason = StatusDraft::new(row, published).reason;
    let mut gauges = SetGauges {
        reason: reason.word(),
        fetch_reason: sources::fetch_reason(plan),
        ..SetGauges::default()
    };
    for (target, member) in row.standings.members.iter().filter(|(_, it)| it.selected) {
        let state = standing::on_board(row, plan, target, member).state;
        gauges.clusters.push((target.clone(), state));
        let paused = member.held().into_iter().flat_map(|entry| &entry.paused);
        (gauges.paused).extend(paused.map(|object| (target.clone(), object.clone())));
        gauges
            .paused
            .extend(member.paused.then(|| (target.clone(), String::new())));
        let rules = plan.policy.rules.as_ref();
        let name = rules.map_or(LAST_STAGE, |it| it.name(it.stage_of(member, &plan.ledger)));
        *gauges.stages.entry((name.into(), state)).or_default() += 1;
    }
    if plan.mode == SetMode::Active && !gauges.clusters.is_empty() {
        gauges.rollout = rollout_label(published, reason);
    }
    Some(gauges)
}

fn rollout_label(published: &Published, reason: ReadyReason) -> Option<&'static str> {
    Some(match (published.plan.ledger.phase()?, published.wait) {
        (Phase::Rolling, RolloutWait::Working) if reason == ReadyReason::OutsideWindow => {
            "outside_window"
        }
        (Phase::Rolling, RolloutWait::Working) => "rolling",
        (Phase::Rolling, RolloutWait::Gate(_)) => "awaiting_gate",
        (Phase::Rolling, RolloutWait::Promotion(_)) => "awaiting_promotion",
        (Phase::Rolling, RolloutWait::Soaking(_) | RolloutWait::RollCall(_)) => "soaking",
        (Phase::Rolling, RolloutWait::Unproven) => "held",
        (Phase::Rolling, RolloutWait::Failing) | (Phase::Halted, _) => "halted",
        (Phase::RolledBack, _) => "rolled_back",
        (Phase::Completed, _) => "completed",
        (Phase::Superseded, _) => return None,
    })
}
