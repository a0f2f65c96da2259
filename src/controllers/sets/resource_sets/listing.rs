//! What ClusterResourceSets list for a cluster. An AddonSet asks before it deletes an object, or
//! takes one over from Cluster API's controller.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::set_plan::{self, SourceProblem};
use super::{ResourceSets, StoredResourceSet};
use crate::api::source::SourceRef;
use crate::api::{Key, TargetId};
use crate::payload::Listing;
use crate::targets::SetKind;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum UnreadableSet {
    #[error("ClusterResourceSet {set} may list them ({problem})")]
    Source { set: String, problem: SourceProblem },
    #[error("a ClusterResourceSet may list them, and the daemon cannot list those; check its role")]
    NotListed,
}

impl ResourceSets {
    /// What the sets list, whoever serves them, that select the target or a twin of it.
    /// `cluster_id` is the UID of its `kube-system`.
    pub async fn listed_for(
        &self,
        target: &TargetId,
        cluster_id: Option<&str>,
    ) -> Result<Listing, UnreadableSet> {
        if !self.shell.sets.is_synced() || !self.shell.bindings.is_synced() {
            return Err(UnreadableSet::NotListed);
        }
        let twins = cluster_id.map(|id| self.shell.twins.find(&id.into()));
        let mut targets = BTreeSet::from([target.clone()]);
        targets.extend(twins.into_iter().flatten().map(TargetId::Cluster));

        let mut listing = Listing::default();
        for (key, set) in targets.iter().flat_map(|target| self.selecting(target)) {
            for source in &set.spec.resources {
                let listed = self.list_source(&key, source, &mut listing).await;
                listed.map_err(|problem| UnreadableSet::Source {
                    set: key.name.clone(),
                    problem,
                })?;
            }
        }
        Ok(listing)
    }

    fn selecting(&self, id: &TargetId) -> Vec<(Key, Arc<StoredResourceSet>)> {
        let target = self.shell.fleet.inventory.get(id).filter(|it| !it.deleting);
        let Some(target) = target.filter(|_| SetKind::ResourceSet.can_select(id)) else {
            return Vec::new();
        };
        self.shell.sets.select(&id.key().namespace, |set| {
            let selector = &set.spec.cluster_selector;
            !set.is_deleting() && selector.validate().is_ok() && selector.matches(&target.labels)
        })
    }

    /// What is in the sources that the cluster's binding has records of, as far as they can be
    /// read.
    pub async fn recorded_on(&self, cluster: &Key) -> Listing {
        let binding = self.shell.bindings.get(cluster).unwrap_or_default();
        let mut listing = Listing::default();
        for entry in &binding.spec.bindings {
            for record in &entry.resources {
                self.list_source(&cluster.sibling(&entry.set), &record.source, &mut listing)
                    .await
                    .ok();
            }
        }
        listing
    }

    async fn list_source(
        &self,
        set: &Key,
        source: &SourceRef,
        listing: &mut Listing,
    ) -> Result<(), SourceProblem> {
        let content = self.shell.sources.load(set, source).await;
        let manifests = set_plan::manifests(source, &content)?;
        listing.extend(manifests.iter().map(|manifest| manifest.identity.clone()));
        Ok(())
    }
}
