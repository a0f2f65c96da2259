//! The row of each Object, from its conditions.

use super::read::{ListedObject, StatusSnapshot};
use super::rows::{RowState, RowVerdict, StatusRow};
use crate::api::condition::{self, Condition};
use crate::api::provider_kubernetes::object::{KIND, ObjectSpec, PAUSED_ANNOTATION, READY, SYNCED};

/// How the message of `Synced` starts if the cluster cannot be reached. The condition has no reason
/// of its own for that.
const CONNECT_FAILED: &str = "connect failed";

pub fn rows(snapshot: &StatusSnapshot, only_cluster: Option<&str>) -> Vec<StatusRow> {
    let mut rows = Vec::new();
    for object in &snapshot.objects {
        let Some(spec) = &object.spec else {
            continue;
        };
        let config = &spec.provider_config_ref.name;
        if only_cluster.is_some_and(|name| name != config) {
            continue;
        }
        rows.push(StatusRow::of_object(
            KIND,
            object.key(),
            config,
            verdict(object, spec),
        ));
    }
    rows
}

fn verdict(object: &ListedObject, spec: &ObjectSpec) -> RowVerdict {
    if object.annotation(PAUSED_ANNOTATION) == Some("true") || spec.management_policies.is_empty() {
        return RowState::Paused.because("the Object is paused");
    }
    let conditions = object
        .status
        .as_ref()
        .map_or(&[][..], |status| &status.conditions);
    by_conditions(
        conditions,
        object.metadata.generation,
        "the target is not ready",
    )
}

/// From `Synced` and `Ready`. `unready` is for a `Ready` that gives no cause.
pub fn by_conditions(
    conditions: &[Condition],
    generation: Option<i64>,
    unready: &str,
) -> RowVerdict {
    let changes = conditions
        .iter()
        .filter_map(|it| it.last_transition_time.as_ref());
    judge(conditions, generation, unready).since(changes.map(|time| time.0).max())
}

fn judge(conditions: &[Condition], generation: Option<i64>, unready: &str) -> RowVerdict {
    let Some(synced) = condition::find(conditions, SYNCED) else {
        return RowState::Pending.because("the daemon has not processed it yet");
    };
    if let Some(observed) = synced.observed_generation
        && Some(observed) < generation
    {
        return RowState::Outdated.because("the daemon has not processed its last edit yet");
    }
    let message = synced.message.as_deref().unwrap_or_default();
    if !synced.is_true() {
        let state = if message.starts_with(CONNECT_FAILED) {
            RowState::Unreachable
        } else {
            RowState::Failed
        };
        return state.because(message);
    }
    let ready = condition::find(conditions, READY);
    if ready.is_some_and(Condition::is_true) {
        return RowState::Applied.because(message);
    }
    match ready.and_then(|ready| ready.message.as_deref()) {
        Some(why) => RowState::Pending.because(why),
        None if message.is_empty() => RowState::Pending.because(unready),
        None => RowState::Pending.because(message),
    }
}
