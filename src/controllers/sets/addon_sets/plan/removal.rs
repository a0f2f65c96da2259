//! The one way in which a set deletes objects, whether it prunes, withdraws or recreates them.
//!
//! 1. Find out what the other sets list.
//! 2. Confirm with the hub that the set still asks for this.
//! 3. For each wave, last first: read its objects, spare the protected ones, and delete the rest.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::permission::Horizon;
use super::protection::{self, Doomed, Protection};
use super::recreation::Recreation;
use super::residents::{self, Occupants};
use super::sequence::Step;
use super::{
    Existing, NeighbourError, Neighbourhood, Notice, PassContext, SetWork, hooks, ownership,
    pruning,
};
use crate::api::builtin;
use crate::apply::{Action, Change, Deletion, Dependents, Refusal};
use crate::controllers::sets::addon_sets::rollout::SetProblem;
use crate::payload::{Identity, Listing, Scoping, Wave};
use crate::sources::Desired;

/// Why the hub did not confirm a deletion.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unconfirmed {
    #[error("the set cannot be read: {0}")]
    Unreadable(Refusal),
    #[error("the set has just changed, or is being moved")]
    Changed,
}

/// Why objects that are to go are still there.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum RemovalError {
    #[error("the set has an error ({0})")]
    SetUnusable(SetProblem),
    #[error(transparent)]
    UpcomingRevision(SetProblem),
    #[error(transparent)]
    Neighbour(#[from] NeighbourError),
    #[error(transparent)]
    Unconfirmed(#[from] Unconfirmed),
    #[error("{object}: {refusal}")]
    Refused { object: Identity, refusal: Refusal },
    #[error("{0} is held by its finalizers")]
    Finalizing(Identity),
    #[error("the AddonSet {0} depends on this set, and is still on the cluster")]
    Dependent(String),
    #[error("{0}")]
    Hook(String),
    #[error("a chart has delete hooks, and cannot be rendered; set skipHooks to do without them")]
    UnknownHooks,
    #[error("{object} waits for {occupant} to go")]
    Occupied {
        object: Identity,
        occupant: Identity,
    },
}

/// What became of an object that was to be deleted.
#[derive(Debug)]
pub(super) enum Fate {
    Absent,
    Deleted,
    /// It has been deleted, and its finalizers keep it for now.
    Finalizing,
    Spared(Protection),
    /// A Namespace or CRD, which can go once this object in it or of it has.
    Held(Identity),
    Failed(Refusal),
}

/// Why objects leave a set's inventory.
pub(super) enum Departure {
    /// The revision that the cluster has, which is this one, no longer lists them.
    Pruning(Arc<Desired>),
    Withdrawal,
}

enum Purpose {
    Depart(Departure),
    Recreate(Box<Recreation>),
}

/// Objects on their way to being deleted.
pub struct Removal {
    purpose: Purpose,
    /// What is deleted next.
    pub wave: Vec<Identity>,
    /// What is deleted after that, last first.
    later_waves: Vec<Vec<Identity>>,
    /// What must stay because some set lists it.
    listed: Listing,
    /// What keeps a Namespace or CRD from being deleted, besides that.
    occupants: Occupants,
    fates: Vec<(Identity, Fate)>,
    /// The objects whose deletion this removal has asked for.
    deleted: Vec<Identity>,
}

/// The objects of one wave that nothing protects.
pub struct DeletionWave {
    removal: Removal,
    pub deletions: Vec<Deletion>,
    /// For each of the `deletions`, its place among the removal's fates.
    positions: Vec<usize>,
}

impl Removal {
    pub(super) fn to_depart(objects: Vec<Identity>, departure: Departure) -> Self {
        Self::new(objects, Purpose::Depart(departure))
    }

    pub(super) fn to_recreate(objects: Vec<Identity>, recreation: Recreation) -> Self {
        Self::new(objects, Purpose::Recreate(recreation.into()))
    }

    fn new(wave: Vec<Identity>, purpose: Purpose) -> Self {
        Self {
            purpose,
            wave,
            later_waves: Vec::new(),
            listed: Listing::default(),
            occupants: Occupants::default(),
            fates: Vec::new(),
            deleted: Vec::new(),
        }
    }

    pub fn with_neighbours(
        mut self,
        neighbourhood: &Neighbourhood,
        work: &mut SetWork,
        context: PassContext<'_>,
    ) -> Step {
        match ownership::listed_by_others(context.cluster, &work.plan.key, neighbourhood) {
            Ok(listed) => self.listed = listed,
            Err(error) => return self.block(&error.into(), work, context),
        }
        self.occupants = residents::occupants_besides(&work.plan, context.cluster);
        let Purpose::Depart(departure) = &self.purpose else {
            let own = work.desired.iter().flat_map(|desired| desired.identities());
            self.occupants.staying.extend(own.cloned());
            return Step::Confirm(self);
        };

        if let Departure::Withdrawal = departure
            && let Some(set) = residents::unread(&neighbourhood.dependents, context.cluster)
        {
            let name = set.seen_from(&work.plan.key.namespace).into();
            return self.block(&NeighbourError::NotRead(name).into(), work, context);
        }
        if let Departure::Pruning(desired) = departure {
            let upcoming = match ownership::listed_by_upcoming(&work.plan.key, neighbourhood) {
                Ok(upcoming) => upcoming,
                Err(problem) => {
                    return self.block(&RemovalError::UpcomingRevision(problem), work, context);
                }
            };
            pruning::keep_returning(&mut self.wave, desired, &upcoming.iter().cloned().collect());
            self.occupants.staying.extend(upcoming);
            // The revision may list a stale object under another spelling of its namespace.
            self.listed.extend(desired.identities().cloned());
        }

        // Objects that all pass to other sets need no permit, since none of them is deleted.
        if self
            .wave
            .iter()
            .all(|object| self.listed.has(object, Scoping::Namespaced))
        {
            let spared = self
                .wave
                .drain(..)
                .map(|object| (object, Fate::Spared(Protection::Listed)));
            self.fates.extend(spared);
            return self.finish(work, context);
        }
        if !pruning::is_permitted(departure, work, context) {
            return self.finish(work, context);
        }
        self.later_waves = in_waves(std::mem::take(&mut self.wave), work);
        self.wave = self.later_waves.pop().unwrap_or_default();
        Step::Confirm(self)
    }

    pub fn confirmed(
        self,
        answer: Result<(), Unconfirmed>,
        work: &mut SetWork,
        context: PassContext<'_>,
    ) -> Step {
        match answer {
            Ok(()) if matches!(self.purpose, Purpose::Depart(Departure::Withdrawal)) => {
                let hook = hooks::before_withdrawal(&self.listed, work, context);
                hook.unwrap_or(Step::LookBeforeDeleting(self))
            }
            Ok(()) => Step::LookBeforeDeleting(self),
            Err(unconfirmed) => self.block(&unconfirmed.into(), work, context),
        }
    }

    /// Takes what was found for each object of the `wave`, and decides which of them are deleted.
    pub fn plan_deletions(
        mut self,
        found: Vec<Result<Option<Existing>, Refusal>>,
        work: &SetWork,
        context: PassContext<'_>,
    ) -> Step {
        let mut deletions = Vec::new();
        let mut positions = Vec::new();
        for (object, found) in std::mem::take(&mut self.wave).into_iter().zip(found) {
            let existing = match found {
                Ok(Some(existing)) => existing,
                Ok(None) => {
                    self.fates.push((object, Fate::Absent));
                    continue;
                }
                Err(refusal) => {
                    self.fates.push((object, Fate::Failed(refusal)));
                    continue;
                }
            };
            let fate = self.fate_of(&object, &existing, work, context);
            if matches!(fate, Fate::Deleted | Fate::Finalizing) && !existing.live.terminating {
                positions.push(self.fates.len());
                deletions.push(Deletion {
                    object: object.clone(),
                    kind: existing.kind,
                    uid: existing.uid,
                    dependents: self.dependents_of(&object),
                });
            }
            self.fates.push((object, fate));
        }
        Step::Delete(DeletionWave {
            removal: self,
            deletions,
            positions,
        })
    }

    fn fate_of(
        &self,
        object: &Identity,
        existing: &Existing,
        work: &SetWork,
        context: PassContext<'_>,
    ) -> Fate {
        let doomed = Doomed {
            object,
            existing,
            item: work.draft.item(object),
            replacement: match &self.purpose {
                Purpose::Recreate(recreation) => recreation.replacement_of(object),
                Purpose::Depart(_) => None,
            },
            is_taken_over: work.plan.policy.spec.take_over,
        };
        if let Some(protection) = doomed.protection(&work.plan.key, &self.listed) {
            return Fate::Spared(protection);
        }
        if existing.live.paused {
            return Fate::Failed(Refusal::Paused);
        }
        if wave_of(object) == Wave::Definitions
            && let Some(fate) = self.fate_if_occupied(object, existing)
        {
            return fate;
        }
        if existing.live.has_finalizers && context.cluster.horizon == Horizon::Now {
            Fate::Finalizing
        } else {
            Fate::Deleted
        }
    }

    /// A set that stays on the cluster holds its Namespace or CRD until that is free. One that
    /// leaves waits only for occupants that are leaving too, and otherwise lets go of it.
    fn fate_if_occupied(&self, container: &Identity, existing: &Existing) -> Option<Fate> {
        let occupant_among = |objects| protection::occupant(container, &existing.live, objects);
        let spared = self
            .fates
            .iter()
            .filter(|(_, fate)| matches!(fate, Fate::Spared(why) if *why != Protection::Listed));
        let spared: Listing = spared.map(|(object, _)| object.clone()).collect();
        if let Some(occupant) = occupant_among(&spared) {
            return Some(Fate::Spared(Protection::Occupied(occupant)));
        }
        let staying =
            occupant_among(&self.listed).or_else(|| occupant_among(&self.occupants.staying));
        match (staying, &self.purpose) {
            (Some(occupant), Purpose::Depart(Departure::Pruning(_))) => Some(Fate::Held(occupant)),
            (Some(occupant), _) => Some(Fate::Spared(Protection::Occupied(occupant))),
            (None, _) => occupant_among(&self.occupants.leaving).map(Fate::Held),
        }
    }

    /// Whoever recreates a StatefulSet wants it back with its data.
    fn dependents_of(&self, object: &Identity) -> Dependents {
        if matches!(self.purpose, Purpose::Recreate(_)) && object.is("apps", "StatefulSet") {
            Dependents::ClaimsStay
        } else {
            Dependents::Go
        }
    }

    /// The cluster has stopped answering. What has been deleted so far is still recorded.
    pub fn interrupt(mut self, work: &mut SetWork) {
        self.announce(work);
        if let Purpose::Depart(departure) = self.purpose {
            pruning::record(&departure, self.fates, false, work);
        }
    }

    fn block(self, error: &RemovalError, work: &mut SetWork, context: PassContext<'_>) -> Step {
        match self.purpose {
            Purpose::Recreate(recreation) => recreation.blocked(error, work, context),
            Purpose::Depart(departure) => {
                pruning::record(&departure, Vec::new(), false, work);
                pruning::finish(&departure, Some(error), work, context)
            }
        }
    }

    fn finish(mut self, work: &mut SetWork, context: PassContext<'_>) -> Step {
        self.announce(work);
        match self.purpose {
            Purpose::Recreate(recreation) => recreation.removed(&self.fates, work, context),
            Purpose::Depart(departure) => {
                let is_last_wave = self.later_waves.is_empty();
                let error = pruning::record(&departure, self.fates, is_last_wave, work);
                pruning::finish(&departure, error.as_ref(), work, context)
            }
        }
    }

    fn announce(&mut self, work: &mut SetWork) {
        let deleted = std::mem::take(&mut self.deleted);
        if let Purpose::Recreate(recreation) = &self.purpose {
            recreation.announce(deleted, work);
        } else if let Some((first, others)) = deleted.split_first() {
            work.notices.push(Notice::Deleted {
                first: first.clone(),
                others: others.len(),
            });
        }
    }
}

impl DeletionWave {
    /// Takes one change for each of the `deletions`.
    pub fn record(self, changes: &[Change], work: &mut SetWork, context: PassContext<'_>) -> Step {
        let mut removal = self.into_removal(changes);
        // A later wave may have the operator that must finalize an object of this one.
        let must_wait = context.cluster.horizon == Horizon::Now
            && removal
                .fates
                .iter()
                .any(|(_, fate)| matches!(fate, Fate::Finalizing | Fate::Failed(_)));
        if !must_wait && let Some(wave) = removal.later_waves.pop() {
            removal.wave = wave;
            return Step::LookBeforeDeleting(removal);
        }
        removal.finish(work, context)
    }

    /// Like [`Removal::interrupt`], with one change for each of the `deletions`.
    pub fn interrupt(self, changes: &[Change], work: &mut SetWork) {
        self.into_removal(changes).interrupt(work);
    }

    fn into_removal(mut self, changes: &[Change]) -> Removal {
        for (position, change) in self.positions.into_iter().zip(changes) {
            match &change.action {
                Action::Rejected(refusal) => {
                    self.removal.fates[position].1 = Fate::Failed(refusal.clone());
                }
                _ => self.removal.deleted.push(change.object.clone()),
            }
        }
        self.removal
    }
}

/// Groups objects by the wave in which they are created. What a controller of the same set may have
/// to finalize comes after the workloads, so that it is deleted while they still run: custom
/// resources first, and then Services and Ingresses.
fn in_waves(objects: Vec<Identity>, work: &SetWork) -> Vec<Vec<Identity>> {
    let mut waves: BTreeMap<_, Vec<Identity>> = BTreeMap::new();
    for object in objects {
        let item = work.draft.item(&object);
        let is_custom = builtin::find(&item.api_version, &item.kind).is_none();
        let is_route = object.is("", "Service") || object.is("networking.k8s.io", "Ingress");
        let wave = if is_route {
            Wave::Workloads
        } else {
            wave_of(&object)
        };
        waves
            .entry((wave, is_custom, is_route))
            .or_default()
            .push(object);
    }
    waves.into_values().collect()
}

pub(super) fn wave_of(object: &Identity) -> Wave {
    Wave::of(&object.group, &object.kind, &serde_json::Value::Null)
}
