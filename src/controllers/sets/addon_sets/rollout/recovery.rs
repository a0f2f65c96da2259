//! Rebuilding a ledger that was lost, as by `kubectl replace` while no daemon ran.
//!
//! The bindings say which revisions the clusters have, and the status which one was completed and
//! which was refused. A restore drops the status too.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{Members, RolloutRules, history};
use crate::api::condition;
use crate::api::outfitter::addon_ledger::{AddonLedger, Phase, RevisionRecord};
use crate::api::outfitter::addon_status::{AddonSetStatus, READY};

const LOST_CAUSE: &str = "it had failed before the set's annotation outfitter.dev/state was lost";

/// What is left of a set's past.
pub struct Remains<'a> {
    pub status: &'a AddonSetStatus,
    pub members: &'a Members,
    pub rules: Option<&'a RolloutRules>,
    /// Whether a revision's content is still in the archive.
    pub is_archived: &'a dyn Fn(&str) -> bool,
}

#[derive(Default)]
struct HeldRevision {
    /// The highest attempt that a binding has for it.
    attempt: u32,
    healthy_clusters: usize,
}

/// Gives a past to a ledger that has at most the revision of the present sources.
pub fn rebuild(ledger: &mut AddonLedger, remains: &Remains<'_>, now: Timestamp) {
    let status = remains.status;
    let held = held_revisions(remains.members);
    if held.is_empty() && status.revision.is_none() {
        return;
    }
    let of_sources = ledger.history.pop();
    let newest_held = held
        .iter()
        .max_by_key(|(_, it)| it.attempt)
        .map(|(id, _)| *id);
    let current = status.revision.as_deref().or(newest_held);
    let completed = match &status.revision {
        Some(_) => status.completed_revision.as_deref(),
        None => likely_completed(&held, of_sources.as_ref(), remains),
    };

    let mut ids: Vec<&str> = held.keys().copied().collect();
    ids.sort_by_key(|id| held[id].attempt);
    if current != completed {
        ids.retain(|id| Some(*id) != current);
    }
    ids.extend(completed.filter(|id| !held.contains_key(id)));
    ids.extend(current.filter(|_| current != completed));
    for id in ids {
        let next = ledger
            .history
            .last()
            .map_or(1, |last| last.number.saturating_add(1));
        let phase = match Some(id) {
            id if id == completed => Phase::Completed,
            id if id == current => phase_of_newest(status),
            _ => Phase::Superseded,
        };
        let has_stopped = matches!(phase, Phase::Halted | Phase::RolledBack);
        ledger.history.push(RevisionRecord {
            id: id.into(),
            number: held.get(id).map_or(next, |held| held.attempt.max(next)),
            began: now,
            phase,
            cause: if has_stopped {
                LOST_CAUSE.into()
            } else {
                String::new()
            },
            keeps: None,
            sources: Vec::new(),
        });
    }
    ledger.current = current.map(Into::into);
    ledger.completed = completed.map(Into::into);
    ledger.passed = passed_stages(remains);
    if !held.is_empty() {
        // Some selector has matched, so one that matches nothing now is suspect.
        ledger.selector = Some(String::new());
    }
    if let Some(record) = of_sources {
        history::adopt(ledger, &record.id, record.keeps, now);
    }
}

fn held_revisions(members: &Members) -> BTreeMap<&str, HeldRevision> {
    let mut held: BTreeMap<&str, HeldRevision> = BTreeMap::new();
    for member in members.values() {
        if let Some((entry, id)) = member.held().zip(member.revision()) {
            let revision = held.entry(id).or_default();
            revision.attempt = revision.attempt.max(entry.attempt);
            // Only Ready has no `since`. The state itself is in doubt while a binding has no owner.
            revision.healthy_clusters +=
                usize::from(entry.since.is_none() && !entry.state.is_failure());
        }
    }
    held
}

/// The revision on which the most clusters are healthy. That of the sources is left out, so that it
/// has to pass its stages.
fn likely_completed<'a>(
    held: &BTreeMap<&'a str, HeldRevision>,
    of_sources: Option<&RevisionRecord>,
    remains: &Remains<'_>,
) -> Option<&'a str> {
    let (id, _) = held
        .iter()
        .filter(|(id, _)| of_sources.is_none_or(|record| record.id != **id))
        .filter(|(id, it)| it.healthy_clusters > 0 && (remains.is_archived)(id))
        .max_by_key(|(_, it)| (it.healthy_clusters, Reverse(it.attempt)))?;
    Some(id)
}

fn phase_of_newest(status: &AddonSetStatus) -> Phase {
    // A status that an earlier release wrote has the phase only in its reason.
    let reason = condition::find(&status.conditions, READY).and_then(|it| it.reason.as_deref());
    match (status.revision_phase, reason) {
        (Some(phase @ (Phase::Halted | Phase::RolledBack)), _) => phase,
        (None, Some("RolledBack")) => Phase::RolledBack,
        (None, Some("Halted")) => Phase::Halted,
        _ => Phase::Rolling,
    }
}

fn passed_stages(remains: &Remains<'_>) -> Vec<String> {
    let Some((rules, open)) = remains.rules.zip(remains.status.stage.as_deref()) else {
        return Vec::new();
    };
    // The same edit may have renamed the stages. They all begin again then.
    let passed = (0..=rules.stages.len()).find(|stage| rules.name(*stage) == open);
    let stages = rules.stages.iter().take(passed.unwrap_or(0));
    stages.map(|stage| stage.name.clone()).collect()
}
