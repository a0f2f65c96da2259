//! A set's conditions, Events and gauges, folded from where each of its clusters stands.

mod applied;
mod tally;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::json;

use self::applied::{AppliedCondition, AppliedReason};
pub use self::tally::{ClusterStanding, Tally};
use super::kinds::ConditionLayout;
use super::set::ResourceSetMode;
use super::set_plan::ResourceSetPlan;
use super::standings::SetStandings;
use super::{ResourceSetKinds, StoredResourceSet};
use crate::api::cluster_api::binding_state::ApplyState;
use crate::api::cluster_api::resource_set::{RESOURCES_APPLIED, ResourceSetStatus};
use crate::api::condition::{self, Condition};
use crate::client::Request;
use crate::controllers::sets::shell::{
    ClusterState, EventLimit, SetGauges, StatusChange, StatusEvent, StatusUpdate,
};
use crate::runtime::EventType;

const PAUSED: &str = "Paused";

pub fn update(
    kinds: &ResourceSetKinds,
    set: &StoredResourceSet,
    SetStandings { plan, tally }: &SetStandings,
) -> Option<StatusUpdate> {
    if set.uid() != plan.owner.uid || set.mode(kinds.coexistence) != Some(plan.mode) {
        return None;
    }
    let applied = match plan.mode {
        ResourceSetMode::Active => Some(AppliedCondition::new(kinds, plan, tally)),
        // A paused set keeps the `ResourcesApplied` that it had.
        ResourceSetMode::Paused(_) => None,
        ResourceSetMode::Retired => return None,
    };
    let status = next_status(kinds.layout, set, plan, applied.as_ref(), &condition::now());
    if status == set.status {
        return None;
    }
    let change = compare(&set.status, &status);
    let patch = json!({
        "metadata": {"resourceVersion": set.metadata.resource_version},
        "status": status,
    });
    Some(StatusUpdate {
        request: Request::merge(&kinds.sets, &set.key(), &patch).status(),
        change,
        event: applied.and_then(|applied| event(applied, tally, change)),
    })
}

pub fn gauges(kinds: &ResourceSetKinds, SetStandings { plan, tally }: &SetStandings) -> SetGauges {
    let states = [
        (ApplyState::Applied, ClusterState::Ready),
        (ApplyState::Pending, ClusterState::Progressing),
        (ApplyState::Failed, ClusterState::Failed),
        (ApplyState::Unreachable, ClusterState::Unreachable),
        (ApplyState::Paused, ClusterState::Paused),
    ];
    let mut clusters = Vec::new();
    for (stored, state) in states {
        clusters.extend(
            tally
                .clusters(stored)
                .map(|(cluster, _)| (cluster.clone(), state)),
        );
    }
    let reason = match plan.mode {
        ResourceSetMode::Active => AppliedCondition::new(kinds, plan, tally).reason.word(),
        ResourceSetMode::Paused(_) => "Paused",
        ResourceSetMode::Retired => "Deleting",
    };
    let paused = tally.clusters(ApplyState::Paused);
    SetGauges {
        reason,
        clusters,
        paused: paused.map(|(it, _)| (it.clone(), String::new())).collect(),
        ..SetGauges::default()
    }
}

/// The set's status with our conditions in it.
fn next_status(
    layout: ConditionLayout,
    set: &StoredResourceSet,
    plan: &ResourceSetPlan,
    applied: Option<&AppliedCondition>,
    now: &Time,
) -> ResourceSetStatus {
    let mut status = set.status.clone();
    let mut standard = Vec::from_iter(applied.map(|applied| applied.standard(plan.generation)));
    // On a set that was handed over, Cluster API's controller keeps writing its own `Paused`.
    if !set.is_handed_over() {
        standard.push(paused_condition(plan));
    }
    for new in standard {
        let conditions = match layout {
            ConditionLayout::OldOnly => continue,
            ConditionLayout::OldFirst => &mut status.v1beta2.get_or_insert_default().conditions,
            ConditionLayout::StandardFirst => &mut status.conditions,
        };
        condition::set(conditions, new, now);
    }

    let Some(applied) = applied else {
        return status;
    };
    let old_style = match layout {
        ConditionLayout::OldOnly | ConditionLayout::OldFirst => &mut status.conditions,
        ConditionLayout::StandardFirst => {
            &mut status
                .deprecated
                .get_or_insert_default()
                .v1beta1
                .get_or_insert_default()
                .conditions
        }
    };
    condition::set(old_style, applied.old_style(), now);
    if matches!(
        applied.reason,
        AppliedReason::Applied | AppliedReason::NoClusters
    ) {
        status.observed_generation = Some(plan.generation);
    }
    status
}

fn paused_condition(plan: &ResourceSetPlan) -> Condition {
    if let ResourceSetMode::Paused(annotation) = plan.mode {
        let message = format!("ClusterResourceSet has the {annotation} annotation");
        return Condition::new(PAUSED, Some(true), "Paused", &message, plan.generation);
    }
    Condition::new(PAUSED, Some(false), "NotPaused", "", plan.generation)
}

/// The counts are in the message of `ResourcesApplied`.
fn compare(old: &ResourceSetStatus, new: &ResourceSetStatus) -> StatusChange {
    let without_counts = |status: &ResourceSetStatus| {
        let standard = status
            .v1beta2
            .iter()
            .flat_map(|standard| &standard.conditions);
        let mut conditions: Vec<_> = status.conditions.iter().chain(standard).cloned().collect();
        for condition in conditions
            .iter_mut()
            .filter(|condition| condition.type_ == RESOURCES_APPLIED)
        {
            condition.message = None;
        }
        (status.observed_generation, conditions)
    };
    if without_counts(old) == without_counts(new) {
        StatusChange::CountsOnly
    } else {
        StatusChange::Significant
    }
}

fn event(applied: AppliedCondition, tally: &Tally, change: StatusChange) -> Option<StatusEvent> {
    let AppliedCondition { reason, message } = applied;
    let type_ = if reason.is_failure() {
        EventType::Warning
    } else if reason != AppliedReason::Progressing && change == StatusChange::Significant {
        EventType::Normal
    } else {
        return None;
    };
    Some(StatusEvent {
        type_,
        reason: reason.word(),
        message: if message.is_empty() {
            tally.summary()
        } else {
            message
        },
        limit: EventLimit::OnePerReason,
    })
}
