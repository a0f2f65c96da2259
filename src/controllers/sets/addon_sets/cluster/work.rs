//! One set's share of a cluster's pass: which revision it is at there, and what that asks for.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::entry::{Sheet, bounded};
use super::fight::Fights;
use crate::api::TargetId;
use crate::api::outfitter::addon_binding::{BlockReason, DeliveryState, Obstacle};
use crate::api::outfitter::addon_set::Strategy;
use crate::controllers::sets::addon_sets::member::Member;
use crate::controllers::sets::addon_sets::order::{Duty, SetMode, SetPlan};
use crate::controllers::sets::addon_sets::revision::{Desired, Revision};
use crate::targets::Target;

/// What a set's work leaves for its next one on that cluster.
#[derive(Default)]
pub struct SetMemory {
    /// By revision: the last rendering that worked, and what it was made from.
    rendered: HashMap<String, (Arc<str>, Strategy, Arc<Desired>)>,
    pub fights: Fights,
    /// This process has seen the set's health there for itself.
    pub is_checked: bool,
}

pub struct Work {
    pub order: Arc<SetPlan>,
    pub duty: Duty,
    pub sheet: Sheet,
    /// `None` if the cluster has no revision, or if that cannot be read or rendered.
    pub desired: Option<Arc<Desired>>,
    pub memory: SetMemory,
    /// Nothing of the set is left on the cluster, so its entry goes.
    pub is_over: bool,
    pub must_retry: bool,
    /// When time alone calls for another pass.
    pub alarm: Option<Duration>,
}

impl Work {
    pub fn new(order: Arc<SetPlan>, member: &Member, memory: SetMemory) -> Self {
        let (duty, mut sheet) = (
            order.duty(member),
            Sheet::open(&order.key.name, member.entry.as_ref()),
        );
        if duty == Duty::Leave {
            sheet.leave();
        }
        Self {
            order,
            duty,
            sheet,
            desired: None,
            memory,
            is_over: duty == Duty::Forget,
            must_retry: false,
            alarm: None,
        }
    }

    pub fn wake_within(&mut self, delay: Duration) {
        self.alarm = Some(self.alarm.map_or(delay, |earlier| earlier.min(delay)));
    }

    pub fn member(&self, cluster: &Target) -> Member {
        let policy = &self.order.policy;
        let (selected, stage) = (
            policy.selects(&cluster.labels),
            policy.stage(&cluster.labels),
        );
        Member {
            selected,
            stage,
            entry: Some(self.sheet.entry.clone()),
            ..Member::default()
        }
    }

    /// Takes the revision that is on offer if nothing hinders that, and works out what the cluster is to have.
    pub async fn prepare(
        &mut self,
        target: &TargetId,
        cluster: &Target,
        dependency: Option<(BlockReason, String)>,
    ) {
        let (order, now) = (Arc::clone(&self.order), Timestamp::now());
        let (mut obstacle, mut offered) = (None, None);
        if self.duty == Duty::Deliver {
            let member = self.member(cluster);
            if let Some(offer) = order.offer(&member) {
                offered = Some(&offer.record.id);
                // The revision that is being undone may be what broke the dependency.
                let is_return = member
                    .revision()
                    .is_some_and(|held| order.ledger.is_return(held, &offer.record.id));
                let dependency = dependency.filter(|_| !is_return);
                match self
                    .render(&offer.record.id, cluster)
                    .await
                    .and_then(|it| dependency.map_or(Ok(it), Err))
                {
                    Err(block_reason) => obstacle = Some((offer.record.id.clone(), block_reason)),
                    Ok(desired) if order.may_take(target, offer) => {
                        self.sheet
                            .begin(offer.record, &desired, &order.policy, &order.ledger, now);
                    }
                    Ok(_) => {}
                }
            }
        }
        if let Some(held) = self.sheet.held().map(str::to_owned) {
            self.desired = match self.render(&held, cluster).await {
                Ok(desired) => Some(desired),
                Err(block_reason) => {
                    let last_good = self
                        .memory
                        .rendered
                        .get(&held)
                        .map(|(.., desired)| Arc::clone(desired));
                    // A cluster that is about to get another revision does not need this one.
                    obstacle = obstacle.or(offered.is_none().then_some((held, block_reason)));
                    last_good
                }
            };
        }
        let held = self.sheet.entry.revision.as_ref();
        self.memory
            .rendered
            .retain(|id, _| Some(id) == held || Some(id) == offered);
        self.sheet.entry.obstacle = obstacle.map(|(revision, (reason, message))| Obstacle {
            revision,
            reason,
            message: bounded(message),
        });
        if let Some(desired) = self.desired.as_ref().filter(|_| self.duty == Duty::Deliver) {
            self.sheet.track(desired, &order.policy);
        }
    }

    async fn render(
        &mut self,
        id: &str,
        cluster: &Target,
    ) -> Result<Arc<Desired>, (BlockReason, String)> {
        let strategy = self.order.policy.spec.strategy;
        if let Some((.., desired)) = self
            .memory
            .rendered
            .get(id)
            .filter(|it| it.0 == cluster.document && it.1 == strategy)
        {
            return Ok(Arc::clone(desired));
        }
        let revision = self
            .order
            .revision(id)
            .map_err(|problem| (BlockReason::LostRevision, problem))?;
        let desired = render(revision, strategy, cluster)
            .await
            .map_err(|problem| (BlockReason::Template, problem))?;
        self.memory.rendered.insert(
            id.into(),
            (
                Arc::clone(&cluster.document),
                strategy,
                Arc::clone(&desired),
            ),
        );
        Ok(desired)
    }
}

pub async fn render(
    revision: &Arc<Revision>,
    strategy: Strategy,
    cluster: &Target,
) -> Result<Arc<Desired>, String> {
    if let Some(desired) = revision.common(strategy) {
        return Ok(desired);
    }
    let (revision, document) = (Arc::clone(revision), Arc::clone(&cluster.document));
    tokio::task::spawn_blocking(move || revision.desired(strategy, &document))
        .await
        .map_err(|it| it.to_string())?
}

/// The first dependency of `order` that is not healthy on the cluster at the revision that it is meant to have.
pub fn dependency(
    order: &SetPlan,
    works: &[Work],
    cluster: &Target,
) -> Option<(BlockReason, String)> {
    if let Some(dependency_error) = &order.dependency_error {
        return Some((BlockReason::Dependency, dependency_error.clone()));
    }
    let unmet = |name: &String| {
        let hindered = |reason, why: &str| {
            Some((
                reason,
                format!("it waits for the AddonSet {name}, which {why}"),
            ))
        };
        let found = works
            .iter()
            .find(|work| work.order.key.name == *name)
            .map(|work| (work, work.member(cluster)));
        let Some((work, member)) =
            found.filter(|(work, it)| it.selected && work.order.role != SetMode::Deleting)
        else {
            return hindered(
                BlockReason::FailedDependency,
                "does not select this cluster",
            );
        };
        let is_stuck = work
            .sheet
            .entry
            .obstacle
            .as_ref()
            .is_some_and(|it| it.reason != BlockReason::Dependency);
        let is_current = work.order.offer(&member).is_none()
            && (work.memory.is_checked || work.duty != Duty::Deliver);
        match member.state() {
            Some(DeliveryState::Ready) if is_current => None,
            state if is_stuck || state.is_some_and(DeliveryState::is_failure) => {
                hindered(BlockReason::FailedDependency, "fails here")
            }
            _ => hindered(BlockReason::Dependency, "is not healthy here yet"),
        }
    };
    order
        .policy
        .spec
        .depends_on
        .iter()
        .filter_map(unmet)
        .min_by_key(|(reason, _)| *reason)
}
