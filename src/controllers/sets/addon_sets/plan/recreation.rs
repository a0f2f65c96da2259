//! Deleting what is in the way of a manifest: the object itself, if the manifest cannot be applied
//! over it, or a stale Service that has the address which the manifest asks for.

use super::protection::Protection;
use super::removal::{Fate, Removal, RemovalError};
use super::sending::{PlannedWrite, Rejected, Sending};
use super::sequence::Step;
use super::{Existing, Notice, PassContext, SetWork, pruning};
use crate::api::outfitter::addon_binding::Sent;
use crate::apply::{Address, Particulars, Refusal};
use crate::payload::Identity;

#[derive(Debug, thiserror::Error)]
pub enum NotRecreated {
    #[error("spec.recreate is not set")]
    NotEnabled,
    /// Deleting the object would leave the cluster without it.
    #[error(transparent)]
    NotCreatable(Refusal),
    #[error(transparent)]
    Protected(Protection),
    #[error("{0} is in the way, and stays, since {1}")]
    ObstacleProtected(Identity, Protection),
    #[error(transparent)]
    NotDeleted(Refusal),
    #[error(transparent)]
    Blocked(RemovalError),
}

impl NotRecreated {
    /// Whether a later pass may well get past this.
    pub(super) fn is_transient(&self) -> bool {
        match self {
            Self::NotCreatable(refusal) | Self::NotDeleted(refusal) => refusal.is_transient(),
            Self::Blocked(_) => true,
            Self::NotEnabled | Self::Protected(_) | Self::ObstacleProtected(..) => false,
        }
    }
}

/// The rejected objects of a [`Sending`] for which way may be made.
pub struct Recreation {
    sending: Sending,
    candidates: Vec<Candidate>,
    /// The Services whose addresses must be known first: those rejected, and the stale ones.
    pub services: Vec<Identity>,
}

struct Candidate {
    /// Its place among the rejected objects.
    index: usize,
    /// What has to be deleted for it.
    obstacles: Vec<Identity>,
    /// The addresses that it asks for, and that it or its obstacles have now.
    freed: Vec<Address>,
}

fn identity(rejected: &Rejected) -> &Identity {
    &rejected.write.desired.manifest.identity
}

fn is_service(object: &Identity) -> bool {
    object.is("", "Service")
}

impl Recreation {
    pub(super) fn begin(
        mut sending: Sending,
        work: &mut SetWork,
        context: PassContext<'_>,
    ) -> Step {
        let may_recreate = work.plan.policy.spec.recreate;
        let mut candidates = Vec::new();
        let mut services = Vec::new();
        for (index, rejected) in sending.rejected.iter_mut().enumerate() {
            let object = identity(rejected).clone();
            let obstacles = match &rejected.refusal {
                // A Job or Pod is always replaced by a new run.
                Refusal::EarlierRunInTheWay => vec![object.clone()],
                refusal if refusal.is_immutable() && may_recreate => vec![object.clone()],
                refusal if refusal.is_immutable() => {
                    rejected.not_recreated = Some(NotRecreated::NotEnabled);
                    continue;
                }
                refusal if refusal.is_address_taken() && may_recreate => Vec::new(),
                _ => continue,
            };
            services.extend(Some(object).filter(is_service));
            candidates.push(Candidate {
                index,
                obstacles,
                freed: Vec::new(),
            });
        }
        if !services.is_empty()
            && pruning::may_prune_now(work, context)
            && let Some(desired) = &work.desired
        {
            services.extend(work.draft.stale(desired).into_iter().filter(is_service));
        }
        let recreation = Self {
            sending,
            candidates,
            services,
        };
        if recreation.services.is_empty() {
            return recreation.check(work, context);
        }
        Step::ReadServices(recreation)
    }

    /// Takes what was found for each of the `services`.
    pub fn with_services(
        mut self,
        found: &[Result<Option<Existing>, Refusal>],
        work: &mut SetWork,
        context: PassContext<'_>,
    ) -> Step {
        for candidate in &mut self.candidates {
            let manifest = &self.sending.rejected[candidate.index]
                .write
                .desired
                .manifest;
            if !is_service(&manifest.identity) {
                continue;
            }
            let wanted = Address::all_of(&manifest.object());
            for (service, found) in self.services.iter().zip(found) {
                let Ok(Some(Existing { live, .. })) = found else {
                    continue;
                };
                let Particulars::Service(addresses) = &live.particulars else {
                    continue;
                };
                let shared: Vec<_> = addresses
                    .iter()
                    .filter(|it| wanted.contains(it))
                    .cloned()
                    .collect();
                let is_listed = (work.desired.as_ref())
                    .is_some_and(|desired| desired.listing.has_exactly(service));
                if *service == manifest.identity {
                    candidate.freed.extend(shared);
                } else if !is_listed && !shared.is_empty() {
                    candidate.obstacles.push(service.clone());
                    candidate.freed.extend(shared);
                }
            }
        }
        self.check(work, context)
    }

    fn check(mut self, work: &mut SetWork, context: PassContext<'_>) -> Step {
        self.candidates
            .retain(|candidate| !candidate.obstacles.is_empty());
        if self.candidates.is_empty() {
            return self.sending.finish(work, context);
        }
        Step::CheckCreatable(self)
    }

    /// Each with the addresses that will be free for it.
    pub fn writes(&self) -> impl Iterator<Item = (&PlannedWrite, &[Address])> {
        let rejected = &self.sending.rejected;
        (self.candidates.iter()).map(|it| (&rejected[it.index].write, it.freed.as_slice()))
    }

    /// The write that is to create this object anew.
    pub(super) fn replacement_of(&self, object: &Identity) -> Option<&PlannedWrite> {
        let mut writes = self.writes().map(|(write, _)| write);
        writes.find(|write| write.desired.manifest.identity == *object)
    }

    /// Takes the server's answer for each of the [`Self::writes`].
    pub fn checked(
        mut self,
        answers: Vec<Result<(), Refusal>>,
        work: &mut SetWork,
        context: PassContext<'_>,
    ) -> Step {
        let mut obstacles = Vec::new();
        for (candidate, answer) in std::mem::take(&mut self.candidates)
            .into_iter()
            .zip(answers)
        {
            if let Err(refusal) = answer {
                self.sending.rejected[candidate.index].not_recreated =
                    Some(NotRecreated::NotCreatable(refusal));
                continue;
            }
            obstacles.extend_from_slice(&candidate.obstacles);
            self.candidates.push(candidate);
        }
        obstacles.sort();
        obstacles.dedup();
        if obstacles.is_empty() {
            return self.sending.finish(work, context);
        }
        Step::AskNeighbours(Removal::to_recreate(obstacles, self))
    }

    pub(super) fn blocked(
        mut self,
        error: &RemovalError,
        work: &mut SetWork,
        context: PassContext<'_>,
    ) -> Step {
        for candidate in &self.candidates {
            self.sending.rejected[candidate.index].not_recreated =
                Some(NotRecreated::Blocked(error.clone()));
        }
        self.sending.finish(work, context)
    }

    /// Tells of the objects that were deleted.
    pub(super) fn announce(&self, deleted: Vec<Identity>, work: &mut SetWork) {
        for object in deleted {
            let is_created_anew = (self.replacement_of(&object))
                .is_some_and(|write| !work.draft.has_finished(&write.desired));
            work.notices.push(if is_created_anew {
                Notice::Recreated(object)
            } else {
                Notice::Deleted {
                    first: object,
                    others: 0,
                }
            });
        }
    }

    /// Takes the fate of each obstacle.
    pub(super) fn removed(
        mut self,
        fates: &[(Identity, Fate)],
        work: &mut SetWork,
        context: PassContext<'_>,
    ) -> Step {
        for (object, fate) in fates {
            // A stale Service has to be sent again if a rollback wants it back.
            if matches!(fate, Fate::Deleted | Fate::Finalizing)
                && self.replacement_of(object).is_none()
                && let Some(item) = work.draft.inventory.get_mut(object)
            {
                item.sent = Sent::Never;
            }
        }
        let mut has_made_way = false;
        for candidate in &self.candidates {
            let rejected = &mut self.sending.rejected[candidate.index];
            rejected.not_recreated = (fates.iter())
                .filter(|(object, _)| candidate.obstacles.contains(object))
                .find_map(|(object, fate)| why_in_the_way(object, fate, identity(rejected)));
            has_made_way |= rejected.not_recreated.is_none();
        }
        if has_made_way {
            self.sending.try_again()
        } else {
            self.sending.finish(work, context)
        }
    }
}

/// `None` if the `obstacle` to the manifest of `object` is gone.
fn why_in_the_way(obstacle: &Identity, fate: &Fate, object: &Identity) -> Option<NotRecreated> {
    let protection = match fate {
        Fate::Absent | Fate::Deleted => return None,
        Fate::Finalizing => {
            return Some(NotRecreated::Blocked(RemovalError::Finalizing(
                obstacle.clone(),
            )));
        }
        Fate::Failed(refusal) => return Some(NotRecreated::NotDeleted(refusal.clone())),
        Fate::Held(occupant) => Protection::Occupied(occupant.clone()),
        Fate::Spared(protection) => protection.clone(),
    };
    Some(if obstacle == object {
        NotRecreated::Protected(protection)
    } else {
        NotRecreated::ObstacleProtected(obstacle.clone(), protection)
    })
}
