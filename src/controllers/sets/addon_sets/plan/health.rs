//! A set's health on one cluster, from what the watches show.

use std::fmt::Display;
use std::time::Duration;

use jiff::Timestamp;

use super::entry::Finding;
use super::removal::wave_of;
use super::{KindObservation, Observation, PlannedWrite, SetWork, Watched, progress};
use crate::api::outfitter::addon_binding::{InventoryItem, Sent};
use crate::api::outfitter::addon_set::{ALLOW_EMPTY_ANNOTATION, Strategy};
use crate::apply::health::Health;
use crate::apply::{LiveObject, Particulars};
use crate::payload::{Identity, Wave};
use crate::sources::{Desired, runs_once};

/// An APIService's status does not say which spec it is about. The server probes a new one within
/// this time.
const API_SERVICE_PROBE: Duration = Duration::from_secs(10);

pub struct Assessment {
    pub finding: Finding,
    /// The object of the set that the finding names.
    pub subject: Option<Identity>,
    /// What a healthy object leaves undone on purpose.
    pub note: Option<String>,
    /// When time alone will change an object's health, ahead of the set's timeout.
    pub changes_at: Option<Timestamp>,
}

/// Notes in the inventory what the objects themselves will not show later: how a Job or Pod has
/// fared, and that a DaemonSet had Pods.
pub fn remember(watched: &Watched, work: &mut SetWork) {
    let is_returning = work.draft.entry.returning;
    for (object, item) in &mut work.draft.inventory {
        if !counts(object, item, work.desired.as_deref()) {
            continue;
        }
        let observation = watched.of(object);
        if let Observation::Present(live) = observation {
            remember_placement(item, live);
        }
        if !runs_once(object) {
            continue;
        }
        match observation {
            Observation::Present(live) => {
                item.running = matches!(live.health, Health::Waiting(_)) && !live.terminating;
            }
            Observation::Missing => item.running = false,
            Observation::Unknown | Observation::Unwatchable(_) | Observation::Unwatched => {}
        }
        item.failed = match observation {
            Observation::Present(live) if is_returning && is_other_run(item, live) => item.failed,
            Observation::Present(live) if !live.terminating => {
                matches!(live.health, Health::Failed(_))
            }
            _ => {
                let failed_version = watched.failed_runs.get(object).cloned().map(Sent::Landed);
                item.failed || failed_version.as_ref() == Some(&item.sent)
            }
        };
    }
}

/// Notes what an update that has just landed has overwritten.
pub fn remember_update(write: &PlannedWrite, work: &mut SetWork, now: Timestamp) {
    let object = &write.desired.manifest.identity;
    let (Some(before), Some(item)) = (&write.before, work.draft.inventory.get_mut(object)) else {
        return;
    };
    if work.draft.entry.returning {
        // The last completed revision may well have had no Pods here.
        item.placement = None;
    } else {
        remember_placement(item, before);
    }
    let has_changed = before.version.as_ref() != Some(&write.desired.version);
    if has_changed && object.is("apiregistration.k8s.io", "APIService") {
        let probed_at = now + API_SERVICE_PROBE.min(work.plan.policy.timeout / 2);
        work.memory.unprobed.insert(object.clone(), probed_at);
    }
}

/// Keeps the placement with which a DaemonSet last wanted Pods, until it is clear that it has lost
/// its nodes or is meant to have none.
fn remember_placement(item: &mut InventoryItem, live: &LiveObject) {
    let Some(workload) = live.workload() else {
        return;
    };
    let Some(placement) = &workload.placement else {
        return;
    };
    if workload.wanted > 0 {
        item.placement = Some(placement.digest.clone());
    } else if placement.may_be_empty || item.placement.as_ref() == Some(&placement.digest) {
        item.placement = None;
    }
}

/// A rollback deletes the bad revision's run and creates none, so a watch that lags still shows it.
fn is_other_run(item: &InventoryItem, live: &LiveObject) -> bool {
    let version = live.version.clone().map(Sent::Landed);
    version.is_some_and(|version| version != item.sent)
}

/// The first failure among the objects that have landed, or else the first that is not ready.
pub fn assess(watched: &Watched, work: &SetWork, now: Timestamp) -> Assessment {
    let judge = Judge { watched, work, now };
    let mut tally = HealthTally::default();
    let mut note = None;
    let mut deadlines: Vec<_> = work.memory.unprobed.values().copied().collect();
    // A webhook or an APIService is down for as long as its Pods are, and they tell why.
    let mut objects: Vec<_> = judged(work).collect();
    objects.sort_by_key(|(object, _)| wave_of(object) == Wave::Interceptors);
    for (object, item) in objects {
        tally.add(object, Some(object), judge.health_of(object, item));
        if let Observation::Present(live) = watched.of(object) {
            deadlines.extend(judge.own_deadline(live));
            if let Some(held_back) = live.workload().and_then(|it| it.held_back.as_ref()) {
                note.get_or_insert_with(|| format!("{object}: {held_back}"));
            }
        }
    }
    for (kind, observation) in &watched.checked_kinds {
        tally.add_checked_kind(kind, observation);
    }
    let (finding, subject) = tally.into_finding();
    Assessment {
        finding,
        subject,
        note,
        changes_at: deadlines.into_iter().filter(|time| *time > now).min(),
    }
}

/// The objects whose health is the set's.
pub fn judged(work: &SetWork) -> impl Iterator<Item = (&Identity, &InventoryItem)> {
    let inventory = work.draft.inventory.iter();
    inventory.filter(|(object, item)| counts(object, item, work.desired.as_deref()))
}

/// Whether the object has been sent, and the cluster's revision still lists it.
fn counts(object: &Identity, item: &InventoryItem, desired: Option<&Desired>) -> bool {
    item.sent != Sent::Never && desired.is_none_or(|desired| desired.listing.has_exactly(object))
}

struct Judge<'a> {
    watched: &'a Watched,
    work: &'a SetWork,
    now: Timestamp,
}

impl Judge<'_> {
    /// `None` if it cannot be told yet.
    fn health_of(&self, object: &Identity, item: &InventoryItem) -> Option<Health> {
        let work = self.work;
        let policy = &work.plan.policy;
        let check = policy.check(&item.api_version, &item.kind);
        if check.is_some_and(|check| check.compiled.is_none()) {
            return None;
        }
        let may_disappear = runs_once(object) || policy.spec.strategy == Strategy::ApplyOnce;
        let will_be_repaired = || {
            policy.spec.strategy == Strategy::Enforce
                && work.desired.is_some()
                && work.memory.fights.paused_until(object, self.now).is_none()
        };
        let is_returning_run = work.draft.entry.returning
            && runs_once(object)
            && policy.spec.strategy != Strategy::ApplyOnce;
        let is_unprobed = (work.memory.unprobed.get(object)).is_some_and(|time| *time > self.now);
        match self.watched.of(object) {
            Observation::Present(live) if is_unprobed && live.health == Health::Healthy => Some(
                Health::Waiting("its status may be that of its earlier spec".into()),
            ),
            Observation::Present(live) if is_returning_run && is_other_run(item, live) => None,
            Observation::Present(live) if !(live.terminating && may_disappear) => match check {
                Some(_) => Some(live.health.clone()),
                None => self.by_built_in_rules(item, live),
            },
            _ if item.failed => Some(Health::Failed("it has failed".into())),
            // It went during this pass, and the next one puts it back.
            Observation::Missing if !may_disappear && will_be_repaired() => None,
            Observation::Missing if !may_disappear => Some(Health::Waiting("it is missing".into())),
            Observation::Unwatchable(cause) => {
                Some(Health::Waiting(format!("it cannot be watched: {cause}")))
            }
            Observation::Unknown => None,
            Observation::Present(_) | Observation::Missing | Observation::Unwatched => {
                Some(Health::Healthy)
            }
        }
    }

    /// The rules that need more than the object as it is now.
    fn by_built_in_rules(&self, item: &InventoryItem, live: &LiveObject) -> Option<Health> {
        let is_emptied =
            item.placement.is_some() && live.workload().is_some_and(|it| it.wanted == 0);
        let is_overdue = self.own_deadline(live).is_some_and(|time| time <= self.now);
        match (&live.health, &live.particulars) {
            _ if is_emptied => Some(Health::Failed(format!(
                "a change of its spec has taken it off every node; if that is meant, give it the \
                 annotation {ALLOW_EMPTY_ANNOTATION}: \"true\""
            ))),
            (Health::Waiting(cause), _) if is_overdue => Some(Health::Failed(cause.clone())),
            (Health::Waiting(_), Particulars::UnusedClaim { class }) if !live.terminating => {
                match self.watched.classes.get(class) {
                    Some(Observation::Present(class))
                        if class.particulars == Particulars::ClassThatWaitsForConsumers =>
                    {
                        Some(Health::Healthy)
                    }
                    Some(Observation::Unknown) => None,
                    _ => Some(live.health.clone()),
                }
            }
            (health, _) => Some(health.clone()),
        }
    }

    /// A Deployment's missed deadline may be left from an earlier revision. It counts once as much
    /// time has passed since this revision last made progress.
    fn own_deadline(&self, live: &LiveObject) -> Option<Timestamp> {
        let deadline = live.workload()?.missed_deadline?;
        progress::last(self.work, self.now)
            .checked_add(deadline)
            .ok()
    }
}

/// A message, and the object of the set that it is about.
type Complaint = (String, Option<Identity>);

#[derive(Default)]
struct HealthTally {
    first_failed: Option<Complaint>,
    first_waiting: Option<Complaint>,
    has_unknown: bool,
}

impl HealthTally {
    fn add(&mut self, name: &impl Display, object: Option<&Identity>, health: Option<Health>) {
        let (first, cause) = match health {
            Some(Health::Healthy) => return,
            Some(Health::Failed(cause)) => (&mut self.first_failed, cause),
            Some(Health::Waiting(cause)) => (&mut self.first_waiting, cause),
            None => {
                self.has_unknown = true;
                return;
            }
        };
        first.get_or_insert_with(|| (format!("{name}: {cause}"), object.cloned()));
    }

    fn add_checked_kind(&mut self, kind: &str, observation: &KindObservation) {
        let waiting = |cause: &str| Some(Health::Waiting(cause.into()));
        let health = match observation {
            KindObservation::Listed(objects) if objects.is_empty() => {
                waiting("the cluster has none")
            }
            KindObservation::Listed(objects) => {
                for (key, live) in objects {
                    self.add(
                        &format_args!("{kind} {key}"),
                        None,
                        Some(live.health.clone()),
                    );
                }
                return;
            }
            KindObservation::NotServed => waiting("the cluster serves no such kind"),
            KindObservation::Unwatchable(cause) => waiting(cause),
            KindObservation::Unknown => None,
        };
        self.add(&format_args!("the check on {kind}"), None, health);
    }

    fn into_finding(self) -> (Finding, Option<Identity>) {
        match (self.first_failed, self.first_waiting) {
            (Some((cause, object)), _) => (Finding::Health(Health::Failed(cause)), object),
            // While a watch is still listing, the stored message may name an object that it has yet
            // to show. Naming another now would cause a write, and a second one to change it back.
            _ if self.has_unknown => (Finding::Unknown, None),
            (None, Some((cause, object))) => (Finding::Health(Health::Waiting(cause)), object),
            (None, None) => (Finding::Health(Health::Healthy), None),
        }
    }
}
