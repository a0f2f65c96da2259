//! Rendering the sets' revisions for one cluster. The daemon and `outfitter plan` both use this.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Member, SetPlan};
use crate::api::outfitter::addon_binding::SetEntry;
use crate::api::outfitter::addon_release::HookPhase;
use crate::runtime::Priority;
use crate::sources::charts::{ChartCluster, RolloutFacts};
use crate::sources::renderer::Renderer;
use crate::sources::{Desired, RenderTarget, Revision, RevisionError, ValuesRead, Variables};

#[derive(Clone)]
pub struct ClusterRenderer<'a> {
    pub renderer: &'a Renderer,
    /// The target's.
    pub namespace: &'a str,
    pub variables: Variables,
    pub cluster: ChartCluster<'a>,
    /// The entries of the cluster's binding.
    pub entries: &'a [Arc<SetEntry>],
}

impl ClusterRenderer<'_> {
    /// For a set that has these values on the cluster, if it has any.
    #[must_use]
    pub fn with_values(&self, values: Option<ValuesRead>) -> Self {
        let mut renderer = self.clone();
        if let Some(values) = values {
            renderer.variables.values = values;
        }
        renderer
    }

    pub async fn render(
        &self,
        plan: &SetPlan,
        revision: &Arc<Revision>,
        rollout: RolloutFacts,
    ) -> Result<Arc<Desired>, RevisionError> {
        let as_the_set;
        let cluster = match self.cluster {
            ChartCluster::Live(cluster) => {
                as_the_set = cluster.acting_as(plan.policy.account());
                ChartCluster::Live(&as_the_set)
            }
            described @ ChartCluster::Described { .. } => described,
        };
        // A release that passes from one set to another goes on as it is.
        let name = plan.key.seen_from(self.namespace);
        let (own, others): (Vec<_>, Vec<_>) =
            (self.entries.iter()).partition(|entry| entry.name == name);
        let held = own.first().and_then(|entry| entry.revision.as_ref());
        let is_update = held.is_some_and(|held| *held != revision.id);
        let passed_on = (others.iter().flat_map(|entry| &entry.releases))
            .filter(|release| !release.phase().is_some_and(HookPhase::is_deletion));
        let own = own.iter().flat_map(|entry| &entry.releases);
        let past: Vec<_> = own.chain(passed_on).cloned().collect();
        let target = RenderTarget {
            renderer: self.renderer,
            priority: if is_update {
                Priority::Normal
            } else {
                Priority::Urgent
            },
            spec: &plan.policy.spec,
            variables: &self.variables,
            cluster,
            past: &past,
            rollout,
        };
        revision.render_for(&target).await
    }
}

impl SetPlan {
    /// Where a revision stands for this cluster.
    pub fn rollout_facts(&self, revision: &str, member: &Member) -> RolloutFacts {
        let record = self.ledger.record(revision);
        let held = member.revision();
        RolloutFacts {
            number: record.map_or(1, |record| record.number),
            stored_at: record.map_or_else(Timestamp::now, |record| record.began),
            is_retry: held == Some(revision) && record.is_some_and(|record| !member.is_on(record)),
            replaces_unproven: held.is_some_and(|held| self.ledger.is_unproven(held)),
        }
    }

    pub fn has_charts(&self) -> bool {
        let mut parts = self.revisions.values().flatten().flat_map(|it| &it.parts);
        parts.any(|part| part.resource.is_chart())
    }
}
