//! What ClusterResourceSets list for a cluster. An AddonSet asks before it deletes an object, or
//! takes one over from Cluster API's controller.

use super::set_plan::{self, SourceProblem};
use super::{ResourceSets, StoredResourceSet};
use crate::api::Key;
use crate::api::selector::Labels;
use crate::api::source::SourceRef;
use crate::payload::Listing;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("ClusterResourceSet {set} may list them ({problem})")]
pub struct UnreadableSet {
    set: String,
    problem: SourceProblem,
}

impl ResourceSets {
    /// What the sets list that match these labels, whoever serves them.
    pub async fn listed_for(
        &self,
        namespace: &str,
        labels: &Labels,
    ) -> Result<Listing, UnreadableSet> {
        let matches = |set: &StoredResourceSet| {
            let selector = &set.spec.cluster_selector;
            !set.is_deleting() && selector.validate().is_ok() && selector.matches(labels)
        };
        let mut listing = Listing::default();
        for (key, set) in self.shell.sets.select(namespace, matches) {
            for source in &set.spec.resources {
                let listed = self.list_source(&key, source, &mut listing).await;
                listed.map_err(|problem| UnreadableSet {
                    set: key.name.clone(),
                    problem,
                })?;
            }
        }
        Ok(listing)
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
