//! The renderings that one cluster holds. Holding one keeps it in the fleet's render cache.

use std::sync::Arc;

use crate::api::outfitter::addon_set::Strategy;
use crate::controllers::sets::addon_sets::plan::{self, Rendering, SetWork};
use crate::controllers::sets::addon_sets::{Member, SetPlan};
use crate::sources::{Desired, RevisionError};
use crate::targets::Target;

#[derive(Default)]
pub struct Renderings(Vec<HeldRendering>);

/// The last rendering of a revision that worked, and what it was made from.
struct HeldRendering {
    set: String,
    revision: String,
    document: Arc<str>,
    strategy: Strategy,
    desired: Arc<Desired>,
}

impl Renderings {
    /// Renders the revisions that the planner needs of this set.
    pub async fn render(
        &mut self,
        plan: &SetPlan,
        member: &Member,
        target: &Target,
    ) -> Vec<Rendering> {
        let mut renderings = Vec::new();
        for revision in plan::needed_revisions(plan, member) {
            let result = self.render_one(plan, &revision, target).await;
            let last_good = self
                .find(plan, &revision)
                .map(|held| Arc::clone(&held.desired));
            renderings.push(Rendering {
                revision,
                result,
                last_good,
            });
        }
        renderings
    }

    /// Lets go of what no set has on the cluster or is waiting to bring.
    pub fn keep_needed(&mut self, sets: &[SetWork]) {
        let needed: Vec<_> = sets
            .iter()
            .map(|work| (work, work.needed_revisions()))
            .collect();
        self.0.retain(|held| {
            let mut of_set = needed
                .iter()
                .filter(|(work, _)| work.plan.key.name == held.set);
            of_set.any(|(_, revisions)| revisions.contains(&held.revision))
        });
    }

    fn find(&self, plan: &SetPlan, revision: &str) -> Option<&HeldRendering> {
        self.0
            .iter()
            .find(|held| held.set == plan.key.name && held.revision == revision)
    }

    async fn render_one(
        &mut self,
        plan: &SetPlan,
        revision: &str,
        target: &Target,
    ) -> Result<Arc<Desired>, RevisionError> {
        let strategy = plan.policy.spec.strategy;
        if let Some(held) = self.find(plan, revision)
            && held.strategy == strategy
            && held.document == target.document
        {
            return Ok(Arc::clone(&held.desired));
        }
        let desired = plan
            .revision(revision)?
            .render_in_background(strategy, &target.document)
            .await?;
        self.0
            .retain(|held| held.set != plan.key.name || held.revision != revision);
        self.0.push(HeldRendering {
            set: plan.key.name.clone(),
            revision: revision.into(),
            document: Arc::clone(&target.document),
            strategy,
            desired: Arc::clone(&desired),
        });
        Ok(desired)
    }
}
