//! Rendering a revision that needs the renderer, because it has charts or patches.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, json};

use super::charts::{ChartCluster, ChartError, RenderedRelease, RolloutFacts};
use super::renderer::Renderer;
use super::revision::{RenderProblem, SourceDocuments};
use super::settings::Settings;
use super::{Desired, DesiredObject, RENDERERS, Revision, RevisionError, Variables};
use crate::api::outfitter::addon_release::{ApiQuestions, ReleaseEntry, RenderBasis};
use crate::api::outfitter::addon_set::AddonSetSpec;
use crate::payload::{Sensitivity, SetBudget, digest};
use crate::runtime::Priority;

/// The cluster that a revision is rendered for, and what it has so far.
#[derive(Clone, Copy)]
pub struct RenderTarget<'a> {
    pub renderer: &'a Renderer,
    pub priority: Priority,
    /// The set's present spec. Its sources may not be the revision's.
    pub spec: &'a AddonSetSpec,
    pub variables: &'a Variables,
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
            return self.render_in_background(strategy, target.variables).await;
        }
        Box::pin(self.render_with_renderer(target)).await
    }

    async fn render_with_renderer(
        self: &Arc<Self>,
        target: &RenderTarget<'_>,
    ) -> Result<Arc<Desired>, RevisionError> {
        let inputs = self.evaluate(target.variables).await?;
        let digest = self.digest_of(&inputs, target.spec);
        let revision = Arc::clone(self);
        let confidential = target.variables.confidential();
        let filled = RENDERERS.run(move || revision.fill_with_settings(inputs, &confidential));
        let filled = filled.await.map_err(|_| RevisionError::Crashed)??;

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
                let shared = self.patch(source, &objects, &settings, target).await?;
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
            basis: basis(digest, &releases, target.cluster).await?,
            releases,
            _patched: patched,
            ..self.assemble(copies, target.spec.strategy)
        }))
    }

    /// What [`RenderBasis::inputs`] would be for the cluster that has these `variables`.
    pub async fn digest_of_inputs(
        self: &Arc<Self>,
        spec: &AddonSetSpec,
        variables: &Variables,
    ) -> Result<String, RevisionError> {
        Ok(self.digest_of(&self.evaluate(variables).await?, spec))
    }

    async fn evaluate(
        self: &Arc<Self>,
        variables: &Variables,
    ) -> Result<Vec<Vec<Value>>, RevisionError> {
        let (revision, variables) = (Arc::clone(self), variables.clone());
        let inputs = RENDERERS.run(move || revision.inputs(&variables));
        inputs.await.map_err(|_| RevisionError::Crashed)?
    }

    fn digest_of(&self, inputs: &[Vec<Value>], spec: &AddonSetSpec) -> String {
        let releases = spec.resources.iter().filter_map(|it| it.release.as_ref());
        let skips: Vec<_> = releases.map(|it| [it.skip_hooks, it.skip_crds]).collect();
        let rules = json!([
            spec.strategy,
            spec.take_over,
            spec.prune,
            spec.ignore,
            skips
        ]);
        digest::of::<16>([json!([self.id, inputs, rules]).to_string()])
    }

    /// Clusters with equal objects and patches share the result.
    async fn patch(
        &self,
        source: &SourceDocuments,
        objects: &[Arc<DesiredObject>],
        settings: &Settings,
        target: &RenderTarget<'_>,
    ) -> Result<Arc<Vec<Arc<DesiredObject>>>, RevisionError> {
        let versions: Vec<_> = objects.iter().map(|object| &object.version).collect();
        // The output does not say which object each result was made from.
        let has_secret = |it: &Arc<DesiredObject>| {
            it.manifest.confidential && !it.manifest.identity.is("", "Secret")
        };
        let is_confidential = source.sensitivity.is_confidential()
            || settings.has_secret
            || objects.iter().any(has_secret);
        let (patches, sensitivity) = (
            &settings.patches,
            Sensitivity::confidential_if(is_confidential),
        );
        let key =
            digest::of::<64>(
                [json!([source.name, versions, patches, is_confidential]).to_string()],
            );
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
            .patch(&manifests, patches, sensitivity)
            .await;
        let output = output.map_err(|error| source.chart_error(error.into()))?;
        let mut objects = Vec::new();
        for object in output {
            let object = DesiredObject::new(&self.set, &source.name, object, sensitivity);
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

async fn basis(
    inputs: String,
    releases: &[Arc<RenderedRelease>],
    cluster: ChartCluster<'_>,
) -> Result<Option<Box<RenderBasis>>, RevisionError> {
    let Some(first) = releases.first() else {
        return Ok(None);
    };
    let mut apis = ApiQuestions::default();
    for release in releases {
        apis.add(release.questions());
    }
    let answers = cluster.answer(&apis).await;
    let answers = answers.map_err(|error| RevisionError::Chart {
        name: Arc::clone(&first.source),
        error: error.into(),
    })?;
    let first_due = releases.iter().filter_map(|release| release.renew_at).min();
    // A binding stores whole seconds.
    let renew_at = first_due.and_then(|time| Timestamp::from_second(time.as_second() + 1).ok());
    Ok(Some(Box::new(RenderBasis {
        inputs,
        apis,
        answers,
        renew_at: renew_at.map(Time),
    })))
}

impl SourceDocuments {
    fn chart_error(&self, error: ChartError) -> RevisionError {
        RevisionError::Chart {
            name: Arc::clone(&self.name),
            error: error.into(),
        }
    }
}
