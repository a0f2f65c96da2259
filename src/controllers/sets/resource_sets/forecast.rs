//! What a set would send to a cluster, for `outfitter plan`.

use std::sync::Arc;

use super::due::{DueWrites, PartialDeliveries};
use super::set::ResourceSetMode;
use super::set_plan::{ResourceSetPlan, SourceProblem, SourceResult};
use super::{ResourceBinding, StoredResourceSet};
use crate::api::Kind;
use crate::api::cluster_api::binding::{BindingEntry, SourceRecord};
use crate::api::selector::SelectorError;
use crate::api::source::{SourceKind, SourceRef};
use crate::apply::Write;
use crate::payload::{Identity, Manifest, Scoping};

#[derive(Debug, thiserror::Error)]
pub enum UnusableSet {
    #[error("spec.clusterSelector: {0}")]
    Selector(SelectorError),
    #[error(transparent)]
    Source(SourceProblem),
}

/// A set that need not be stored anywhere.
pub struct ResourceSetForecast(ResourceSetPlan);

impl ResourceSetForecast {
    pub fn new(
        set: &StoredResourceSet,
        contents: Vec<(SourceRef, SourceResult)>,
    ) -> Result<Self, UnusableSet> {
        let plan = ResourceSetPlan::new(&Kind::default(), set, ResourceSetMode::Active, contents);
        if let Err(error) = &plan.selector {
            return Err(UnusableSet::Selector(error.clone()));
        }
        let problem = plan.problems().next();
        problem.map_or(Ok(Self(plan)), |problem| Err(UnusableSet::Source(problem)))
    }

    /// What would be sent to a cluster that has this binding.
    pub fn writes(&self, binding: Option<&ResourceBinding>) -> Vec<Write<'_>> {
        let mut binding = binding.cloned().unwrap_or_default();
        if binding.entry(self.0.name()).is_none() {
            let entry = BindingEntry {
                set: self.0.name().into(),
                resources: Vec::new(),
            };
            binding.spec.bindings.push(entry);
        }
        DueWrites::new(&[&self.0], &binding, &PartialDeliveries::default()).writes
    }

    /// Whether the cluster has had a Secret source that is now changed or dropped. No record says
    /// which objects came from it, so any of them may hold its values.
    pub fn replaces_secret(&self, binding: &ResourceBinding) -> bool {
        let is_unchanged = |record: &SourceRecord| {
            let mut sources = self.0.sources.iter();
            sources.any(|source| {
                source.reference == record.source && source.hash() == record.hash.as_deref()
            })
        };
        let mut records = binding.records(self.0.name()).iter();
        records.any(|record| record.source.kind == SourceKind::Secret && !is_unchanged(record))
    }

    /// Whether the binding has a record of a source of this set that lists the object.
    pub fn has_recorded(
        &self,
        binding: &ResourceBinding,
        object: &Identity,
        scoping: Scoping,
    ) -> bool {
        let recorded = (self.0.sources.iter())
            .filter(|source| binding.record(self.0.name(), &source.reference).is_some());
        let mut manifests = recorded.flat_map(|source| &source.share.objects);
        manifests.any(|manifest| manifest.identity.is_same(object, scoping))
    }

    pub fn manifests(&self) -> impl Iterator<Item = &Arc<Manifest>> {
        (self.0.sources.iter()).flat_map(|source| &source.share.objects)
    }
}
