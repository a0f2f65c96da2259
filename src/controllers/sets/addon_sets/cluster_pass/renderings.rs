//! The renderings that one cluster holds. Holding one keeps it in the fleet's render cache.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::api::outfitter::addon_binding::DeliveryState;
use crate::controllers::sets::addon_sets::plan::{self, Rendering, SetWork};
use crate::controllers::sets::addon_sets::rendering::ClusterRenderer;
use crate::controllers::sets::addon_sets::{Member, SetPlan};
use crate::sources::charts::{RenderedRelease, RolloutFacts};
use crate::sources::{Desired, RevisionError};

/// How often a cluster with charts is asked for its version and its APIs.
const RECHECK: Duration = Duration::from_mins(10);

#[derive(Default)]
pub struct Renderings(Vec<HeldRendering>);

/// The last rendering of a revision that worked, and what it was made from.
struct HeldRendering {
    set: String,
    revision: String,
    document: Arc<str>,
    generation: i64,
    desired: Arc<Desired>,
    /// When to ask whether the cluster is still as its charts saw it.
    recheck_at: Timestamp,
}

impl Renderings {
    /// Renders the revisions that the planner needs of this set.
    pub async fn render(
        &mut self,
        plan: &SetPlan,
        member: &Member,
        renderer: &ClusterRenderer<'_>,
    ) -> Vec<Rendering> {
        let mut renderings = Vec::new();
        for revision in plan::needed_revisions(plan, member) {
            let result = self.render_one(plan, &revision, member, renderer).await;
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

    /// What the cluster has of the set, if it is this revision.
    pub fn delivered(&self, plan: &SetPlan, revision: &str) -> Option<Arc<Desired>> {
        let held = self.find(plan, revision)?;
        (held.generation == plan.generation).then(|| Arc::clone(&held.desired))
    }

    /// The cluster may have been upgraded while the connection was down.
    pub fn distrust(&mut self) {
        for held in &mut self.0 {
            held.recheck_at = Timestamp::MIN;
        }
    }

    fn find(&self, plan: &SetPlan, revision: &str) -> Option<&HeldRendering> {
        self.0.iter().find(|held| held.is(plan, revision))
    }

    async fn render_one(
        &mut self,
        plan: &SetPlan,
        revision: &str,
        member: &Member,
        renderer: &ClusterRenderer<'_>,
    ) -> Result<Arc<Desired>, RevisionError> {
        let rollout = plan.rollout_facts(revision, member);
        if let Some(held) = self.0.iter_mut().find(|held| held.is(plan, revision))
            && held.is_current(plan, member, rollout, renderer).await
        {
            return Ok(Arc::clone(&held.desired));
        }
        let desired = renderer
            .render(plan, plan.revision(revision)?, rollout)
            .await?;
        self.0.retain(|held| !held.is(plan, revision));
        self.0.push(HeldRendering {
            set: plan.key.name.clone(),
            revision: revision.into(),
            document: Arc::clone(renderer.document),
            generation: plan.generation,
            desired: Arc::clone(&desired),
            recheck_at: Timestamp::now() + RECHECK,
        });
        Ok(desired)
    }

    /// When time alone may change a rendering. One that has failed is tried again then.
    pub fn next_check(sets: &[SetWork], now: Timestamp) -> Option<Timestamp> {
        let with_charts = sets.iter().filter(|work| work.plan.has_charts());
        with_charts
            .filter(|work| work.duty.needs_cluster())
            .flat_map(|work| {
                let releases = work.desired.iter().flat_map(|desired| &desired.releases);
                let renewals = releases.filter_map(|release| release.renew_at);
                renewals.filter(|time| *time > now).chain([now + RECHECK])
            })
            .min()
    }
}

impl HeldRendering {
    fn is(&self, plan: &SetPlan, revision: &str) -> bool {
        self.set == plan.key.name && self.revision == revision
    }

    async fn is_current(
        &mut self,
        plan: &SetPlan,
        member: &Member,
        rollout: RolloutFacts,
        renderer: &ClusterRenderer<'_>,
    ) -> bool {
        if self.generation != plan.generation || self.document != *renderer.document {
            return false;
        }
        let now = Timestamp::now();
        // One that the cluster has not taken yet must see the cluster as it is when it does.
        let is_taken = |release: &RenderedRelease| {
            let mut stored = member.entry.iter().flat_map(|entry| &entry.releases);
            stored.any(|it| it.is(&release.entry.key()) && it.output == release.entry.output)
        };
        // The set that has the release has generated the values, and this one is to inherit them.
        let is_refused = (member.entry.iter()).any(|entry| entry.state == DeliveryState::Conflict);
        for release in &self.desired.releases {
            if is_refused && release.record.is_some() {
                return false;
            }
            let is_due = release.renew_at.is_some_and(|time| time <= now);
            if rollout.is_retry || is_due || !is_taken(release) {
                return false;
            }
            // A cluster that does not say what it has is taken to be unchanged.
            if self.recheck_at <= now && release.fits(renderer.cluster).await == Ok(false) {
                return false;
            }
        }
        if self.recheck_at <= now {
            self.recheck_at = now + RECHECK;
        }
        true
    }
}
