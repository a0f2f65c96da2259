//! Where an AddonSet stands on each cluster, by the daemon's own rules.

use jiff::Timestamp;

use super::read::StatusSnapshot;
use super::rows::{RowState, RowVerdict, StatusRow, why_skipped};
use super::screen::SetHeading;
use crate::api::condition;
use crate::api::outfitter::addon_binding::DeliveryState;
use crate::api::outfitter::addon_ledger::{AddonLedger, Phase};
use crate::api::outfitter::addon_set::{KIND, LAST_STAGE};
use crate::api::outfitter::addon_status::READY;
use crate::controllers::sets::ClusterState;
use crate::controllers::sets::addon_sets::{
    AddonBinding, Member, Policy, SlotState, StoredAddonSet, binding_key, paused_objects, standing,
};
use crate::targets::Tenancy;

pub fn rows(
    snapshot: &StatusSnapshot,
    set: &StoredAddonSet,
    only_cluster: Option<&str>,
) -> Vec<StatusRow> {
    let key = set.key();
    let ledger = set.ledger();
    let tenancy = Tenancy {
        fleet_namespaces: Vec::from_iter(set.seems_a_fleet_set().then(|| key.namespace.clone())),
        ..Tenancy::default()
    };
    let policy = Policy::new(key.clone(), set.spec.clone(), &tenancy);
    let now = Timestamp::now();
    let mut rows = Vec::new();
    for candidate in snapshot.targets.iter().filter(|it| policy.reach.covers(it)) {
        let (target, cluster) = (&candidate.id, &candidate.target);
        let binding = snapshot.addon_bindings.get(&binding_key(target));
        let member = Member::new(&policy, candidate, binding, now);
        let stage = policy.rules.as_ref().zip(member.as_ref());
        let stage = stage.map(|(rules, member)| rules.name(rules.stage_of(member, &ledger)));
        let verdict = if let Some(skipped) = why_skipped(&set.spec.cluster_selector, cluster) {
            skipped
        } else if let Some(problem) = set.why_unreadable() {
            RowState::Failed.because(problem.to_string())
        } else if !set.spec.suspend
            && let Some(member) = &member
        {
            on_cluster(&ledger, &policy, member, stage).since(since(&ledger, member, binding))
        } else {
            RowState::Paused
                .because("the set is suspended")
                .since(last_transition(set))
        };
        let name = policy.reach.name_of(target);
        let is_shown = match only_cluster {
            Some(only) => only == target.key().name || only == name,
            None => verdict.state != RowState::NotSelected,
        };
        if is_shown {
            rows.push(StatusRow {
                stage: stage.unwrap_or_default().into(),
                ..StatusRow::of_set(KIND, &key, &name, verdict)
            });
        }
    }
    if only_cluster.is_none()
        && let Some(verdict) = as_a_whole(set, &rows)
    {
        rows.push(StatusRow::of_set(KIND, &key, "", verdict));
    }
    rows
}

pub fn heading(set: &StoredAddonSet) -> SetHeading {
    let (key, status) = (set.key(), &set.status);
    let revision = status.active_revision.as_ref().or(status.revision.as_ref());
    let reason = condition::find(&status.conditions, READY).and_then(|it| it.reason.as_deref());
    let stages = set.spec.rollout.as_ref().map(|rollout| {
        let named = rollout.stages.iter().map(|stage| stage.name.clone());
        named.chain([LAST_STAGE.into()]).collect()
    });
    SetHeading {
        namespace: key.namespace,
        name: key.name,
        summary: revision
            .zip(reason)
            .map_or(String::new(), |(id, it)| format!("revision {id}: {it}")),
        stages: stages.unwrap_or(vec![String::new()]),
        open_stage: status.stage.clone(),
    }
}

/// A cluster that lacks the revision has been waiting since that began.
fn since(
    ledger: &AddonLedger,
    member: &Member,
    binding: Option<&AddonBinding>,
) -> Option<Timestamp> {
    if member.unreachable.is_some() {
        return Some(binding?.spec.unreachable_since.as_ref()?.0);
    }
    let changed = member
        .entry
        .as_ref()
        .and_then(|it| Some(it.changed_at.as_ref()?.0));
    let has_failed = member.state().is_some_and(DeliveryState::is_failure);
    let awaited = ledger
        .goal()
        .filter(|goal| !member.is_on(goal) && !has_failed);
    changed.max(awaited.map(|goal| goal.began))
}

fn last_transition(set: &StoredAddonSet) -> Option<Timestamp> {
    let ready = condition::find(&set.status.conditions, READY)?;
    Some(ready.last_transition_time.as_ref()?.0)
}

fn on_cluster(
    ledger: &AddonLedger,
    policy: &Policy,
    member: &Member,
    stage: Option<&str>,
) -> RowVerdict {
    let standing = standing(
        ledger,
        policy.rules.as_ref(),
        member,
        SlotState::NotAdmitted,
    );
    let goal = ledger.goal().map_or("", |goal| &goal.id);
    let rules = policy
        .rules
        .as_ref()
        .filter(|_| ledger.phase() == Some(Phase::Rolling));
    let awaited = rules.filter(|it| it.stage_of(member, ledger) > it.open_stage(ledger));
    let turn = awaited.zip(stage).map_or(String::new(), |(rules, stage)| {
        format!(
            "; its stage {stage} opens after {}",
            rules.name(rules.open_stage(ledger))
        )
    });
    let mut verdict = match (standing.state, member.revision()) {
        (ClusterState::Ready, _) => RowState::Applied.because(format!("revision {goal}")),
        (ClusterState::Failed, _) => RowState::Failed.because(""),
        (ClusterState::Unreachable, _) => RowState::Unreachable.because(""),
        (ClusterState::Paused, _) => RowState::Paused.because(""),
        (_, Some(held)) if held != goal => RowState::Outdated.because(format!(
            "it has revision {held}, and waits for {goal}{turn}"
        )),
        (ClusterState::Waiting, Some(_)) if member.closed.is_some() => {
            RowState::Outdated.because("")
        }
        (_, Some(_)) => RowState::Pending.because(format!("it is getting revision {goal}")),
        (_, None) => RowState::Pending.because(format!("it has no revision yet{turn}")),
    };
    verdict.message = match (standing.state, &*standing.cause) {
        (_, "") => verdict.message,
        (ClusterState::Ready, note) => format!("{}; {note}", verdict.message),
        // The daemon's own cause says more than any of the messages above.
        (_, cause) => cause.into(),
    };
    if standing.state != ClusterState::Paused
        && let Some(paused) = member.held().and_then(paused_objects)
    {
        verdict.message = format!("{}; {paused}", verdict.message);
    }
    verdict
}

/// What the rows of the set's clusters do not show, if anything: that someone must act, or that the
/// set is not done although each of its clusters is.
fn as_a_whole(set: &StoredAddonSet, cluster_rows: &[StatusRow]) -> Option<RowVerdict> {
    let ready = match condition::find(&set.status.conditions, READY) {
        Some(ready) if set.status.observed_generation == set.metadata.generation => ready,
        _ => {
            return Some(
                RowState::Pending.because("the daemon has not processed its last edit yet"),
            );
        }
    };
    let clusters_are_final = cluster_rows.iter().all(|row| row.state.is_final());
    let state = match ready.reason.as_deref().unwrap_or_default() {
        "Suspended" if cluster_rows.is_empty() => RowState::Paused,
        // Each cluster's row says so already.
        "Suspended" => return None,
        "NotPermitted"
        | "NotListed"
        | "RemovalNeedsApproval"
        | "SourceInvalid"
        | "RolledBack"
        | "Halted" => RowState::Failed,
        "AwaitingPromotion" | "AwaitingGate" => RowState::Pending,
        _ if set.ledger().soaking.is_some() => RowState::Pending,
        _ if ready.is_true() || !clusters_are_final => return None,
        _ => RowState::Pending,
    };
    let verdict = state.because(ready.message.as_deref().unwrap_or_default());
    Some(verdict.since(last_transition(set)))
}
