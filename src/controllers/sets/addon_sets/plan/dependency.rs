//! `dependsOn`, on one cluster.

use super::SetWork;
use super::entry::for_binding;
use crate::api::Key;
use crate::api::outfitter::addon_binding::{BlockReason, DeliveryState, Obstacle};
use crate::controllers::sets::addon_sets::dependencies::DependencyError;
use crate::controllers::sets::addon_sets::rollout::{Duty, SetMode};

/// Why a set cannot take a new revision on this cluster yet.
#[derive(Debug, thiserror::Error)]
pub enum UnmetDependency {
    #[error(transparent)]
    Impossible(DependencyError),
    #[error("it waits for the AddonSet {0}, which does not select this cluster")]
    Absent(String),
    #[error("it waits for the AddonSet {0}, which fails here")]
    Failing(String),
    #[error("it waits for the AddonSet {0}, which is not healthy here yet")]
    NotHealthyYet(String),
}

impl UnmetDependency {
    fn reason(&self) -> BlockReason {
        match self {
            Self::Absent(_) | Self::Failing(_) => BlockReason::FailedDependency,
            Self::Impossible(_) | Self::NotHealthyYet(_) => BlockReason::Dependency,
        }
    }

    pub fn into_obstacle(self, revision: &str) -> Obstacle {
        Obstacle {
            revision: revision.into(),
            reason: self.reason(),
            message: for_binding(&self),
        }
    }
}

/// The first dependency that is not healthy at the revision that it is meant to have. One that
/// fails comes before one that is only on its way.
pub fn first_unmet(work: &SetWork, sets: &[SetWork]) -> Option<UnmetDependency> {
    if let Some(error) = &work.plan.dependency_error {
        return Some(UnmetDependency::Impossible(error.clone()));
    }
    let dependencies = work.plan.policy.spec.depends_on.iter();
    dependencies
        .filter_map(|name| check(&work.plan.key.resolve(name), name, sets).err())
        .min_by_key(UnmetDependency::reason)
}

/// `name` is what the dependent calls the set.
fn check(set: &Key, name: &str, sets: &[SetWork]) -> Result<(), UnmetDependency> {
    let Some(dependency) = sets.iter().find(|work| work.plan.key == *set) else {
        return Err(UnmetDependency::Absent(name.into()));
    };
    let member = dependency.member();
    if !member.selected || dependency.plan.mode == SetMode::Deleting {
        return Err(UnmetDependency::Absent(name.into()));
    }

    // A stored `Ready` may be hours old, so it counts only once this process has seen it.
    let is_verified = dependency.memory.is_checked || dependency.duty != Duty::Deliver;
    let is_current = dependency.plan.offer(&member).is_none();
    if member.state() == Some(DeliveryState::Ready) && is_current && is_verified {
        return Ok(());
    }

    let obstacle = dependency.draft.entry.obstacle.as_ref();
    let is_blocked = obstacle.is_some_and(|obstacle| obstacle.reason != BlockReason::Dependency);
    if is_blocked || member.state().is_some_and(DeliveryState::is_failure) {
        Err(UnmetDependency::Failing(name.into()))
    } else {
        Err(UnmetDependency::NotHealthyYet(name.into()))
    }
}

/// Whether the set is recorded as waiting for a dependency whose state this very pass has changed.
pub fn has_outdated_obstacle(work: &SetWork, sets: &[SetWork]) -> bool {
    let Some(obstacle) = &work.draft.entry.obstacle else {
        return false;
    };
    if work.duty != Duty::Deliver || !obstacle.reason.is_dependency() {
        return false;
    }
    let present = first_unmet(work, sets).map(|unmet| unmet.into_obstacle(&obstacle.revision));
    present.as_ref() != Some(obstacle)
}
