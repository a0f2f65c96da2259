//! What a set wants on each of its clusters. It is worked out once for each revision, and clusters share it.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::set::{ResourceSetMode, StoredResourceSet};
use crate::api::Kind;
use crate::api::cluster_api::resource_set::{KIND, ResourceSetStrategy};
use crate::api::selector::{LabelSelector, Labels};
use crate::api::source::SourceRef;
use crate::apply;
use crate::payload::{self, Keep, SourceShare};
use crate::sources::{Source, Unavailable};

#[derive(Debug, PartialEq)]
pub struct ResourceSetPlan {
    /// How sources and bindings refer to the set. It has the set's name and UID.
    pub owner: OwnerReference,
    pub generation: i64,
    pub role: ResourceSetMode,
    pub selector: Result<LabelSelector, String>,
    pub strategy: ResourceSetStrategy,
    pub manager: String,
    /// One for each source, in the set's order. Only an active set has any.
    pub parts: Vec<PlannedSource>,
}

#[derive(Debug, PartialEq)]
pub struct PlannedSource {
    pub reference: SourceRef,
    pub source: Result<Arc<Source>, Unavailable>,
    pub share: SourceShare,
}

impl ResourceSetPlan {
    pub fn new(
        kind: &Kind,
        set: &StoredResourceSet,
        role: ResourceSetMode,
        sources: Vec<(SourceRef, Result<Arc<Source>, Unavailable>)>,
    ) -> Self {
        let manifests: Vec<_> = sources
            .iter()
            .map(|(_, source)| source.as_ref().ok()?.manifests.as_deref().ok())
            .map(Option::unwrap_or_default)
            .collect();
        let keep = if set.spec.strategy == ResourceSetStrategy::ApplyOnce {
            Keep::First
        } else {
            Keep::Last
        };
        let shares = payload::bundle(&manifests, keep);
        let mut parts: Vec<PlannedSource> = Vec::new();
        for ((reference, source), share) in sources.into_iter().zip(shares) {
            // A source may be listed twice. The place that counts is the one whose objects do.
            match (
                parts.iter().position(|part| part.reference == reference),
                keep,
            ) {
                (None, _) => parts.push(PlannedSource {
                    reference,
                    source,
                    share,
                }),
                (Some(earlier), Keep::Last) => parts[earlier].share = share,
                (Some(_), Keep::First) => {}
            }
        }
        let name = set.metadata.name.clone().unwrap_or_default();
        let selector = &set.spec.cluster_selector;
        Self {
            // Each set writes under its own name, so that two sets never erase each other's fields.
            manager: apply::manager(&format!("outfitter/{KIND}"), &name),
            owner: OwnerReference {
                api_version: kind.api_version.clone(),
                kind: KIND.into(),
                name,
                uid: set.uid().into(),
                ..OwnerReference::default()
            },
            generation: set.metadata.generation.unwrap_or_default(),
            role,
            selector: selector
                .validate()
                .map(|()| selector.clone())
                .map_err(|error| error.to_string()),
            strategy: set.spec.strategy,
            parts,
        }
    }

    /// The same set, once it is gone.
    pub fn retired(&self) -> Self {
        let (owner, selector, manager) = (
            self.owner.clone(),
            self.selector.clone(),
            self.manager.clone(),
        );
        Self {
            owner,
            selector,
            manager,
            role: ResourceSetMode::Retired,
            parts: Vec::new(),
            ..*self
        }
    }

    pub fn name(&self) -> &str {
        &self.owner.name
    }

    /// Whether the set is to be delivered to a cluster with these labels.
    pub fn selects(&self, labels: &Labels) -> bool {
        self.role == ResourceSetMode::Active
            && self
                .selector
                .as_ref()
                .is_ok_and(|selector| selector.matches(labels))
    }

    /// Whether every source could be read and parsed.
    pub fn is_whole(&self) -> bool {
        self.parts.iter().all(PlannedSource::is_sound)
    }
}

impl PlannedSource {
    pub fn is_sound(&self) -> bool {
        self.source
            .as_ref()
            .is_ok_and(|source| source.manifests.is_ok())
    }

    /// The hash of the source, whether or not it parses.
    pub fn hash(&self) -> Option<&str> {
        self.source.as_ref().ok().map(|source| source.hash.as_str())
    }

    /// Why the source cannot be delivered.
    pub fn problem(&self) -> Option<String> {
        let cause = match &self.source {
            Ok(source) => source.manifests.as_ref().err()?.clone(),
            Err(unavailable) => unavailable.to_string(),
        };
        Some(format!("{}: {cause}", self.reference))
    }
}
