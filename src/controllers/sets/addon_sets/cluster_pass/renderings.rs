//! The renderings that one cluster holds of one set. Holding one keeps it in the fleet's render cache.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::api::outfitter::addon_binding::DeliveryState;
use crate::api::outfitter::addon_release::RenderBasis;
use crate::controllers::sets::addon_sets::plan::{self, Manifests, Rendering, SetWork};
use crate::controllers::sets::addon_sets::rendering::ClusterRenderer;
use crate::controllers::sets::addon_sets::{Member, SetPlan};
use crate::sources::charts::{RenderedRelease, RolloutFacts};
use crate::sources::{Desired, RevisionError, Variables};

/// How often a cluster with charts is asked for its version and its APIs.
const RECHECK: Duration = Duration::from_mins(10);

#[derive(Default)]
pub struct Renderings(Vec<HeldRendering>);

/// The last rendering of a revision that worked, and what it was made from.
struct HeldRendering {
    revision: String,
    variables: Variables,
    generation: i64,
    /// `None` while the set rests.
    desired: Option<Arc<Desired>>,
    /// When to ask whether the cluster is still as its charts saw it.
    recheck_at: Timestamp,
}

impl Renderings {
    /// Renders the revisions that the planner needs of this set, unless that can be put off.
    pub async fn render(
        &mut self,
        plan: &SetPlan,
        member: &Member,
        renderer: &ClusterRenderer<'_>,
        manifests: &mut Manifests,
    ) -> Vec<Rendering> {
        if *manifests != Manifests::Needed && self.may_rest(plan, member, renderer).await {
            *manifests = Manifests::PutOff;
            return Vec::new();
        }
        *manifests = Manifests::AtHand;
        self.0.retain(|held| held.desired.is_some());

        let mut renderings = Vec::new();
        for revision in plan::needed_revisions(plan, member) {
            let result = self.render_one(plan, &revision, member, renderer).await;
            let last_good = self.find(&revision).and_then(|held| held.desired.clone());
            renderings.push(Rendering {
                revision,
                result,
                last_good,
            });
        }
        renderings
    }

    /// Lets go of what the set neither has on the cluster nor is waiting to bring.
    pub fn keep_needed(&mut self, work: &SetWork) {
        let needed = work.needed_revisions();
        self.0.retain(|held| needed.contains(&held.revision));
    }

    /// What the cluster has of the set, if it is this revision.
    pub fn delivered(&self, plan: &SetPlan, revision: &str) -> Option<Arc<Desired>> {
        let held = self.find(revision)?;
        (held.desired.clone()).filter(|_| held.generation == plan.generation)
    }

    /// The cluster may have been upgraded while the connection was down.
    pub fn distrust(&mut self) {
        for held in &mut self.0 {
            held.recheck_at = Timestamp::MIN;
        }
    }

    fn find(&self, revision: &str) -> Option<&HeldRendering> {
        self.0.iter().find(|held| held.revision == revision)
    }

    async fn may_rest(
        &mut self,
        plan: &SetPlan,
        member: &Member,
        renderer: &ClusterRenderer<'_>,
    ) -> bool {
        let Some((basis, id)) = plan::basis_for_rest(plan, member).zip(member.revision()) else {
            return false;
        };
        let held = self.find(id);
        if held.is_some_and(|held| held.desired.is_some()) {
            return false;
        }
        if !held.is_some_and(|held| held.is_for(plan, renderer)) {
            let Ok(revision) = plan.revision(id) else {
                return false;
            };
            let inputs = revision.digest_of_inputs(&plan.policy.spec, &renderer.variables);
            if inputs.await.as_ref() != Ok(&basis.inputs) {
                return false;
            }
            let recheck_at = self.find(id).map_or(Timestamp::MIN, |it| it.recheck_at);
            self.hold(plan, id, renderer, None, recheck_at);
        }
        match self.0.iter_mut().find(|held| held.revision == id) {
            Some(held) => held.still_has(basis, renderer).await,
            None => false,
        }
    }

    async fn render_one(
        &mut self,
        plan: &SetPlan,
        revision: &str,
        member: &Member,
        renderer: &ClusterRenderer<'_>,
    ) -> Result<Arc<Desired>, RevisionError> {
        let rollout = plan.rollout_facts(revision, member);
        if let Some(held) = self.0.iter_mut().find(|held| held.revision == revision)
            && let Some(desired) = held.desired.clone()
            && held.is_for(plan, renderer)
            && !must_see_cluster_again(&desired, member, rollout)
        {
            match &desired.basis {
                Some(basis) if !held.still_has(basis, renderer).await => {}
                _ => return Ok(desired),
            }
        }
        let desired = renderer
            .render(plan, plan.revision(revision)?, rollout)
            .await?;
        let held = Some(Arc::clone(&desired));
        self.hold(plan, revision, renderer, held, Timestamp::now() + RECHECK);
        Ok(desired)
    }

    fn hold(
        &mut self,
        plan: &SetPlan,
        revision: &str,
        renderer: &ClusterRenderer<'_>,
        desired: Option<Arc<Desired>>,
        recheck_at: Timestamp,
    ) {
        self.0.retain(|held| held.revision != revision);
        // There is mostly one, for each set on each cluster.
        self.0.reserve_exact(1);
        self.0.push(HeldRendering {
            revision: revision.into(),
            variables: renderer.variables.clone(),
            generation: plan.generation,
            desired,
            recheck_at,
        });
    }

    /// When time alone may change a rendering. One that has failed is tried again then.
    pub fn next_check(sets: &[SetWork], now: Timestamp) -> Option<Timestamp> {
        let with_charts = sets.iter().filter(|work| work.plan.has_charts());
        with_charts
            .filter(|work| work.duty.needs_cluster())
            .flat_map(|work| {
                let basis = work.draft.entry.rendered_from.as_ref();
                let renewal = basis.and_then(|basis| Some(basis.renew_at.as_ref()?.0));
                renewal
                    .filter(|time| *time > now)
                    .into_iter()
                    .chain([now + RECHECK])
            })
            .min()
    }
}

impl HeldRendering {
    /// Whether neither the set, the target nor a value has changed since.
    fn is_for(&self, plan: &SetPlan, renderer: &ClusterRenderer<'_>) -> bool {
        self.generation == plan.generation && self.variables == renderer.variables
    }

    /// Whether no certificate is due, and the cluster's version and APIs are as the charts saw them.
    async fn still_has(&mut self, basis: &RenderBasis, renderer: &ClusterRenderer<'_>) -> bool {
        let now = Timestamp::now();
        if basis.renew_at.as_ref().is_some_and(|time| time.0 <= now) {
            return false;
        }
        if self.recheck_at <= now {
            // A cluster that does not say what it has is taken to be unchanged.
            let answers = renderer.cluster.answer(&basis.apis).await;
            if answers.is_ok_and(|answers| answers != basis.answers) {
                return false;
            }
            self.recheck_at = now + RECHECK;
        }
        true
    }
}

/// Whether a chart's lookups and record must be read anew, although nothing is known to have changed.
fn must_see_cluster_again(desired: &Desired, member: &Member, rollout: RolloutFacts) -> bool {
    // One that the cluster has not taken yet must see the cluster as it is when it does.
    let is_taken = |release: &RenderedRelease| {
        let mut stored = member.entry.iter().flat_map(|entry| &entry.releases);
        stored.any(|it| it.is(&release.entry.key()) && it.output == release.entry.output)
    };
    // The set that has the release has generated the values, and this one is to inherit them.
    let is_refused = (member.entry.iter()).any(|entry| entry.state == DeliveryState::Conflict);
    desired.releases.iter().any(|release| {
        rollout.is_retry || !is_taken(release) || (is_refused && release.record.is_some())
    })
}
