//! The rollout: a pure state machine over a set's ledger and its clusters' bindings.
//!
//! [`adopt`] and [`advance`] move the ledger. [`offer`] says what one cluster is to get, and [`admit`] which of
//! those that need a slot have one.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use super::member::{Member, Members, short_name};
use crate::api::TargetId;
use crate::api::outfitter::addon_binding::{BlockReason, DeliveryState, PriorHealth};
use crate::api::outfitter::addon_ledger::{AddonLedger, Phase, RevisionRecord};
use crate::api::outfitter::addon_set::{LAST_STAGE, OnFailure};
use crate::api::selector::{LabelSelector, Labels};
use crate::api::units::CountOrPercent;
use crate::payload::digest;
use crate::telemetry::text;

/// How many revisions are kept, besides the last completed one and those that a cluster runs.
const KEPT: usize = 5;

pub struct RolloutRules {
    pub stages: Vec<Stage>,
    pub max_concurrent: CountOrPercent,
    pub max_failures: usize,
    pub on_failure: OnFailure,
}

pub struct Stage {
    pub name: String,
    pub selector: LabelSelector,
    pub soak: Duration,
}

impl RolloutRules {
    pub fn stage_of(&self, labels: &Labels) -> usize {
        self.stages
            .iter()
            .position(|stage| stage.selector.matches(labels))
            .unwrap_or(self.stages.len())
    }

    /// The first stage that has not passed. Stages go by name, since they can be edited under a rollout.
    pub fn open(&self, ledger: &AddonLedger) -> usize {
        self.stages
            .iter()
            .take_while(|stage| ledger.passed.contains(&stage.name))
            .count()
    }

    pub fn name(&self, stage: usize) -> &str {
        self.stages
            .get(stage)
            .map_or(LAST_STAGE, |stage| &stage.name)
    }
}

/// Why a rollout that has not stopped stands where it does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RolloutWait {
    Working,
    Soaking(Timestamp),
    /// No cluster of the open stage can prove the revision.
    Unproven,
    /// Those that could have failed, though none of them counts against the revision.
    Failing,
}

/// Takes the content with this id as the newest.
pub fn adopt(ledger: &mut AddonLedger, id: &str, now: Timestamp) {
    if ledger.current.as_deref() == Some(id) {
        return;
    }
    if ledger.phase() == Some(Phase::Rolling) {
        set_phase(ledger, Phase::Superseded, "");
    }
    (ledger.current, ledger.passed, ledger.soaking) = (Some(id.into()), Vec::new(), None);
    if ledger.completed != ledger.current {
        begin(ledger, id, Phase::Rolling, now);
    }
}

/// Acts once on each value of the retry annotation.
pub fn retry(ledger: &mut AddonLedger, annotation: Option<&str>, now: Timestamp) {
    let token = annotation.map(|value| digest::of::<8>([value]));
    if token.is_none() || token == ledger.retried {
        ledger.retried = token;
        return;
    }
    ledger.retried = token;
    let Some(RevisionRecord { id, phase, .. }) = ledger.newest().cloned() else {
        return;
    };
    if phase == Phase::RolledBack {
        ledger.passed.clear();
    }
    begin(
        ledger,
        &id,
        if phase == Phase::Completed {
            phase
        } else {
            Phase::Rolling
        },
        now,
    );
}

fn begin(ledger: &mut AddonLedger, id: &str, phase: Phase, began: Timestamp) {
    let number = ledger
        .history
        .last()
        .map_or(1, |last| last.number.saturating_add(1));
    ledger.history.retain(|record| record.id != id);
    ledger.history.push(RevisionRecord {
        id: id.into(),
        number,
        began,
        phase,
        cause: String::new(),
    });
    ledger.soaking = None;
}

fn set_phase(ledger: &mut AddonLedger, phase: Phase, cause: &str) {
    if let Some(record) = ledger
        .history
        .iter_mut()
        .find(|record| Some(&record.id) == ledger.current.as_ref())
    {
        (record.phase, record.cause) = (phase, cause.into());
    }
    ledger.soaking = None;
    if phase == Phase::Completed {
        (ledger.completed, ledger.passed) = (ledger.current.clone(), Vec::new());
    }
}

/// Passes every stage that has proved the newest revision, or stops its rollout.
pub fn advance(
    ledger: &mut AddonLedger,
    rules: Option<&RolloutRules>,
    members: &Members,
    now: Timestamp,
) -> RolloutWait {
    while let Some(newest) = ledger.newest().cloned() {
        match (newest.phase, rules) {
            (Phase::Rolling, None) => set_phase(ledger, Phase::Completed, ""),
            (Phase::Rolling, Some(rules)) => {
                if let Some(cause) = cause_to_stop(ledger, rules, members) {
                    set_phase(ledger, Phase::Halted, &cause);
                } else if let Some(hold) = try_stage(ledger, rules, &newest, members, now) {
                    return hold;
                }
            }
            (Phase::Halted, Some(rules))
                if rules.on_failure == OnFailure::Rollback && ledger.completed.is_some() =>
            {
                set_phase(ledger, Phase::RolledBack, &newest.cause);
            }
            _ => break,
        }
    }
    RolloutWait::Working
}

/// What went wrong on the first of the clusters that count against the newest revision, if they are too many.
fn cause_to_stop(ledger: &AddonLedger, rules: &RolloutRules, members: &Members) -> Option<String> {
    let newest = ledger
        .newest()
        .filter(|record| record.phase == Phase::Rolling)?;
    let counts = |(_, member): &(_, &Member)| {
        has_failed(member, newest) && before(member, newest, ledger) == PriorHealth::Healthy
    };
    let failed: Vec<_> = active(members).filter(counts).collect();
    let (target, first) = failed
        .first()
        .filter(|_| failed.len() > rules.max_failures)?;
    let entry = first.entry.as_ref()?;
    let cause = entry
        .obstacle
        .as_ref()
        .filter(|_| !first.is_on(newest))
        .map_or(&entry.message, |it| &it.message);
    let others = if failed.len() > 1 {
        format!(" and {} more", failed.len() - 1)
    } else {
        String::new()
    };
    let stage = rules.name(first.stage);
    Some(text::truncated(
        format!(
            "it failed in stage {stage} on {}{others}: {cause}",
            short_name(target)
        ),
        512,
    ))
}

/// `None` if the open stage has passed.
fn try_stage(
    ledger: &mut AddonLedger,
    rules: &RolloutRules,
    newest: &RevisionRecord,
    members: &Members,
    now: Timestamp,
) -> Option<RolloutWait> {
    let open = rules.open(ledger);
    let reached = || {
        active(members)
            .map(|(_, member)| member)
            .filter(|member| member.stage <= open)
    };
    let is_ready = |member: &Member| {
        member.is_on(newest)
            && member.state() == Some(DeliveryState::Ready)
            && member.unreachable.is_none()
    };
    if reached().any(|member| is_ready(member) && member.checked.is_none()) {
        return Some(RolloutWait::Working);
    }
    let stage = || reached().filter(|member| member.stage == open);
    // The last stage may be empty, unless it is the only one.
    let needs_proof = open < rules.stages.len() || open == 0;
    let hold = if reached().any(|member| is_awaited(member, newest, ledger)) {
        RolloutWait::Working
    } else if !needs_proof || stage().any(is_ready) {
        return soak(ledger, rules.stages.get(open), now);
    } else if stage().any(|member| is_on_its_way(member, newest)) {
        RolloutWait::Working
    } else if stage().any(|member| has_failed(member, newest)) {
        RolloutWait::Failing
    } else {
        RolloutWait::Unproven
    };
    ledger.soaking = None;
    Some(hold)
}

fn soak(ledger: &mut AddonLedger, stage: Option<&Stage>, now: Timestamp) -> Option<RolloutWait> {
    let Some(stage) = stage else {
        set_phase(ledger, Phase::Completed, "");
        return None;
    };
    let since = ledger
        .soaking
        .take()
        .filter(|(name, _)| *name == stage.name)
        .map_or(now, |(_, since)| since);
    let until = since.checked_add(stage.soak).unwrap_or(Timestamp::MAX);
    if now < until {
        ledger.soaking = Some((stage.name.clone(), since));
        return Some(RolloutWait::Soaking(until));
    }
    ledger.passed.push(stage.name.clone());
    None
}

fn active(members: &Members) -> impl Iterator<Item = (&TargetId, &Member)> {
    members
        .iter()
        .filter(|(_, member)| member.selected && !member.paused)
}

fn before(member: &Member, newest: &RevisionRecord, ledger: &AddonLedger) -> PriorHealth {
    member
        .held()
        .filter(|_| member.is_on(newest))
        .map_or_else(|| member.before_next(ledger), |entry| entry.before)
}

fn has_failed(member: &Member, newest: &RevisionRecord) -> bool {
    if member.is_on(newest) {
        member.state().is_some_and(DeliveryState::is_failure)
    } else {
        member.block_reason(&newest.id) == Some(BlockReason::Template)
    }
}

/// A cluster that stops answering after it got the revision is still on its way: the revision may be the cause.
fn is_on_its_way(member: &Member, newest: &RevisionRecord) -> bool {
    if member.is_on(newest) {
        member.state().is_some_and(DeliveryState::is_open)
    } else {
        member.unreachable.is_none()
            && member
                .block_reason(&newest.id)
                .is_none_or(|it| it == BlockReason::Dependency)
    }
}

/// A stage waits for the clusters that were healthy, and in a first rollout for those that had nothing.
fn is_awaited(member: &Member, newest: &RevisionRecord, ledger: &AddonLedger) -> bool {
    is_on_its_way(member, newest)
        && match before(member, newest, ledger) {
            PriorHealth::Healthy => true,
            PriorHealth::Absent => ledger.completed.is_none(),
            PriorHealth::Unhealthy => false,
        }
}

/// A revision that a cluster is to get.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Offer<'a> {
    pub record: &'a RevisionRecord,
    /// It has to wait until [`admit`] lets it in.
    pub needs_slot: bool,
}

/// `None` if the cluster keeps what it has.
pub fn offer<'a>(
    ledger: &'a AddonLedger,
    rules: Option<&RolloutRules>,
    member: &Member,
) -> Option<Offer<'a>> {
    let (newest, held) = (ledger.newest()?, member.revision());
    let open = rules.map_or(usize::MAX, |rules| rules.open(ledger));
    let is_unproven = held.is_some_and(|id| ledger.is_unproven(id));
    let (record, needs_slot) = match newest.phase {
        Phase::Rolling if member.stage <= open => (newest, member.stage == open || held.is_some()),
        Phase::Rolling | Phase::Halted
            if is_unproven
                && held
                    .and_then(|id| ledger.record(id))
                    .is_some_and(|it| it.phase != Phase::RolledBack) =>
        {
            return None;
        }
        // A first delivery and a return from an unproven revision do not wait.
        _ => (ledger.last_completed()?, held.is_some() && !is_unproven),
    };
    let needs_slot = needs_slot && rules.is_some_and(|rules| !rules.max_concurrent.is_all());
    (!member.is_on(record)).then_some(Offer { record, needs_slot })
}

/// The clusters that may begin a change that needs a slot. `underway` are those that had one and may be using it.
pub fn admit(
    ledger: &AddonLedger,
    rules: Option<&RolloutRules>,
    members: &Members,
    underway: BTreeSet<TargetId>,
) -> BTreeSet<TargetId> {
    let mut admitted = underway;
    let Some(rules) = rules.filter(|rules| !rules.max_concurrent.is_all()) else {
        return admitted;
    };
    if cause_to_stop(ledger, rules, members).is_some() {
        return admitted;
    }
    for stage in 0..=rules.stages.len() {
        let (mut size, mut taken, mut candidates) = (0, 0, Vec::new());
        for (target, member) in members
            .iter()
            .filter(|(_, member)| member.selected && member.stage == stage)
        {
            let is_open = member.state().is_some_and(DeliveryState::is_open);
            size += 1;
            match offer(ledger, Some(rules), member) {
                _ if admitted.contains(target) => taken += 1,
                _ if member.paused => {}
                None => taken += usize::from(is_open),
                Some(Offer {
                    record,
                    needs_slot: true,
                }) if member.unreachable.is_none() && member.block_reason(&record.id).is_none() => {
                    // First those that an earlier revision has disturbed already, and last those that prove nothing.
                    candidates.push((
                        !is_open,
                        member.before_next(ledger) == PriorHealth::Unhealthy,
                        target,
                    ));
                }
                Some(_) => {}
            }
        }
        candidates.sort_unstable();
        let room = rules.max_concurrent.of(size).saturating_sub(taken);
        admitted.extend(
            candidates
                .into_iter()
                .take(room)
                .map(|(.., target)| target.clone()),
        );
    }
    admitted
}

/// Forgets the revisions that nothing needs.
pub fn trim(ledger: &mut AddonLedger, members: &Members) {
    let old = ledger.history.len().saturating_sub(KEPT);
    let runs = |id: &String| {
        members.values().any(|it| {
            it.entry
                .as_ref()
                .is_some_and(|it| it.revision.as_ref() == Some(id))
        })
    };
    let is_named = |id: &String| {
        [&ledger.current, &ledger.completed]
            .iter()
            .any(|it| it.as_ref() == Some(id))
    };
    ledger
        .history
        .extract_if(..old, |record| !is_named(&record.id) && !runs(&record.id))
        .for_each(drop);
}

#[cfg(test)]
mod tests;
