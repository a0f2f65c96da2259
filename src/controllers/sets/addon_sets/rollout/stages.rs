//! The gate: a stage passes when its clusters have proved the newest revision, and the rollout
//! stops when too many have failed on it.

use jiff::Timestamp;

use super::history::set_phase;
use super::{Member, Members, RolloutRules, Signals};
use crate::api::TargetId;
use crate::api::outfitter::addon_binding::{BlockReason, DeliveryState, PriorHealth, SetEntry};
use crate::api::outfitter::addon_ledger::{AddonLedger, Phase, RevisionRecord};
use crate::api::outfitter::addon_set::OnFailure;
use crate::telemetry::text;

const MAX_CAUSE_BYTES: usize = 512;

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
    /// The soak ended at this time, and the stage's gate has not passed.
    Gate(Timestamp),
    /// The soak ended at this time, and nobody has promoted the stage.
    Promotion(Timestamp),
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

/// Passes every stage that has proved the newest revision, or stops its rollout.
pub fn advance(
    ledger: &mut AddonLedger,
    rules: Option<&RolloutRules>,
    members: &Members,
    signals: Signals<'_>,
    now: Timestamp,
) -> RolloutWait {
    while let Some(newest) = ledger.newest().cloned() {
        match (newest.phase, rules) {
            // Without stages, one cluster proves it. A later rollout may be rolled back to it.
            (Phase::Rolling, None) if members.values().any(|it| proves(it, &newest)) => {
                set_phase(ledger, Phase::Completed, "");
            }
            (Phase::Rolling, Some(rules)) => {
                rules.draw(ledger, members);
                if let Some(cause) = cause_to_stop(ledger, rules, members) {
                    set_phase(ledger, Phase::Halted, &cause);
                } else if let Some(wait) =
                    try_open_stage(ledger, rules, &newest, members, signals, now)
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
    let stage = rules.name(rules.stage_of(first, ledger));
    let cause = format!(
        "it failed in stage {stage} on {}{others}: {cause}",
        target.seen_from(&rules.namespace)
    );
    Some(text::truncated(cause, MAX_CAUSE_BYTES))
}

/// `None` if the stage has passed, or its gate has stopped the rollout.
fn try_open_stage(
    ledger: &mut AddonLedger,
    rules: &RolloutRules,
    newest: &RevisionRecord,
    members: &Members,
    signals: Signals<'_>,
    now: Timestamp,
) -> Option<RolloutWait> {
    let open = rules.open_stage(ledger);
    let (mut reached, mut in_stage) = (Vec::new(), Vec::new());
    for (_, member) in taking_part(members) {
        let stage = rules.stage_of(member, ledger);
        reached.extend((stage <= open).then_some(member));
        in_stage.extend((stage == open).then_some(member));
    }
    let is_ready = |member: &Member| proves(member, newest) && member.unreachable.is_none();
    // After a restart, the soak goes on but cannot end until the clusters have been looked at.
    if reached
        .iter()
        .any(|it| is_ready(it) && it.checked.is_none())
    {
        return Some(RolloutWait::Working);
    }

    // A stage that takes what the earlier ones have left may be empty, unless it is the first.
    let stage = rules.stages.get(open);
    let is_left_empty =
        stage.is_none_or(|it| ledger.drawn.get(&it.name).is_some_and(|it| it.is_empty()));
    let needs_proof = !is_left_empty || open == 0;
    let wait = if reached.iter().any(|it| is_awaited(it, newest, ledger)) {
        RolloutWait::Working
    } else if !needs_proof || in_stage.iter().any(|it| is_ready(it)) {
        let Some(stage) = stage else {
            set_phase(ledger, Phase::Completed, "");
            return None;
        };
        let have_answered =
            |call| (in_stage.iter()).all(|it| !is_ready(it) || it.answered == Some(call));
        return stage.try_to_pass(ledger, have_answered, signals, now);
    } else if in_stage.iter().any(|it| is_on_its_way(it, newest, ledger)) {
        RolloutWait::Working
    } else if in_stage.iter().any(|it| has_failed(it, newest)) {
        RolloutWait::Failing
    } else {
        RolloutWait::Unproven
    };
    ledger.soaking = None;
    Some(wait)
}

/// A paused object may be what keeps the cluster healthy.
fn proves(member: &Member, record: &RevisionRecord) -> bool {
    let is_whole =
        |entry: &SetEntry| entry.state == DeliveryState::Ready && entry.paused.is_empty();
    member.is_on(record) && member.held().is_some_and(is_whole)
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
fn is_on_its_way(member: &Member, newest: &RevisionRecord, ledger: &AddonLedger) -> bool {
    if member.is_on(newest) {
        return member.state().is_some_and(DeliveryState::is_open);
    }
    let block_reason = member.block_reason(&newest.id);
    let never_opens = member
        .closed
        .as_ref()
        .is_some_and(|it| it.opening().is_none());
    member.unreachable.is_none()
        && !(never_opens && member.awaits_window_for(&newest.id, ledger))
        && matches!(
            block_reason,
            None | Some(BlockReason::Dependency | BlockReason::Interrupted)
        )
}

/// A stage waits for the clusters that were healthy, and in a first rollout for those that had
/// nothing.
fn is_awaited(member: &Member, newest: &RevisionRecord, ledger: &AddonLedger) -> bool {
    is_on_its_way(member, newest, ledger)
        && match health_before(member, newest, ledger) {
            PriorHealth::Healthy => true,
            PriorHealth::Absent => ledger.completed.is_none(),
            PriorHealth::Unhealthy => false,
        }
}
