//! Running a chart's hooks, one at a time.
//!
//! The binding says which hook is next, and each hook object bears the id of its run, so a restart
//! goes on where it stood. No pass waits for a hook: a watch wakes the cluster when it ends.

use std::sync::Arc;
use std::time::Duration;

use super::entry::{Finding, for_binding, is_crd};
use super::permission::Horizon;
use super::removal::{Departure, RemovalError};
use super::sequence::{self, Step};
use super::{Existing, Notice, PassContext, SetWork, Watched, pruning, releases};
use crate::api::outfitter::addon_binding::Sent;
use crate::api::outfitter::addon_release::{HookPhase, HookRun, ReleaseEntry, RunningHook};
use crate::api::{Key, builtin};
use crate::apply::health::Health;
use crate::apply::{Action, Refusal};
use crate::payload::{Identity, Listing, Scoping};
use crate::sources::charts::{HookObject, RenderedRelease};
use crate::sources::{DesiredObject, runs_once};

/// In case no watch reports the end of a hook.
const POLL: Duration = Duration::from_secs(10);
/// An earlier run's object is on its way out. Most kinds of hook have no watch.
const SHORT_POLL: Duration = Duration::from_secs(1);

/// The hook whose turn it is.
pub struct HookTurn {
    release: Arc<RenderedRelease>,
    phase: HookPhase,
    hook: HookObject,
    /// With the id of this run.
    pub object: DesiredObject,
}

/// Objects that are in no inventory, and are to be deleted if they exist.
pub struct Discarding {
    /// Each with its `apiVersion`.
    pub objects: Vec<(String, Identity)>,
    sequel: Sequel,
}

enum Sequel {
    Create(Box<HookTurn>),
    EndPhase(Arc<RenderedRelease>, HookPhase),
    ReportFailure(HookPhase, String),
    HelmHasGone,
}

/// The hooks of one phase, in their order.
pub(super) fn of<'r>(
    release: &'r RenderedRelease,
    phase: HookPhase,
    work: &SetWork,
) -> Vec<&'r HookObject> {
    let is_skipped = skips_hooks(&release.entry, work);
    let hooks = release.hooks().iter();
    hooks
        .filter(|hook| !is_skipped && hook.runs_in(phase))
        .collect()
}

fn skips_hooks(release: &ReleaseEntry, work: &SetWork) -> bool {
    let spec = work.plan.policy.spec.release(&release.key());
    spec.map_or(release.skips_hooks, |spec| spec.skip_hooks)
}

fn rendered_releases(work: &SetWork) -> Vec<Arc<RenderedRelease>> {
    (work.desired.as_ref()).map_or(Vec::new(), |desired| desired.releases.clone())
}

/// The next step of an install, an upgrade or a rollback. `None` if no hook can run now.
pub fn during_delivery(work: &mut SetWork, context: PassContext<'_>) -> Option<Step> {
    let has_landed = |object: &Identity| {
        work.draft.item(object).sent != Sent::InFlight
            && !work
                .rejected
                .iter()
                .any(|it| it.write.desired.manifest.identity == *object)
    };
    let (release, phase) = rendered_releases(work).into_iter().find_map(|release| {
        let phase = work.draft.release(&release)?.phase()?;
        // An object of another source may fail for want of what this chart has yet to bring.
        let is_ready = work.failure.is_none()
            || (phase.precedes_objects()
                && release.crds().iter().chain(&release.record).all(|early| {
                    let object = &early.manifest.identity;
                    work.draft.item(object).sent != Sent::Never && has_landed(object)
                }));
        is_ready.then_some((release, phase))
    })?;
    // The objects wait for these hooks, so they would show the conflict too late.
    if phase.precedes_objects()
        && !of(&release, phase, work).is_empty()
        && let Some(owner) = other_owner(&release, work, context)
    {
        let release = release.entry.key();
        let conflict = format!("the release {release} belongs to the AddonSet {owner}");
        work.hook = Some(Finding::Conflict(conflict));
        return Some(sequence::assess(work, context));
    }
    Some(proceed(release, phase, work, context))
}

/// The other set that has installed this release, and still wants it.
fn other_owner(release: &RenderedRelease, work: &SetWork, context: PassContext<'_>) -> Option<Key> {
    let objects = || release.templates().iter().map(|it| &it.manifest.identity);
    if objects().any(|object| work.draft.item(object).sent != Sent::Never) {
        return None;
    }
    let owner = context.cluster.holders.iter().find(|other| {
        other.plan.key != work.plan.key
            && other
                .plan
                .policy
                .spec
                .release(&release.entry.key())
                .is_some()
            && objects().any(|it| other.has_delivered(it))
    })?;
    Some(owner.plan.key.clone())
}

/// The next step before the set's objects may be deleted. `None` once they may.
/// `listed` is what other sets list. An uninstall Job would take that from them.
pub fn before_withdrawal(
    listed: &Listing,
    work: &mut SetWork,
    context: PassContext<'_>,
) -> Option<Step> {
    for release in rendered_releases(work) {
        let mut objects = release.templates().iter().map(|it| &it.manifest.identity);
        if objects.any(|it| !is_container(it) && listed.has(it, Scoping::Namespaced)) {
            (work.draft.entry.releases).retain(|entry| !entry.is(&release.entry.key()));
        }
    }
    keep_those_with_delete_hooks(work, context);
    let is_real = context.cluster.horizon == Horizon::Now;
    if is_real && work.desired.is_none() && !work.draft.entry.releases.is_empty() {
        return Some(hold_withdrawal(&RemovalError::UnknownHooks, work));
    }
    for release in rendered_releases(work).into_iter().rev() {
        let Some(entry) = work.draft.release(&release) else {
            continue;
        };
        if !entry.phase().is_some_and(HookPhase::is_deletion) {
            let run = releases::run(HookPhase::PreDelete, &release, entry.hooks.as_ref(), work);
            set_run(&release, Some(run), work);
        }
        if work.draft.release(&release)?.phase() == Some(HookPhase::PreDelete) {
            return Some(proceed(release, HookPhase::PreDelete, work, context));
        }
    }
    None
}

/// The next step once the set's objects have gone. `None` if nothing is left to do.
pub fn after_withdrawal(work: &mut SetWork, context: PassContext<'_>) -> Option<Step> {
    keep_those_with_delete_hooks(work, context);
    let phase = HookPhase::PostDelete;
    let is_due = |it: &Arc<RenderedRelease>| {
        work.draft.release(it).and_then(ReleaseEntry::phase) == Some(phase)
    };
    let release = rendered_releases(work).into_iter().rfind(is_due)?;
    Some(proceed(release, phase, work, context))
}

fn keep_those_with_delete_hooks(work: &mut SetWork, context: PassContext<'_>) {
    let mut releases = std::mem::take(&mut work.draft.entry.releases);
    releases.retain(|release| runs_delete_hooks(release, work, context));
    work.draft.entry.releases = releases;
}

/// An uninstall Job must not run when the release passes to another set, and cannot where the
/// install never got as far as its objects.
fn runs_delete_hooks(release: &ReleaseEntry, work: &SetWork, context: PassContext<'_>) -> bool {
    let key = release.key();
    let mut others = context.cluster.holders.iter();
    release.has_delete_hooks
        && release.phase() != Some(HookPhase::PreInstall)
        && !skips_hooks(release, work)
        && !others.any(|other| other.plan.policy.spec.release(&key).is_some())
}

/// Deletes Helm's own record of the releases that have been taken over, so that `helm uninstall`
/// cannot remove them. `None` if there is none.
pub fn retire_helm(work: &SetWork) -> Option<Step> {
    let secrets = work.draft.entry.releases.iter().flat_map(|release| {
        let identity = |name: &String| Identity {
            group: String::new(),
            kind: builtin::SECRET.name.clone(),
            key: Key::new(&release.namespace, name),
        };
        release.helm_secrets.iter().map(identity)
    });
    let objects: Vec<_> = secrets
        .map(|secret| (builtin::SECRET.api_version.clone(), secret))
        .collect();
    (!objects.is_empty()).then_some(Step::Discard(Discarding {
        objects,
        sequel: Sequel::HelmHasGone,
    }))
}

fn proceed(
    release: Arc<RenderedRelease>,
    phase: HookPhase,
    work: &mut SetWork,
    context: PassContext<'_>,
) -> Step {
    let hooks: Vec<_> = of(&release, phase, work).into_iter().cloned().collect();
    if context.cluster.horizon == Horizon::Eventually {
        let objects = hooks
            .iter()
            .map(|hook| hook.object.manifest.identity.clone());
        work.notices
            .extend(objects.map(|hook| Notice::WouldRun(phase, hook)));
        return end_phase(&release, phase, work, context);
    }
    let retry = work.plan.retry.clone();
    let Some(entry) = work.draft.release_mut(&release) else {
        return Step::Done;
    };
    // A set that is leaving has no revision to offer again.
    if phase.is_deletion() && entry.hooks.as_ref().is_some_and(|run| run.retry != retry) {
        releases::retry(entry);
    }
    let Some(run) = entry.hooks.clone() else {
        return Step::Done;
    };
    match (hooks.get(run.done as usize), run.failure) {
        (Some(_), Some(failure)) => report_failure(phase, failure, work, context),
        (Some(hook), None) => Step::ReadHook(HookTurn {
            object: hook.object.for_run(&run.id),
            hook: hook.clone(),
            release,
            phase,
        }),
        (None, _) => {
            let spent = hooks.iter().rev().filter(|hook| hook.goes_on_success);
            discard(spent, Sequel::EndPhase(release, phase), work, context)
        }
    }
}

fn set_run(release: &RenderedRelease, run: Option<HookRun>, work: &mut SetWork) {
    if let Some(entry) = work.draft.release_mut(release) {
        entry.installed |= run.is_none();
        entry.hooks = run;
    }
}

fn end_phase(
    release: &RenderedRelease,
    phase: HookPhase,
    work: &mut SetWork,
    context: PassContext<'_>,
) -> Step {
    let has_held_back = (work.desired.iter().flat_map(|desired| &desired.objects))
        .any(|object| releases::holds_back(object, work));
    let ended = work.draft.release(release).and_then(|it| it.hooks.as_ref());
    let next = phase
        .next()
        .map(|next| releases::run(next, release, ended, work));
    set_run(release, next, work);
    match phase {
        HookPhase::PreDelete => pruning::begin_withdrawal(work, context),
        HookPhase::PostDelete => pruning::finish(&Departure::Withdrawal, None, work, context),
        _ if has_held_back => {
            work.failure = None;
            work.rejected.clear();
            Step::Watch
        }
        _ => sequence::after_updates(work, context),
    }
}

/// Whether deleting a hook's object would take others along.
fn is_container(object: &Identity) -> bool {
    is_crd(object) || object.is("", "Namespace")
}

fn discard<'h>(
    hooks: impl Iterator<Item = &'h HookObject>,
    sequel: Sequel,
    work: &mut SetWork,
    context: PassContext<'_>,
) -> Step {
    let manifests = hooks.map(|hook| &hook.object.manifest);
    let objects: Vec<_> = manifests
        .filter(|manifest| !is_container(&manifest.identity) && !manifest.generates_name)
        .map(|manifest| (manifest.api_version.clone(), manifest.identity.clone()))
        .collect();
    let discarding = Discarding { objects, sequel };
    if discarding.objects.is_empty() {
        return discarding.done(Ok(()), work, context);
    }
    Step::Discard(discarding)
}

fn hold_withdrawal(why: &RemovalError, work: &mut SetWork) -> Step {
    work.draft.entry.undeleted = Some(for_binding(why));
    Step::Done
}

/// Ends the pass with the hook still to be waited for.
fn wait(phase: HookPhase, why: String, work: &mut SetWork, context: PassContext<'_>) -> Step {
    if phase.is_deletion() {
        return hold_withdrawal(&RemovalError::Hook(why), work);
    }
    work.hook = Some(Finding::Health(Health::Waiting(why)));
    sequence::assess(work, context)
}

fn report_failure(
    phase: HookPhase,
    failure: String,
    work: &mut SetWork,
    context: PassContext<'_>,
) -> Step {
    if phase.is_deletion() {
        let advice = format!("{failure}; run `outfitter retry`, or set skipHooks");
        return hold_withdrawal(&RemovalError::Hook(advice), work);
    }
    work.hook = Some(Finding::HookFailed(failure));
    sequence::assess(work, context)
}

impl HookTurn {
    /// Takes the hook's object as the cluster has it, and what the watches have seen.
    pub fn found(
        self,
        found: Result<Option<Existing>, Refusal>,
        watched: &Watched,
        work: &mut SetWork,
        context: PassContext<'_>,
    ) -> Step {
        let object = &self.object.manifest.identity;
        let was_created = self.run(work).is_some_and(|run| run.running.is_some());
        let live = match found {
            Err(refusal) => return self.refused(&refusal, work, context),
            Ok(Some(existing)) => existing.live,
            Ok(None) if !was_created => return Step::CreateHook(self),
            // It has cleaned itself up, as a Job with a short time to live does.
            Ok(None) if watched.failed_runs.get(object) == Some(&self.object.version) => {
                return self.fail("it has failed", work, context);
            }
            Ok(None) => return self.succeed(work, context),
        };
        if live.version.as_ref() == Some(&self.object.version) {
            return match &live.health {
                Health::Failed(cause) if runs_once(object) => self.fail(cause, work, context),
                Health::Waiting(_) if runs_once(object) && !was_created => self.start(work),
                Health::Waiting(_) if runs_once(object) => {
                    self.wait("has not finished", POLL, work, context)
                }
                _ => self.succeed(work, context),
            };
        }

        let owner = live.owner_key();
        if is_container(object) {
            self.succeed(work, context)
        } else if live.terminating {
            self.wait(
                "waits for its last run to be deleted",
                SHORT_POLL,
                work,
                context,
            )
        } else if let Some(rival) = self.rival(owner.as_ref(), work, context) {
            self.refused(&Refusal::OwnedByAnotherSet(rival), work, context)
        } else if self.hook.replaces_earlier || (owner.is_some() && runs_once(object)) {
            let hook = self.hook.clone();
            discard(
                [&hook].into_iter(),
                Sequel::Create(self.into()),
                work,
                context,
            )
        } else if owner.is_some() {
            // An earlier run has made it, and its policy keeps it. It may hold data.
            self.succeed(work, context)
        } else {
            self.fail(
                "it exists already, and its delete policy keeps it",
                work,
                context,
            )
        }
    }

    /// The other set that has the object as an ordinary one.
    fn rival(&self, owner: Option<&Key>, work: &SetWork, context: PassContext<'_>) -> Option<Key> {
        let owner = owner.filter(|owner| **owner != work.plan.key)?;
        let object = &self.object.manifest.identity;
        let mut holders = context.cluster.holders.iter();
        let nearby = [&work.plan.key, context.cluster.target.key()];
        let is_wanted = nearby.iter().all(|it| it.namespace != owner.namespace)
            || holders.any(|holder| holder.plan.key == *owner && holder.lists(object));
        is_wanted.then(|| owner.clone())
    }

    /// Takes what came of creating the hook's object.
    pub fn created(self, action: &Action, work: &mut SetWork, context: PassContext<'_>) -> Step {
        let manifest = &self.object.manifest;
        match action {
            Action::Rejected(refusal) => self.refused(refusal, work, context),
            Action::Unfinished => self.wait("is being created", SHORT_POLL, work, context),
            // The name of one with `generateName` is not known, so it cannot be waited for.
            _ if runs_once(&manifest.identity) && !manifest.generates_name => self.start(work),
            _ => self.succeed(work, context),
        }
    }

    fn run<'w>(&self, work: &'w mut SetWork) -> Option<&'w mut HookRun> {
        work.draft.release_mut(&self.release)?.hooks.as_mut()
    }

    /// Reading it once more opens the watch that reports its end.
    fn start(self, work: &mut SetWork) -> Step {
        let manifest = &self.object.manifest;
        work.has_updated = true;
        let Some(run) = self.run(work) else {
            return Step::Done;
        };
        let Key { namespace, name } = manifest.key();
        run.running = Some(RunningHook {
            api_version: manifest.api_version.clone(),
            kind: manifest.identity.kind.clone(),
            namespace,
            name,
        });
        Step::ReadHook(self)
    }

    fn succeed(self, work: &mut SetWork, context: PassContext<'_>) -> Step {
        work.has_updated = true;
        let Some(run) = self.run(work) else {
            return Step::Done;
        };
        run.done += 1;
        run.running = None;
        proceed(self.release, self.phase, work, context)
    }

    fn name(&self) -> String {
        let object = &self.object.manifest.identity;
        format!(
            "the {} hook {object} (from {})",
            self.phase, self.release.source
        )
    }

    fn wait(self, why: &str, poll: Duration, work: &mut SetWork, context: PassContext<'_>) -> Step {
        work.wake_by(context.now + poll);
        wait(self.phase, format!("{} {why}", self.name()), work, context)
    }

    fn refused(self, refusal: &Refusal, work: &mut SetWork, context: PassContext<'_>) -> Step {
        if refusal.is_transient() {
            work.must_retry = true;
            return wait(
                self.phase,
                format!("{}: {refusal}", self.name()),
                work,
                context,
            );
        }
        self.fail(&refusal.to_string(), work, context)
    }

    /// The hooks that have succeeded stay, since a retry goes on with this one and may need them.
    fn fail(self, cause: &str, work: &mut SetWork, context: PassContext<'_>) -> Step {
        let failure = for_binding(&format_args!("{}: {cause}", self.name()));
        let retry = work.plan.retry.clone().filter(|_| self.phase.is_deletion());
        let mut was_created = false;
        if let Some(run) = self.run(work) {
            was_created = run.running.take().is_some();
            run.failure = Some(failure.clone());
            run.retry = retry;
        }
        let spent = Some(&self.hook).filter(|hook| hook.goes_on_failure && was_created);
        discard(
            spent.into_iter(),
            Sequel::ReportFailure(self.phase, failure),
            work,
            context,
        )
    }
}

impl Discarding {
    /// Takes why not all of the objects could be deleted, if so.
    pub fn done(
        self,
        result: Result<(), RemovalError>,
        work: &mut SetWork,
        context: PassContext<'_>,
    ) -> Step {
        work.must_retry |= result.is_err();
        match (self.sequel, result) {
            (Sequel::Create(turn), Ok(())) => Step::ReadHook(*turn),
            (Sequel::EndPhase(release, phase), Ok(())) => end_phase(&release, phase, work, context),
            (Sequel::Create(turn), Err(error)) => {
                let why = format!("{} cannot replace its last run: {error}", turn.name());
                wait(turn.phase, why, work, context)
            }
            (Sequel::EndPhase(_, phase), Err(error)) => {
                let why = format!("the {phase} hooks cannot be cleaned up: {error}");
                wait(phase, why, work, context)
            }
            (Sequel::ReportFailure(phase, failure), _) => {
                report_failure(phase, failure, work, context)
            }
            (Sequel::HelmHasGone, Ok(())) => {
                for release in &mut work.draft.entry.releases {
                    release.helm_secrets.clear();
                }
                pruning::prune(work, context)
            }
            (Sequel::HelmHasGone, Err(error)) => {
                let why = format_args!("Helm's record of the release is still there: {error}");
                work.draft.entry.undeleted = Some(for_binding(&why));
                Step::Done
            }
        }
    }
}
