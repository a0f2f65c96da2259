//! Repairs and updates: which objects are due, how each is written, and what came of that.

use std::fmt;
use std::sync::Arc;

use super::entry::{Finding, NOT_RECREATED};
use super::object::{self, Need, ObjectPlanner};
use super::permission::{self, Proposal};
use super::recreation::{NotRecreated, Recreation};
use super::sequence::{self, Step};
use super::work::Drift;
use super::{
    Found, Notice, Observation, PassContext, SetWork, Watched, health, ownership, releases, window,
};
use crate::apply::{Act, Action, ApplyOptions, Change, LiveObject, OnRejection, Refusal};
use crate::controllers::sets::addon_sets::rollout::Duty;
use crate::payload::{Scoping, Wave};
use crate::sources::DesiredObject;
use crate::telemetry::text;

/// Each wave may have an object that must be recreated before the later waves can be sent.
const MAX_RECREATION_ROUNDS: usize = Wave::ALL.len();
/// How much of the server's refusal is kept when the reason for not recreating has to fit after it.
const MAX_REFUSAL_BYTES: usize = 240;

/// An object that is due.
pub struct Lookup {
    pub desired: Arc<DesiredObject>,
    /// What a watch shows of it, which saves reading it.
    pub watched: Option<Arc<LiveObject>>,
}

pub struct PlannedWrite {
    pub desired: Arc<DesiredObject>,
    pub options: ApplyOptions,
    pub(super) before: Option<Arc<LiveObject>>,
    /// The object belongs to another set.
    is_contested: bool,
}

/// An object that could not be written.
pub struct Rejected {
    pub write: PlannedWrite,
    pub refusal: Refusal,
    /// Set if deleting the object would have got its manifest through.
    pub not_recreated: Option<NotRecreated>,
}

/// The repairs, or the updates, of one pass.
pub struct Sending {
    pub(super) need: Need,
    /// The objects that have not landed yet.
    pub lookups: Vec<Lookup>,
    /// Those of them that were refused in the last batch.
    pub(super) rejected: Vec<Rejected>,
    /// How often objects have been deleted to make way, and the rest sent again.
    round: usize,
    /// During the repairs: the updates that follow them.
    updates: Vec<Lookup>,
}

/// Objects to write, in waves.
pub struct Batch {
    sending: Sending,
    pub writes: Vec<PlannedWrite>,
}

impl Sending {
    pub(super) fn of_what_is_due(
        watched: &Watched,
        work: &mut SetWork,
        context: PassContext<'_>,
    ) -> Self {
        let plan = Arc::clone(&work.plan);
        let objects = ObjectPlanner::new(&plan);
        let may_repair = permission::ask(Proposal::Repair, work, context).is_granted();
        let mut repairs = Vec::new();
        let mut updates = Vec::new();

        for desired in work
            .desired
            .clone()
            .iter()
            .flat_map(|desired| &desired.objects)
        {
            let object = &desired.manifest.identity;
            let observation = watched.of(object);
            let lookup = || Lookup {
                desired: Arc::clone(desired),
                watched: match observation {
                    Observation::Present(live) => Some(Arc::clone(live)),
                    _ => None,
                },
            };
            let may_update =
                || permission::ask(Proposal::Update(object), work, context).is_granted();
            match objects.need(desired, &work.draft, watched) {
                _ if matches!(observation, Observation::Present(live) if live.paused) => {}
                Some(Need::Update) if may_update() && !releases::holds_back(desired, work) => {
                    updates.push(lookup());
                }
                // Its earlier manifest is not at hand, and the new one is better than none.
                Some(Need::Update) if window::restores(object, observation, work) => {
                    repairs.push(lookup());
                }
                Some(Need::Repair) if may_repair => {
                    match work.memory.fights.paused_until(object, context.now) {
                        Some(time) => work.wake_by(time),
                        None => repairs.push(lookup()),
                    }
                }
                _ => {}
            }
        }
        // Repairs can take long, and what the watches show now may be outdated after them.
        if !repairs.is_empty() {
            for update in &mut updates {
                update.watched = None;
            }
        }
        Self {
            need: Need::Repair,
            lookups: repairs,
            rejected: Vec::new(),
            round: 0,
            updates,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.lookups.is_empty() && self.updates.is_empty()
    }

    pub(super) fn into_updates(self) -> Self {
        Self {
            need: Need::Update,
            lookups: self.updates,
            rejected: Vec::new(),
            round: 0,
            updates: Vec::new(),
        }
    }

    pub fn begin(self, work: &mut SetWork, context: PassContext<'_>) -> Step {
        if self.lookups.is_empty() {
            return sequence::after_sending(self, work, context);
        }
        work.watched = None;
        Step::Look(self)
    }

    /// Sends what has not landed once more, now that objects have been deleted to make way.
    pub(super) fn try_again(mut self) -> Step {
        self.round += 1;
        Step::Look(self)
    }

    /// Takes what was found for each of the `lookups`, and decides how each object is written.
    pub fn plan_writes(
        mut self,
        found: Vec<Result<Found, Refusal>>,
        work: &mut SetWork,
        context: PassContext<'_>,
    ) -> Step {
        let plan = Arc::clone(&work.plan);
        let objects = ObjectPlanner::new(&plan);
        let mut writes = Vec::new();
        self.rejected.clear();
        for (Lookup { desired, .. }, found) in
            std::mem::take(&mut self.lookups).into_iter().zip(found)
        {
            let (found, failed_lookup) = match found {
                Ok(found) => (found, None),
                Err(refusal) => (Found::absent(Scoping::Namespaced), Some(refusal)),
            };
            let object = &desired.manifest.identity;
            let is_paused = found.live.as_ref().is_some_and(|live| live.paused);
            work.draft.note_pause(object, is_paused);
            if is_paused {
                // No watch has shown the pause, so none may tell of its end.
                work.must_retry = true;
                continue;
            }
            let rival = ownership::rival(context.cluster, &work.plan.key, object, &found);
            let is_contested = rival.is_some();
            // A set on its way out does not contend for what another has taken.
            if is_contested && work.duty != Duty::Deliver {
                continue;
            }
            let options = match failed_lookup {
                Some(refusal) => ApplyOptions::new(Act::Refuse(refusal)),
                None => objects.options(&work.draft, &desired, &found, rival),
            };
            writes.push(PlannedWrite {
                desired,
                options,
                before: found.live,
                is_contested,
            });
        }
        if writes.is_empty() {
            return self.finish(work, context);
        }
        Step::Apply(Batch {
            sending: self,
            writes,
        })
    }

    pub(super) fn finish(mut self, work: &mut SetWork, context: PassContext<'_>) -> Step {
        if !self.lookups.is_empty() {
            work.failure = Some(failure(&self.rejected));
        }
        work.rejected.append(&mut self.rejected);
        sequence::after_sending(self, work, context)
    }
}

impl Batch {
    /// An update stops at a wave with a refused object. A repair puts back all that it can, and so
    /// does a rollback: a later wave may have the cure, such as the Pods of a webhook.
    pub fn on_rejection(&self, work: &SetWork) -> OnRejection {
        if self.sending.need == Need::Update && !work.draft.entry.returning {
            OnRejection::HoldBack
        } else {
            OnRejection::GoOn
        }
    }

    /// Takes one change for each of the `writes`.
    pub fn record(self, changes: &[Change], work: &mut SetWork, context: PassContext<'_>) -> Step {
        let Self {
            mut sending,
            writes,
        } = self;
        let manager = work.plan.field_manager();
        for (write, change) in writes.into_iter().zip(changes) {
            if change.action.has_landed() {
                let after = change
                    .live
                    .as_ref()
                    .or(write.before.as_ref())
                    .map(Arc::as_ref);
                record_landing(&write, after, &manager, work);
                match sending.need {
                    Need::Update => {
                        work.has_updated = true;
                        health::remember_update(&write, work, context.now);
                    }
                    Need::Repair => record_repair(&write, after, &manager, work, context),
                }
                continue;
            }
            // The watches may not show yet what this pass has deleted, so a retry reads the object.
            sending.lookups.push(Lookup {
                desired: Arc::clone(&write.desired),
                watched: None,
            });
            if let Action::Rejected(refusal) = &change.action {
                let refusal = refusal.clone();
                sending.rejected.push(Rejected {
                    write,
                    refusal,
                    not_recreated: None,
                });
            }
        }
        if sending.round == MAX_RECREATION_ROUNDS {
            return sending.finish(work, context);
        }
        Recreation::begin(sending, work, context)
    }
}

fn record_landing(
    write: &PlannedWrite,
    after: Option<&LiveObject>,
    manager: &str,
    work: &mut SetWork,
) {
    let manifest = &write.desired.manifest;
    let Some(item) = work.draft.inventory.get_mut(&manifest.identity) else {
        return;
    };
    item.sent = object::landed(&work.plan.policy, &write.desired);
    item.fields = after.and_then(|live| live.fields(manager)).map(Into::into);
    item.adopted = write.options.adopted;
    item.confidential = manifest.confidential;
    item.failed = false;
}

fn record_repair(
    write: &PlannedWrite,
    after: Option<&LiveObject>,
    manager: &str,
    work: &mut SetWork,
    context: PassContext<'_>,
) {
    let Some(drift) = repaired_drift(write, after, manager) else {
        return;
    };
    let object = write.desired.manifest.identity.clone();
    let opponent = match &drift {
        Drift::ChangedBy(opponent) => Some(opponent.clone()),
        Drift::Deleted | Drift::LostField | Drift::OtherVersion => None,
    };
    work.memory
        .fights
        .record_repair(&object, opponent, context.now);
    work.notices.push(Notice::Repaired { object, drift });
}

/// What a repair has undone. `None` if it turns out that nothing had drifted.
fn repaired_drift(
    write: &PlannedWrite,
    after: Option<&LiveObject>,
    manager: &str,
) -> Option<Drift> {
    if write.options.act == Act::Nothing {
        return None;
    }
    let Some(before) = &write.before else {
        return Some(Drift::Deleted);
    };
    let Some(after) = after else {
        return Some(Drift::LostField);
    };
    if let Some(opponent) = before
        .overruled(after)
        .filter(|name| *name != manager)
        .last()
    {
        return Some(Drift::ChangedBy(opponent.into()));
    }
    if object::has_other_version(before, &write.desired) {
        return Some(Drift::OtherVersion);
    }
    // An edit of an ignored field inside an atomic list takes the whole list from us. The write has
    // only made us its owner again.
    if !write.options.ignored.is_empty() && after.generation == before.generation {
        return None;
    }
    Some(Drift::LostField)
}

/// Reports a conflict first, and then a refusal that no retry will cure.
fn failure(rejected: &[Rejected]) -> Finding {
    let first = rejected
        .iter()
        .min_by_key(|one| (!one.is_conflict(), one.is_transient()));
    // With nothing rejected, the daemon is shutting down and has stopped the delivery.
    let Some(first) = first else {
        return Finding::Unknown;
    };
    let others = match rejected.len() - 1 {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    let desired = &first.write.desired;
    let objects = format!(
        "{}{others} (from {})",
        desired.manifest.identity, desired.source
    );
    if first.is_conflict() {
        return Finding::Conflict(format!("{objects}: {first}"));
    }
    Finding::Refused {
        objects,
        cause: first.to_string(),
        is_transient: first.is_transient(),
    }
}

impl Rejected {
    fn is_conflict(&self) -> bool {
        self.write.is_contested
    }

    fn is_transient(&self) -> bool {
        match &self.not_recreated {
            Some(why) => why.is_transient(),
            None => self.refusal.is_transient(),
        }
    }
}

impl fmt::Display for Rejected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(why) = &self.not_recreated else {
            return self.refusal.fmt(f);
        };
        let refusal = text::truncated(self.refusal.to_string(), MAX_REFUSAL_BYTES);
        write!(f, "{refusal}{NOT_RECREATED}{why}")
    }
}
