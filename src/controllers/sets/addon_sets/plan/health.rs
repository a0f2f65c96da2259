//! A set's health on one cluster, from what the watches show.

use std::fmt::Display;

use jiff::Timestamp;

use super::entry::Finding;
use super::{KindObservation, Observation, SetWork, Watched};
use crate::api::outfitter::addon_binding::{InventoryItem, Sent};
use crate::api::outfitter::addon_set::Strategy;
use crate::apply::health::Health;
use crate::payload::Identity;
use crate::sources::{Desired, runs_once};

/// Notes in the inventory which Jobs and Pods have failed, since they may soon be cleaned up.
pub fn note_failed_runs(watched: &Watched, work: &mut SetWork) {
    for (object, item) in &mut work.draft.inventory {
        if !runs_once(object) || !counts(object, item, work.desired.as_deref()) {
            continue;
        }
        item.failed = match watched.of(object) {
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

/// The first failure among the objects that have landed, or else the first that is not ready.
pub fn assess(watched: &Watched, work: &SetWork, now: Timestamp) -> Finding {
    let mut tally = HealthTally::default();
    for (object, item) in &work.draft.inventory {
        if counts(object, item, work.desired.as_deref()) {
            tally.add(
                object,
                of_object(object, item, watched.of(object), work, now),
            );
        }
    }
    for (kind, observation) in &watched.checked_kinds {
        let check = format!("the check on {kind}");
        let waiting = |cause: &str| Some(Health::Waiting(cause.into()));
        match observation {
            KindObservation::Listed(objects) if objects.is_empty() => {
                tally.add(&check, waiting("the cluster has none"));
            }
            KindObservation::Listed(objects) => {
                for (key, live) in objects {
                    tally.add(&format_args!("{kind} {key}"), Some(live.health.clone()));
                }
            }
            KindObservation::NotServed => {
                tally.add(&check, waiting("the cluster serves no such kind"));
            }
            KindObservation::Unwatchable(cause) => tally.add(&check, waiting(cause)),
            KindObservation::Unknown => tally.add(&check, None),
        }
    }
    tally.into_finding()
}

/// Whether the object has been sent, and the cluster's revision still lists it.
fn counts(object: &Identity, item: &InventoryItem, desired: Option<&Desired>) -> bool {
    item.sent != Sent::Never && desired.is_none_or(|desired| desired.listing.has_exactly(object))
}

/// `None` if it cannot be told yet.
fn of_object(
    object: &Identity,
    item: &InventoryItem,
    observation: &Observation,
    work: &SetWork,
    now: Timestamp,
) -> Option<Health> {
    let policy = &work.plan.policy;
    let check = policy.check(&item.api_version, &item.kind);
    if check.is_some_and(|check| check.compiled.is_none()) {
        return None;
    }
    let may_disappear = runs_once(object) || policy.spec.strategy == Strategy::ApplyOnce;
    let will_be_repaired = || {
        policy.spec.strategy == Strategy::Enforce
            && work.desired.is_some()
            && work.memory.fights.paused_until(object, now).is_none()
    };
    match observation {
        Observation::Present(live) if !(live.terminating && may_disappear) => {
            Some(live.health.clone())
        }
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

#[derive(Default)]
struct HealthTally {
    first_failed: Option<String>,
    first_waiting: Option<String>,
    has_unknown: bool,
}

impl HealthTally {
    fn add(&mut self, subject: &impl Display, health: Option<Health>) {
        let (first, cause) = match health {
            Some(Health::Healthy) => return,
            Some(Health::Failed(cause)) => (&mut self.first_failed, cause),
            Some(Health::Waiting(cause)) => (&mut self.first_waiting, cause),
            None => {
                self.has_unknown = true;
                return;
            }
        };
        first.get_or_insert_with(|| format!("{subject}: {cause}"));
    }

    fn into_finding(self) -> Finding {
        if let Some(cause) = self.first_failed {
            return Finding::Health(Health::Failed(cause));
        }
        // While a watch is still listing, the stored message may name an object that it has yet to
        // show. Naming another now would cause a write, and a second one to change it back.
        if self.has_unknown {
            return Finding::Unknown;
        }
        Finding::Health(self.first_waiting.map_or(Health::Healthy, Health::Waiting))
    }
}
