//! The ledger's list of revisions.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::Members;
use crate::api::outfitter::addon_ledger::{AddonLedger, Phase, RevisionRecord};
use crate::payload::digest;

/// How many revisions are kept, besides the last completed one and those that a cluster needs.
const KEPT_REVISIONS: usize = 5;

/// Makes the content with this id the newest revision. `keeps` is for its record.
pub fn adopt(ledger: &mut AddonLedger, id: &str, keeps: Option<String>, now: Timestamp) {
    if ledger.current.as_deref() != Some(id) {
        make_current(ledger, id, now);
    }
    if let Some(record) = ledger.history.iter_mut().find(|record| record.id == id) {
        record.keeps = keeps;
    }
}

fn make_current(ledger: &mut AddonLedger, id: &str, now: Timestamp) {
    if ledger.phase() == Some(Phase::Rolling) {
        set_phase(ledger, Phase::Superseded, "");
    }
    ledger.current = Some(id.into());
    ledger.passed.clear();
    ledger.drawn.clear();
    ledger.soaking = None;
    // A return to the last completed revision needs no rollout.
    if ledger.completed != ledger.current {
        begin_attempt(ledger, id, Phase::Rolling, now);
    }
}

/// Starts a new attempt at the newest revision, once for each value of the retry annotation.
pub fn retry(ledger: &mut AddonLedger, annotation: Option<&str>, now: Timestamp) {
    let token = annotation.map(|value| digest::of::<8>([value]));
    let is_new_request = token.is_some() && token != ledger.retried;
    ledger.retried = token;
    if !is_new_request {
        return;
    }
    let Some(RevisionRecord { id, phase, .. }) = ledger.newest().cloned() else {
        return;
    };
    if phase == Phase::RolledBack {
        ledger.passed.clear();
    }
    let phase = if phase == Phase::Completed {
        phase
    } else {
        Phase::Rolling
    };
    begin_attempt(ledger, &id, phase, now);
}

/// Carries out the rollback annotation. That names the newest revision's number, so it has no effect
/// once the sources have changed or someone has asked for a retry.
pub fn roll_back(ledger: &mut AddonLedger, annotation: Option<&str>) {
    const CAUSE: &str = "someone has asked for a rollback";
    let Some((number, id)) = annotation.and_then(|request| request.trim().split_once(':')) else {
        return;
    };
    let Some((newest, goal)) = ledger.newest().zip(ledger.record(id)) else {
        return;
    };
    let is_done = ledger.goal() == Some(goal);
    if newest.number.to_string() != number || goal.number >= newest.number || is_done {
        return;
    }
    let kept = goal.number;
    for record in &mut ledger.history {
        if record.number == kept {
            (record.phase, record.cause) = (Phase::Completed, String::new());
        } else if record.number > kept && record.phase == Phase::Completed {
            // No later rollback may take it for a good one.
            (record.phase, record.cause) = (Phase::RolledBack, CAUSE.into());
        }
    }
    // A rollout that has stopped by itself keeps its cause.
    let cause = ledger.newest().map(|newest| newest.cause.clone());
    let cause = cause.filter(|cause| !cause.is_empty());
    set_phase(ledger, Phase::RolledBack, cause.as_deref().unwrap_or(CAUSE));
    ledger.completed = Some(id.into());
}

/// The revisions that a cluster has, or has missed and must still learn from.
pub fn needed_by_clusters(ledger: &AddonLedger, members: &Members) -> BTreeSet<String> {
    let mut ids = BTreeSet::new();
    for member in members.values() {
        ids.extend(member.revision());
        ids.extend(member.missed_keepers(ledger));
    }
    ids.into_iter().map(str::to_owned).collect()
}

/// Forgets the revisions that nothing needs.
pub fn trim(ledger: &mut AddonLedger, members: &Members) {
    let mut needed = needed_by_clusters(ledger, members);
    needed.extend(ledger.current.iter().chain(&ledger.completed).cloned());
    let entries = members.values().filter_map(|member| member.entry.as_ref());
    // A cluster that the set has left names its revision too.
    let named: BTreeSet<_> = entries
        .filter_map(|entry| entry.revision.as_ref())
        .collect();
    let is_needed = |id: &String| needed.contains(id) || named.contains(id);
    let recent = ledger
        .history
        .split_off(ledger.history.len().saturating_sub(KEPT_REVISIONS));
    ledger.history.retain(|record| is_needed(&record.id));
    ledger.history.extend(recent);
}

/// Sets the phase of the newest revision.
pub(super) fn set_phase(ledger: &mut AddonLedger, phase: Phase, cause: &str) {
    let current = ledger.current.as_ref();
    if let Some(record) = ledger
        .history
        .iter_mut()
        .find(|record| Some(&record.id) == current)
    {
        record.phase = phase;
        record.cause = cause.into();
    }
    ledger.soaking = None;
    if phase == Phase::Completed {
        ledger.completed.clone_from(&ledger.current);
        ledger.drawn.clear();
        ledger.passed.clear();
    }
}

fn begin_attempt(ledger: &mut AddonLedger, id: &str, phase: Phase, began: Timestamp) {
    let number = ledger
        .history
        .last()
        .map_or(1, |last| last.number.saturating_add(1));
    let keeps = ledger.record(id).and_then(|record| record.keeps.clone());
    let sources = ledger.record(id).map(|record| record.sources.clone());
    ledger.history.retain(|record| record.id != id);
    ledger.history.push(RevisionRecord {
        id: id.into(),
        number,
        began,
        phase,
        cause: String::new(),
        keeps,
        sources: sources.unwrap_or_default(),
    });
    ledger.soaking = None;
}
