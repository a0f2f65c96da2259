//! Rendering a revision that needs the renderer, because it has charts or patches.

use std::sync::Arc;

use serde_json::{Value, json};

use super::charts::{ChartCluster, ChartError, RolloutFacts};
use super::renderer::Renderer;
use super::revision::{RenderProblem, SourceDocuments};
use super::{Desired, DesiredObject, RENDERERS, Revision, RevisionError};
use crate::api::outfitter::addon_release::ReleaseEntry;
use crate::api::outfitter::addon_set::AddonSetSpec;
use crate::payload::{SetBudget, digest};
use crate::runtime::Priority;

/// The cluster that a revision is rendered for, and what it has so far.
#[derive(Clone, Copy)]
pub struct RenderTarget<'a> {
    pub renderer: &'a Renderer,
    pub priority: Priority,
    /// The set's present spec. Its sources may not be the revision's.
    pub spec: &'a AddonSetSpec,
    /// The Cluster or ProviderConfig, as JSON.
    pub document: &'a Arc<str>,
    pub cluster: ChartCluster<'a>,
    /// The releases on the cluster: the set's own, and then those of other sets.
    pub past: &'a [ReleaseEntry],
    pub rollout: RolloutFacts,
}

impl Revision {
    /// What the cluster is meant to have.
    pub async fn render_for(
        self: &Arc<Self>,
        target: &RenderTarget<'_>,
    ) -> Result<Arc<Desired>, RevisionError> {
        let strategy = target.spec.strategy;
        if !self.needs_renderer() {
            return self.render_in_background(strategy, target.document).await;
        }
        Box::pin(self.render_with_renderer(target)).await
    }

    async fn render_with_renderer(
        self: &Arc<Self>,
        target: &RenderTarget<'_>,
    ) -> Result<Arc<Desired>, RevisionError> {
        let (revision, document) = (Arc::clone(self), Arc::clone(target.document));
        let filled = RENDERERS
            .run(move || revision.fill_with_settings(&document))
            .await;
        let filled = filled.map_err(|_| RevisionError::Crashed)??;

        let mut copies = Vec::new();
        let mut releases = Vec::new();
        let mut patched = Vec::new();
        let mut size = SetBudget::default();
        for (source, (mut objects, settings)) in self.sources.iter().zip(filled) {
            if let Some(chart) = &source.chart {
                let release = chart.render(&settings, target).await;
                let release = release.map_err(|error| source.chart_error(error))?;
                if !release.entry.skips_crds {
                    objects.extend_from_slice(release.crds());
                }
                objects.extend(release.record.iter().chain(release.templates()).cloned());
                releases.push(Arc::new(release));
            } else if !settings.patches.is_empty() {
                let shared = self
                    .patch(source, &objects, &settings.patches, target)
                    .await?;
                objects = shared.to_vec();
                patched.push(shared);
            }
            for object in &objects {
                let counted = size.count_object(object.manifest.body.len());
                counted.map_err(|limit| source.chart_error(limit.into()))?;
            }
            copies.push(objects);
        }
        Ok(Arc::new(Desired {
            releases,
            _patched: patched,
            ..self.assemble(copies, target.spec.strategy)
        }))
    }

    /// Clusters with equal objects and patches share the result.
    async fn patch(
        &self,
        source: &SourceDocuments,
        objects: &[Arc<DesiredObject>],
        patches: &[Value],
        target: &RenderTarget<'_>,
    ) -> Result<Arc<Vec<Arc<DesiredObject>>>, RevisionError> {
        let versions: Vec<_> = objects.iter().map(|object| &object.version).collect();
        let key = digest::of::<64>([json!([source.name, versions, patches]).to_string()]);
        let mut known = self.rendered.patched.lock().await;
        if let Some(shared) = known.get(&key) {
            return Ok(shared);
        }
        let manifests: Vec<_> = objects
            .iter()
            .map(|object| object.manifest.object())
            .collect();
        let output = target
            .renderer
            .patch(&manifests, patches, source.sensitivity)
            .await;
        let output = output.map_err(|error| source.chart_error(error.into()))?;
        let mut objects = Vec::new();
        for object in output {
            let object = DesiredObject::new(&self.set, &source.name, object, source.sensitivity);
            objects.push(object.map(DesiredObject::shared).map_err(|error| {
                let object = "a patched object".into();
                source.error(RenderProblem::InvalidResult { object, error })
            })?);
        }
        let shared = Arc::new(objects);
        known.insert(key, Arc::clone(&shared));
        Ok(shared)
    }
}

impl SourceDocuments {
    fn chart_error(&self, error: ChartError) -> RevisionError {
        RevisionError::Chart {
            name: Arc::clone(&self.name),
            error: error.into(),
        }
    }
}
