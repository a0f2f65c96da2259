//! The gate: a stage passes when its clusters have proved the newest revision, and the rollout
//! stops when too many have failed on it.

use std::time::Duration;

use jiff::Timestamp;

use super::history::set_phase;
use super::{Member, Members};
use crate::api::TargetId;
use crate::api::outfitter::addon_binding::{BlockReason, DeliveryState, PriorHealth};
use crate::api::outfitter::addon_ledger::{AddonLedger, Phase, RevisionRecord};
use crate::api::outfitter::addon_set::{LAST_STAGE, OnFailure};
use crate::api::selector::{LabelSelector, Labels};
use crate::api::units::CountOrPercent;
use crate::telemetry::text;

const MAX_CAUSE_BYTES: usize = 512;

/// `spec.rollout`, checked.
pub struct RolloutRules {
    /// The set's, from which its clusters are named.
    pub namespace: String,
    /// The clusters that none of these selects form one more stage, the last.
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
        let found = self
            .stages
            .iter()
            .position(|stage| stage.selector.matches(labels));
        found.unwrap_or(self.stages.len())
    }

    /// The first stage that has not passed. The ledger has names and not indexes, since the stages
    /// can be edited during a rollout.
    pub fn open_stage(&self, ledger: &AddonLedger) -> usize {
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

/// What a rollout that has not stopped is waiting for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RolloutWait {
    /// For clusters to get the revision and become healthy, or for nothing at all.
    Working,
    /// For the open stage to stay healthy until this time.
    Soaking(Timestamp),
    /// The soak ended at this time, and the stage's clusters have yet to answer once more. A watch
    /// takes a while to notice that its cluster has gone silent.
    RollCall(Timestamp),
    /// The open stage has no cluster that could prove the revision.
    Unproven,
    /// The clusters that could prove it have failed. They were not healthy before either, so they
    /// do not count against the revision.
    Failing,
}

impl RolloutWait {
    pub fn roll_call(self) -> Option<Timestamp> {
        match self {
            Self::RollCall(time) => Some(time),
            _ => None,
        }
    }
}

enum StageResult {
    Passed,
    Waits(RolloutWait),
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
            // Without stages, one cluster proves it. A later rollout may be rolled back to it.
            (Phase::Rolling, None) if members.values().any(|it| is_ready_on(it, &newest)) => {
                set_phase(ledger, Phase::Completed, "");
            }
            (Phase::Rolling, Some(rules)) => {
                if let Some(cause) = cause_to_stop(ledger, rules, members) {
                    set_phase(ledger, Phase::Halted, &cause);
                } else if let StageResult::Waits(wait) =
                    try_open_stage(ledger, rules, &newest, members, now)
                {
                    return wait;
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

/// If more than `maxFailures` clusters were healthy before the newest revision and have failed on
/// it: what went wrong on the first of them.
pub(super) fn cause_to_stop(
    ledger: &AddonLedger,
    rules: &RolloutRules,
    members: &Members,
) -> Option<String> {
    let newest = ledger
        .newest()
        .filter(|record| record.phase == Phase::Rolling)?;
    let counts_against = |member: &Member| {
        has_failed(member, newest) && health_before(member, newest, ledger) == PriorHealth::Healthy
    };
    let failed: Vec<_> = taking_part(members)
        .filter(|(_, member)| counts_against(member))
        .collect();
    if failed.len() <= rules.max_failures {
        return None;
    }
    let ((target, first), others) = failed.split_first()?;
    let entry = first.entry.as_ref()?;
    let cause = match &entry.obstacle {
        Some(obstacle) if !first.is_on(newest) => &obstacle.message,
        _ => &entry.message,
    };
    let others = match others.len() {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    let stage = rules.name(first.stage);
    let cause = format!(
        "it failed in stage {stage} on {}{others}: {cause}",
        target.seen_from(&rules.namespace)
    );
    Some(text::truncated(cause, MAX_CAUSE_BYTES))
}

fn try_open_stage(
    ledger: &mut AddonLedger,
    rules: &RolloutRules,
    newest: &RevisionRecord,
    members: &Members,
    now: Timestamp,
) -> StageResult {
    let open = rules.open_stage(ledger);
    let reached = || {
        taking_part(members)
            .map(|(_, member)| member)
            .filter(|member| member.stage <= open)
    };
    let in_stage = || reached().filter(|member| member.stage == open);
    let is_ready = |member: &Member| is_ready_on(member, newest) && member.unreachable.is_none();
    // After a restart, the soak goes on but cannot end until the clusters have been looked at.
    if reached().any(|member| is_ready(member) && member.checked.is_none()) {
        return StageResult::Waits(RolloutWait::Working);
    }

    // The last stage may be empty, unless it is the only one.
    let needs_proof = open < rules.stages.len() || open == 0;
    let wait = if reached().any(|member| is_awaited(member, newest, ledger)) {
        RolloutWait::Working
    } else if !needs_proof || in_stage().any(is_ready) {
        let have_answered =
            |call| in_stage().all(|member| !is_ready(member) || member.answered == Some(call));
        return soak(ledger, rules.stages.get(open), have_answered, now);
    } else if in_stage().any(|member| is_on_its_way(member, newest)) {
        RolloutWait::Working
    } else if in_stage().any(|member| has_failed(member, newest)) {
        RolloutWait::Failing
    } else {
        RolloutWait::Unproven
    };
    ledger.soaking = None;
    StageResult::Waits(wait)
}

/// The stage is healthy. `None` is the last stage, which has no soak and completes the rollout.
fn soak(
    ledger: &mut AddonLedger,
    stage: Option<&Stage>,
    have_answered: impl Fn(Timestamp) -> bool,
    now: Timestamp,
) -> StageResult {
    let Some(stage) = stage else {
        set_phase(ledger, Phase::Completed, "");
        return StageResult::Passed;
    };
    let since = match ledger.soaking.take() {
        Some((name, since)) if name == stage.name => since,
        _ => now,
    };
    let until = since.checked_add(stage.soak).unwrap_or(Timestamp::MAX);
    let wait = if now < until {
        RolloutWait::Soaking(until)
    } else if !stage.soak.is_zero() && !have_answered(until) {
        RolloutWait::RollCall(until)
    } else {
        ledger.passed.push(stage.name.clone());
        return StageResult::Passed;
    };
    ledger.soaking = Some((stage.name.clone(), since));
    StageResult::Waits(wait)
}

fn is_ready_on(member: &Member, record: &RevisionRecord) -> bool {
    member.is_on(record) && member.state() == Some(DeliveryState::Ready)
}

fn taking_part(members: &Members) -> impl Iterator<Item = (&TargetId, &Member)> {
    members
        .iter()
        .filter(|(_, member)| member.selected && !member.paused)
}

/// The cluster's health before the newest revision, whether or not it has that yet.
fn health_before(member: &Member, newest: &RevisionRecord, ledger: &AddonLedger) -> PriorHealth {
    match member.held() {
        Some(entry) if member.is_on(newest) => entry.before,
        _ => member.health_before_next(ledger),
    }
}

fn has_failed(member: &Member, newest: &RevisionRecord) -> bool {
    if member.is_on(newest) {
        member.state().is_some_and(DeliveryState::is_failure)
    } else {
        let block_reason = member.block_reason(&newest.id);
        matches!(
            block_reason,
            Some(BlockReason::Template | BlockReason::TooLarge | BlockReason::Render)
        )
    }
}

/// A cluster that stops answering after it got the revision is still on its way, and is not passed
/// over: the revision may be the cause.
fn is_on_its_way(member: &Member, newest: &RevisionRecord) -> bool {
    if member.is_on(newest) {
        return member.state().is_some_and(DeliveryState::is_open);
    }
    let block_reason = member.block_reason(&newest.id);
    member.unreachable.is_none()
        && matches!(
            block_reason,
            None | Some(BlockReason::Dependency | BlockReason::Interrupted)
        )
}

/// A stage waits for the clusters that were healthy, and in a first rollout for those that had
/// nothing.
fn is_awaited(member: &Member, newest: &RevisionRecord, ledger: &AddonLedger) -> bool {
    is_on_its_way(member, newest)
        && match health_before(member, newest, ledger) {
            PriorHealth::Healthy => true,
            PriorHealth::Absent => ledger.completed.is_none(),
            PriorHealth::Unhealthy => false,
        }
}
