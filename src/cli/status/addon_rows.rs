//! Where an AddonSet stands on each cluster, by the daemon's own rules.

use super::read::Snapshot;
use super::rows::{Row, State, Verdict, passed_over};
use crate::api::condition;
use crate::api::outfitter::addon_ledger::AddonLedger;
use crate::api::outfitter::addon_set::KIND;
use crate::api::outfitter::addon_status::READY;
use crate::controllers::sets::addon_sets::{
    Bucket, Member, Policy, StoredAddonSet, binding_key, short_name, standing,
};
use crate::targets::{SetKind, may_select};

pub fn rows(snapshot: &Snapshot, set: &StoredAddonSet, only: Option<&str>) -> Vec<Row> {
    let (key, ledger, policy) = (set.key(), set.ledger(), Policy::new(set.spec.clone()));
    let row = |cluster: String, (state, message): Verdict| {
        let (namespace, set) = (key.namespace.clone(), key.name.clone());
        Row {
            state,
            namespace,
            set,
            object: String::new(),
            cluster,
            message,
            kind: KIND,
        }
    };
    let mut rows = Vec::new();
    for (target, cluster) in snapshot
        .targets
        .iter()
        .filter(|(target, _)| may_select(SetKind::AddonSet, &key, target))
    {
        let member = Member::new(
            &key.name,
            &policy,
            cluster,
            snapshot.addon_bindings.get(&binding_key(target)),
        );
        let verdict =
            passed_over(&set.spec.cluster_selector, cluster).unwrap_or_else(|| match member {
                Some(member) if !set.spec.suspend => on(&ledger, &policy, &member),
                _ => (State::Paused, "the set is suspended".into()),
            });
        if only.map_or(verdict.0 != State::NotSelected, |name| {
            name == target.key().name || name == short_name(target)
        }) {
            rows.push(row(short_name(target), verdict));
        }
    }
    if only.is_none() {
        let are_final = rows.iter().all(|row| row.state.is_final());
        rows.extend(
            as_a_whole(set, are_final)
                .filter(|it| it.0 != State::Paused || rows.is_empty())
                .map(|it| row(String::new(), it)),
        );
    }
    rows
}

fn on(ledger: &AddonLedger, policy: &Policy, member: &Member) -> Verdict {
    let found = standing(ledger, policy.rules.as_ref(), member, false);
    let goal = ledger.goal().map_or("", |goal| &goal.id);
    let (state, otherwise) = match (found.bucket, member.revision()) {
        (Bucket::Ready, _) => (State::Applied, format!("revision {goal}")),
        (Bucket::Failed, _) => (State::Failed, String::new()),
        (Bucket::Unreachable, _) => (State::Unreachable, String::new()),
        (Bucket::Paused, _) => (State::Paused, String::new()),
        (_, Some(held)) if held != goal => (
            State::Outdated,
            format!("it has revision {held}, and waits for {goal}"),
        ),
        (_, Some(_)) => (State::Pending, format!("it is getting revision {goal}")),
        (_, None) => (State::Pending, "it has no revision yet".into()),
    };
    (
        state,
        if found.cause.is_empty() {
            otherwise
        } else {
            found.cause.into()
        },
    )
}

/// What the clusters do not show: that the set needs a person, or is not done although each of them is.
fn as_a_whole(set: &StoredAddonSet, clusters_are_final: bool) -> Option<Verdict> {
    let ready = condition::find(&set.status.conditions, READY)
        .filter(|_| set.status.observed_generation == set.metadata.generation);
    let Some(ready) = ready else {
        return Some((
            State::Pending,
            "its last edit has not been served yet".into(),
        ));
    };
    let state = match ready.reason.as_deref().unwrap_or_default() {
        "Suspended" => State::Paused,
        "RemovalNeedsApproval" | "SourceInvalid" | "RolledBack" | "Halted" => State::Failed,
        _ if ready.is_true() || !clusters_are_final => return None,
        _ => State::Pending,
    };
    Some((state, ready.message.clone().unwrap_or_default()))
}
