//! Where an AddonSet stands on each cluster, by the daemon's own rules.

use super::read::StatusSnapshot;
use super::rows::{RowState, RowVerdict, StatusRow, why_skipped};
use crate::api::condition;
use crate::api::outfitter::addon_ledger::AddonLedger;
use crate::api::outfitter::addon_set::KIND;
use crate::api::outfitter::addon_status::READY;
use crate::controllers::sets::ClusterState;
use crate::controllers::sets::addon_sets::{
    Member, Policy, SlotState, StoredAddonSet, binding_key, standing,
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
    let mut rows = Vec::new();
    for candidate in snapshot.targets.iter().filter(|it| policy.reach.covers(it)) {
        let (target, cluster) = (&candidate.id, &candidate.target);
        let binding = snapshot.addon_bindings.get(&binding_key(target));
        let verdict = if let Some(skipped) = why_skipped(&set.spec.cluster_selector, cluster) {
            skipped
        } else if let Some(problem) = set.why_unreadable() {
            RowState::Failed.because(problem.to_string())
        } else if !set.spec.suspend
            && let Some(member) = Member::new(&policy, candidate, binding)
        {
            on_cluster(&ledger, &policy, &member)
        } else {
            RowState::Paused.because("the set is suspended")
        };
        let name = policy.reach.name_of(target);
        let is_shown = match only_cluster {
            Some(only) => only == target.key().name || only == name,
            None => verdict.state != RowState::NotSelected,
        };
        if is_shown {
            rows.push(StatusRow::of_set(KIND, &key, &name, verdict));
        }
    }
    if only_cluster.is_none()
        && let Some(verdict) = as_a_whole(set, &rows)
    {
        rows.push(StatusRow::of_set(KIND, &key, "", verdict));
    }
    rows
}

fn on_cluster(ledger: &AddonLedger, policy: &Policy, member: &Member) -> RowVerdict {
    let standing = standing(
        ledger,
        policy.rules.as_ref(),
        member,
        SlotState::NotAdmitted,
    );
    let goal = ledger.goal().map_or("", |goal| &goal.id);
    let mut verdict = match (standing.state, member.revision()) {
        (ClusterState::Ready, _) => RowState::Applied.because(format!("revision {goal}")),
        (ClusterState::Failed, _) => RowState::Failed.because(""),
        (ClusterState::Unreachable, _) => RowState::Unreachable.because(""),
        (ClusterState::Paused, _) => RowState::Paused.because(""),
        (_, Some(held)) if held != goal => {
            RowState::Outdated.because(format!("it has revision {held}, and waits for {goal}"))
        }
        (_, Some(_)) => RowState::Pending.because(format!("it is getting revision {goal}")),
        (_, None) => RowState::Pending.because("it has no revision yet"),
    };
    verdict.message = match (standing.state, standing.cause) {
        (_, "") => verdict.message,
        (ClusterState::Ready, note) => format!("{}; {note}", verdict.message),
        // The daemon's own cause says more than any of the messages above.
        (_, cause) => cause.into(),
    };
    verdict
}

/// What the rows of the set's clusters do not show, if anything: that someone must act, or that the
/// set is not done although each of its clusters is.
fn as_a_whole(set: &StoredAddonSet, cluster_rows: &[StatusRow]) -> Option<RowVerdict> {
    let ready = match condition::find(&set.status.conditions, READY) {
        Some(ready) if set.status.observed_generation == set.metadata.generation => ready,
        _ => return Some(RowState::Pending.because("its last edit has not been served yet")),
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
        _ if ready.is_true() || !clusters_are_final => return None,
        _ => RowState::Pending,
    };
    Some(state.because(ready.message.as_deref().unwrap_or_default()))
}
