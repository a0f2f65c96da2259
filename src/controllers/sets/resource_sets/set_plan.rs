//! What a set wants on each of its clusters. It is worked out once, and they all share it.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::set::{ResourceSetMode, StoredResourceSet};
use crate::api::Kind;
use crate::api::cluster_api::resource_set::{KIND, ResourceSetStrategy};
use crate::api::selector::{LabelSelector, Labels, SelectorError};
use crate::api::source::SourceRef;
use crate::apply;
use crate::payload::{self, Keep, Manifest, SourceError, SourceShare};
use crate::sources::{ParsedSource, Unavailable};

#[derive(Debug, PartialEq)]
pub struct ResourceSetPlan {
    /// How sources and bindings refer to the set. It has the set's name and UID.
    pub owner: OwnerReference,
    pub generation: i64,
    pub mode: ResourceSetMode,
    pub selector: Result<LabelSelector, SelectorError>,
    pub strategy: ResourceSetStrategy,
    /// Each set has a field manager of its own, so that two sets never erase each other's fields.
    pub manager: String,
    /// In the set's order. Only an active set has any.
    pub sources: Vec<PlannedSource>,
}

pub type SourceResult = Result<Arc<ParsedSource>, Unavailable>;

#[derive(Debug, PartialEq)]
pub struct PlannedSource {
    pub reference: SourceRef,
    pub content: SourceResult,
    pub share: SourceShare,
}

/// Why a source cannot be delivered.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum SourceProblem {
    #[error("{0}: {1}")]
    Unavailable(SourceRef, Unavailable),
    #[error("{0}: {1}")]
    Unparsable(SourceRef, Box<SourceError>),
}

/// The manifests of a source.
pub fn manifests<'a>(
    reference: &SourceRef,
    content: &'a SourceResult,
) -> Result<&'a [Arc<Manifest>], SourceProblem> {
    match content.as_ref().map(|source| &source.manifests) {
        Ok(Ok(manifests)) => Ok(manifests),
        Ok(Err(error)) => Err(SourceProblem::Unparsable(
            reference.clone(),
            error.clone().into(),
        )),
        Err(cause) => Err(SourceProblem::Unavailable(reference.clone(), cause.clone())),
    }
}

impl ResourceSetPlan {
    pub fn new(
        kind: &Kind,
        set: &StoredResourceSet,
        mode: ResourceSetMode,
        contents: Vec<(SourceRef, SourceResult)>,
    ) -> Self {
        let selector = &set.spec.cluster_selector;
        Self {
            owner: OwnerReference {
                api_version: kind.api_version.clone(),
                kind: KIND.into(),
                name: set.name().into(),
                uid: set.uid().into(),
                ..OwnerReference::default()
            },
            generation: set.generation(),
            mode,
            selector: selector.validate().map(|()| selector.clone()),
            strategy: set.spec.strategy,
            manager: apply::manager(&format!("outfitter/{KIND}"), set.name()),
            sources: plan_sources(contents, set.spec.strategy),
        }
    }

    /// The plan of the same set once it is gone.
    pub fn retired(&self) -> Self {
        Self {
            owner: self.owner.clone(),
            generation: self.generation,
            mode: ResourceSetMode::Retired,
            selector: self.selector.clone(),
            strategy: self.strategy,
            manager: self.manager.clone(),
            sources: Vec::new(),
        }
    }

    pub fn name(&self) -> &str {
        &self.owner.name
    }

    /// Whether the set is to be delivered to a cluster with these labels.
    pub fn selects(&self, labels: &Labels) -> bool {
        self.mode == ResourceSetMode::Active
            && self
                .selector
                .as_ref()
                .is_ok_and(|selector| selector.matches(labels))
    }

    /// Why each source that cannot be delivered cannot.
    pub fn problems(&self) -> impl Iterator<Item = SourceProblem> {
        self.sources
            .iter()
            .filter_map(|source| manifests(&source.reference, &source.content).err())
    }
}

fn plan_sources(
    contents: Vec<(SourceRef, SourceResult)>,
    strategy: ResourceSetStrategy,
) -> Vec<PlannedSource> {
    let keep = match strategy {
        ResourceSetStrategy::ApplyOnce => Keep::First,
        ResourceSetStrategy::Reconcile => Keep::Last,
    };
    let all = contents
        .iter()
        .map(|(reference, content)| manifests(reference, content));
    let shares = payload::bundle(
        &all.map(Result::unwrap_or_default).collect::<Vec<_>>(),
        keep,
    );

    let mut sources: Vec<PlannedSource> = Vec::new();
    for ((reference, content), share) in contents.into_iter().zip(shares) {
        // Of a source that is listed twice, ApplyOnce uses the first position, Reconcile the last.
        match (
            sources
                .iter_mut()
                .find(|source| source.reference == reference),
            keep,
        ) {
            (None, _) => sources.push(PlannedSource {
                reference,
                content,
                share,
            }),
            (Some(earlier), Keep::Last) => earlier.share = share,
            (Some(_), Keep::First) => {}
        }
    }
    sources
}

impl PlannedSource {
    /// Whether it could be read and parsed.
    pub fn is_usable(&self) -> bool {
        self.content
            .as_ref()
            .is_ok_and(|source| source.manifests.is_ok())
    }

    /// The hash of the source, whether or not it parses.
    pub fn hash(&self) -> Option<&str> {
        self.content
            .as_ref()
            .ok()
            .map(|source| source.hash.as_str())
    }
}
