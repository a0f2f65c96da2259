//! The order of one set's steps on a cluster: withdraw, watch, repair, update, run hooks,
//! assess health, prune. After the hooks that precede a chart's objects, it begins again at watching.

use std::sync::Arc;

use super::entry::{Finding, Progress, for_binding};
use super::hooks::{self, Discarding, HookTurn};
use super::object::Need;
use super::permission::{self, Horizon, Proposal};
use super::pods::{self, PodInquiry, PodMemory, StuckPods};
use super::recreation::Recreation;
use super::removal::{DeletionWave, Removal};
use super::sending::{Batch, Sending};
use super::{
    Manifests, PassContext, SetWork, Watched, health, progress, pruning, releases, rest, window,
};
use crate::api::outfitter::addon_binding::Sent;
use crate::api::outfitter::addon_release::HookPhase;
use crate::api::outfitter::addon_release::ReleaseEntry;
use crate::apply::health::Health;
use crate::controllers::sets::addon_sets::rollout::Duty;

/// What the executor does next for one set. Each value has a method that takes the result and
/// gives the step after it.
#[must_use]
pub enum Step {
    /// Watch the objects that have landed, and report to [`after_watching`].
    Watch,
    /// Create these namespaces if they are missing, and then [begin](Sending::begin).
    EnsureNamespaces(Vec<String>, Sending),
    /// Find out what is on the cluster of the objects that are due.
    Look(Sending),
    /// Write objects, wave by wave.
    Apply(Batch),
    /// Read Services, to see which of them has an address that a manifest asks for.
    ReadServices(Recreation),
    /// Ask by dry run whether the server would create objects that it refuses to update.
    CheckCreatable(Recreation),
    /// Find out what the other sets list.
    AskNeighbours(Removal),
    /// Read the set from the hub, to be sure that the deletion is still wanted.
    Confirm(Removal),
    /// Read the objects of the next wave to delete.
    LookBeforeDeleting(Removal),
    Delete(DeletionWave),
    /// Watch, and read the object of a hook.
    ReadHook(HookTurn),
    CreateHook(HookTurn),
    /// Confirm with the hub, and delete hooks or Helm's record.
    Discard(Discarding),
    /// Look at the watches again, and report to [`conclude`].
    Assess,
    /// Read the Pods of workloads that have stalled.
    ReadPods(PodInquiry),
    /// Confirm with the hub, and delete Pods.
    ReplacePods(StuckPods),
    Done,
}

pub fn first_step(work: &mut SetWork, context: PassContext<'_>) -> Step {
    match work.duty {
        Duty::Withdraw => pruning::begin_withdrawal(work, context),
        Duty::Deliver | Duty::Linger => watch_if_delivered(work),
        Duty::Leave | Duty::Forget | Duty::Nothing => Step::Done,
    }
}

/// A set that has a revision on the cluster is watched and repaired, also while it waits to leave.
pub(super) fn watch_if_delivered(work: &SetWork) -> Step {
    // A repair would undo what an uninstall Job has done.
    let mut phases = work
        .draft
        .entry
        .releases
        .iter()
        .filter_map(ReleaseEntry::phase);
    if work.draft.revision().is_some() && !phases.any(HookPhase::is_deletion) {
        Step::Watch
    } else {
        Step::Done
    }
}

/// Repairs go first and by themselves, so that no failing update holds them back.
pub fn after_watching(watched: Watched, work: &mut SetWork, context: PassContext<'_>) -> Step {
    work.draft.note_pauses(&watched);
    if work.memory.manifests == Manifests::PutOff && rest::may_have_drifted(&watched, work) {
        work.memory.manifests = Manifests::Needed;
        return Step::Done;
    }
    let sending = Sending::of_what_is_due(&watched, work, context);
    work.watched = Some(watched);
    let has_hooks = (work.draft.entry.releases.iter())
        .any(|release| release.phase() == Some(HookPhase::PreInstall));
    if !sending.is_empty() || (has_hooks && work.duty == Duty::Deliver) {
        let namespaces = releases::unlisted_namespaces(work);
        if !namespaces.is_empty() {
            return Step::EnsureNamespaces(namespaces, sending);
        }
    }
    sending.begin(work, context)
}

pub(super) fn after_sending(
    sending: Sending,
    work: &mut SetWork,
    context: PassContext<'_>,
) -> Step {
    if sending.need == Need::Repair {
        return sending.into_updates().begin(work, context);
    }
    after_updates(work, context)
}

pub(super) fn after_updates(work: &mut SetWork, context: PassContext<'_>) -> Step {
    if work.duty == Duty::Deliver
        && let Some(step) = hooks::during_delivery(work, context)
    {
        return step;
    }
    if let Some(desired) = work.desired.clone()
        && permission::ask(Proposal::Complete, work, context).is_granted()
    {
        work.draft.complete(&desired, &work.plan.policy);
        pruning::forget_unless_pruned(&desired, work);
    }
    assess(work, context)
}

pub(super) fn assess(work: &mut SetWork, context: PassContext<'_>) -> Step {
    // Health cannot be known ahead.
    if context.cluster.horizon == Horizon::Eventually {
        return pruning::prune(work, context);
    }
    match work.watched.take() {
        Some(watched) => conclude(watched, work, context),
        None => Step::Assess,
    }
}

/// Writes the set's health into its entry, and prunes if that is good.
pub fn conclude(watched: Watched, work: &mut SetWork, context: PassContext<'_>) -> Step {
    let now = context.now;
    health::remember(&watched, work);
    progress::note(&watched, work, now);
    let mut assessment = health::assess(&watched, work, now);
    let stalled = pods::due(&watched, &assessment, work, now);
    if !stalled.is_empty() {
        return Step::ReadPods(PodInquiry::new(stalled, watched));
    }
    pods::explain(&mut assessment, &work.memory.pods);
    if let Some(time) = assessment.changes_at {
        work.wake_by(time);
    }

    let finding = overall_finding(assessment.finding, work);
    let is_healthy = finding == Finding::Health(Health::Healthy);
    work.memory.is_checked |= finding != Finding::Unknown;
    let progress = if work.has_updated {
        Progress::Updated
    } else {
        Progress::Unchanged
    };
    let plan = Arc::clone(&work.plan);
    work.draft.conclude(finding, progress, &plan, now);
    report_fights(work, context);
    window::note(work);

    if is_healthy {
        work.draft.entry.message = assessment
            .note
            .as_ref()
            .map(for_binding)
            .unwrap_or_default();
        work.memory.pods = PodMemory::default();
        hooks::retire_helm(work).unwrap_or_else(|| pruning::prune(work, context))
    } else {
        pruning::prune_what_is_in_the_way(&watched, work, context)
    }
}

/// An object that has not landed outranks the health of those that have.
fn overall_finding(health: Finding, work: &mut SetWork) -> Finding {
    work.must_retry |= work.failure.is_some();
    if let Some(finding) = work.hook.take().or(work.failure.take()) {
        return finding;
    }
    let mut inventory = work.draft.inventory.values();
    let has_hooks = (work.draft.entry.releases.iter()).any(|release| release.hooks.is_some());
    if work.desired.is_none() && (has_hooks || inventory.any(|item| item.sent == Sent::Never)) {
        // Without its manifests, what has not landed can be neither sent nor judged.
        return Finding::Unknown;
    }
    health
}

fn report_fights(work: &mut SetWork, context: PassContext<'_>) {
    let fight = work.memory.fights.report(context.now);
    let advice = "stop that, or list the field under spec.ignore";
    work.draft.entry.fight =
        (fight.as_ref()).map(|fight| for_binding(&format_args!("{fight}; {advice}")));
    if let Some(fight) = fight {
        work.wake_by(fight.ends);
    }
}
