//! Deleting an object whose new manifest cannot be applied over it, so that it can be created anew.

use super::object::Protection;
use super::removal::{Fate, Removal, RemovalError};
use super::sending::{PlannedWrite, Rejected, Sending};
use super::sequence::Step;
use super::{Notice, PassContext, SetWork};
use crate::apply::Refusal;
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
    #[error(transparent)]
    NotDeleted(Refusal),
    #[error(transparent)]
    Blocked(RemovalError),
}

/// The rejected objects of a [`Sending`] that may be recreated.
pub struct Recreation(Sending);

/// Whether the object is in the way of its own manifest, and nothing has ruled out deleting it yet.
fn is_candidate(rejected: &Rejected) -> bool {
    let is_in_the_way =
        rejected.refusal == Refusal::EarlierRunInTheWay || rejected.refusal.is_immutable();
    is_in_the_way && rejected.not_recreated.is_none()
}

fn candidates(sending: &mut Sending) -> impl Iterator<Item = &mut Rejected> {
    sending
        .rejected
        .iter_mut()
        .filter(|rejected| is_candidate(rejected))
}

impl Recreation {
    pub(super) fn begin(
        mut sending: Sending,
        work: &mut SetWork,
        context: PassContext<'_>,
    ) -> Step {
        // A Job or Pod is always replaced by a new run. Any other kind needs `spec.recreate`.
        for rejected in candidates(&mut sending) {
            if rejected.refusal != Refusal::EarlierRunInTheWay && !work.plan.policy.spec.recreate {
                rejected.not_recreated = Some(NotRecreated::NotEnabled);
            }
        }
        if candidates(&mut sending).next().is_none() {
            return sending.finish(work, context);
        }
        Step::CheckCreatable(Self(sending))
    }

    pub fn writes(&self) -> impl Iterator<Item = &PlannedWrite> {
        let candidates = self
            .0
            .rejected
            .iter()
            .filter(|rejected| is_candidate(rejected));
        candidates.map(|rejected| &rejected.write)
    }

    /// Takes the server's answer for each of the [`Self::writes`].
    pub fn checked(
        self,
        answers: Vec<Result<(), Refusal>>,
        work: &mut SetWork,
        context: PassContext<'_>,
    ) -> Step {
        let Self(mut sending) = self;
        let mut objects = Vec::new();
        for (rejected, answer) in candidates(&mut sending).zip(answers) {
            match answer {
                Ok(()) => objects.push(rejected.write.desired.manifest.identity.clone()),
                Err(refusal) => rejected.not_recreated = Some(NotRecreated::NotCreatable(refusal)),
            }
        }
        if objects.is_empty() {
            return sending.finish(work, context);
        }
        Step::AskNeighbours(Removal::to_recreate(objects, Self(sending)))
    }

    pub(super) fn blocked(
        self,
        error: &RemovalError,
        work: &mut SetWork,
        context: PassContext<'_>,
    ) -> Step {
        let Self(mut sending) = self;
        for rejected in candidates(&mut sending) {
            rejected.not_recreated = Some(NotRecreated::Blocked(error.clone()));
        }
        sending.finish(work, context)
    }

    /// Takes the fate of each object that was to be deleted, in order.
    pub(super) fn removed(
        self,
        fates: Vec<(Identity, Fate)>,
        work: &mut SetWork,
        context: PassContext<'_>,
    ) -> Step {
        let Self(mut sending) = self;
        let mut has_made_way = false;
        for (rejected, (object, fate)) in candidates(&mut sending).zip(fates) {
            match fate {
                Fate::Absent | Fate::Deleted | Fate::Finalizing => {
                    has_made_way = true;
                    work.notices.push(Notice::Recreated(object));
                }
                Fate::Spared(why) => rejected.not_recreated = Some(NotRecreated::Protected(why)),
                Fate::Failed(why) => rejected.not_recreated = Some(NotRecreated::NotDeleted(why)),
            }
        }
        if has_made_way {
            sending.try_again()
        } else {
            sending.finish(work, context)
        }
    }
}
