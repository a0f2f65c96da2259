//! What ClusterResourceSets mean for a cluster, as others need to know it: AddonSets, and `outfitter plan`.

use std::sync::Arc;

use super::ResourceSets;
use super::binding::ResourceBinding;
use super::intent::{PlannedSource, ResourceSetPlan};
use super::plan::{DueWrites, Progress};
use super::set::{ResourceSetMode, StoredResourceSet};
use crate::api::cluster_api::binding::{BindingEntry, SourceRecord};
use crate::api::selector::Labels;
use crate::api::source::{SourceKind, SourceRef};
use crate::api::{Key, Kind};
use crate::apply::Write;
use crate::payload::Listing;
use crate::sources::{Source, Unavailable};

impl ResourceSets {
    /// What the sets list that match these labels, whoever serves them. `Err` if a source cannot be read.
    pub async fn listed_for(&self, namespace: &str, labels: &Labels) -> Result<Listing, String> {
        let matches = |set: &StoredResourceSet| {
            let selector = &set.spec.cluster_selector;
            set.metadata.deletion_timestamp.is_none()
                && selector.validate().is_ok()
                && selector.matches(labels)
        };
        let mut listing = Listing::default();
        for (key, set) in self.sets.select(namespace, matches) {
            for source in &set.spec.resources {
                let unreadable = |problem| {
                    format!(
                        "ClusterResourceSet {} may list them ({source}: {problem})",
                        key.name
                    )
                };
                self.add(&key, source, &mut listing)
                    .await
                    .map_err(unreadable)?;
            }
        }
        Ok(listing)
    }

    /// What is in the sources that the cluster's binding has records of, as far as they can be read.
    pub async fn recorded_on(&self, cluster: &Key) -> Listing {
        let (mut listing, binding) = (
            Listing::default(),
            self.bindings.get(cluster).unwrap_or_default(),
        );
        for entry in &binding.spec.bindings {
            for record in &entry.resources {
                drop(self.add(cluster, &record.source, &mut listing).await);
            }
        }
        listing
    }

    async fn add(
        &self,
        beside: &Key,
        source: &SourceRef,
        listing: &mut Listing,
    ) -> Result<(), String> {
        let loaded = self
            .sources
            .load(&self.shared.hub, source.kind, beside.sibling(&source.name))
            .await;
        let loaded = loaded.map_err(|unavailable| unavailable.to_string())?;
        listing.extend(
            loaded
                .manifests
                .as_ref()?
                .iter()
                .map(|manifest| manifest.identity.clone()),
        );
        Ok(())
    }
}

/// A set that need not be stored anywhere.
pub struct Draft(ResourceSetPlan);

impl Draft {
    pub fn new(
        set: &StoredResourceSet,
        sources: Vec<(SourceRef, Result<Arc<Source>, Unavailable>)>,
    ) -> Result<Self, String> {
        let intent = ResourceSetPlan::new(&Kind::default(), set, ResourceSetMode::Active, sources);
        intent
            .selector
            .as_ref()
            .map_err(|problem| format!("spec.clusterSelector: {problem}"))?;
        intent
            .parts
            .iter()
            .find_map(PlannedSource::problem)
            .map_or(Ok(Self(intent)), Err)
    }

    /// What would be sent to a cluster that has this binding.
    pub fn writes(&self, binding: Option<&ResourceBinding>) -> Vec<Write<'_>> {
        let mut binding = binding.cloned().unwrap_or_default();
        if binding.entry(self.0.name()).is_none() {
            binding.spec.bindings.push(BindingEntry {
                set: self.0.name().into(),
                resources: Vec::new(),
            });
        }
        DueWrites::new(&[&self.0], &binding, &Progress::default()).writes
    }

    /// Whether the cluster has had a Secret source that is now changed or dropped. No record says which objects were its.
    pub fn replaces_secret(&self, binding: Option<&ResourceBinding>) -> bool {
        let mut records = binding
            .and_then(|it| it.entry(self.0.name()))
            .into_iter()
            .flat_map(|entry| &entry.resources);
        let is_kept = |record: &SourceRecord| {
            self.0
                .parts
                .iter()
                .any(|it| it.reference == record.source && it.hash() == record.hash.as_deref())
        };
        records.any(|record| record.source.kind == SourceKind::Secret && !is_kept(record))
    }

    pub fn listing(&self) -> Listing {
        self.0
            .parts
            .iter()
            .flat_map(|part| &part.share.objects)
            .map(|it| it.identity.clone())
            .collect()
    }
}
