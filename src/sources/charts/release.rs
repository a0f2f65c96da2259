//! One chart on one cluster: whether its rendering stays or changes, and what it sees as `.Release`.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::json;

use super::engine::{Engine, Outcome, Peers};
use super::helm::{HelmHistory, HelmRelease};
use super::objects::{ChartObjects, ObjectMaker};
use super::record::{Record, Remembered};
use super::{ChartCluster, ChartError, HookObject};
use crate::api::Key;
use crate::api::outfitter::addon_release::{ApiQuestions, HookPhase, ReleaseEntry};
use crate::payload::{Identity, Sensitivity, digest};
use crate::sources::renderer::{ChartInfo, ChartRequest, Lookup, LookupAnswer, Release};
use crate::sources::settings::Settings;
use crate::sources::{DesiredObject, RENDERERS, RenderTarget, RevisionPart};

/// Where the revision that is rendered stands in the set's rollout.
#[derive(Clone, Copy)]
pub struct RolloutFacts {
    pub number: u32,
    pub stored_at: Timestamp,
    /// The cluster has failed on it, and is to try again.
    pub is_retry: bool,
    /// The cluster has a revision that may yet be rolled back.
    pub replaces_unproven: bool,
}

/// One chart as it renders for one cluster.
pub struct RenderedRelease {
    /// Such as `Chart cilium`.
    pub source: Arc<str>,
    /// What the binding is to say once the cluster takes this rendering, apart from its hooks.
    pub entry: ReleaseEntry,
    /// Its objects are not those that the cluster has of the release, so hooks are due.
    pub is_change: bool,
    pub record: Option<Arc<DesiredObject>>,
    /// What Helm has installed, if the release is being taken over.
    pub inherited: Vec<Arc<DesiredObject>>,
    /// The record was lost, and the generated values are new.
    pub is_regenerated: bool,
    /// When a certificate has to be issued again.
    pub renew_at: Option<Timestamp>,
    objects: Arc<ChartObjects>,
    _peers: Arc<Peers>,
}

impl RenderedRelease {
    /// Its CRDs, objects and hooks as the chart wrote them. Only a described cluster's has these.
    pub fn as_written(&self) -> &[serde_json::Value] {
        &self.objects.written
    }

    pub fn lookups(&self) -> &[Lookup] {
        &self.objects.lookups
    }

    pub fn crds(&self) -> &[Arc<DesiredObject>] {
        &self.objects.crds
    }

    pub fn templates(&self) -> &[Arc<DesiredObject>] {
        &self.objects.templates
    }

    /// In the order in which they run.
    pub fn hooks(&self) -> &[HookObject] {
        &self.objects.hooks
    }

    /// Whether the object goes ahead of the hooks.
    pub fn is_prerequisite(&self, object: &Identity) -> bool {
        let mut early = self.crds().iter().chain(&self.record);
        early.any(|early| early.manifest.identity == *object)
            || (object.is("", "Namespace") && object.key.name == self.entry.namespace)
    }

    pub fn questions(&self) -> &ApiQuestions {
        &self.objects.questions
    }
}

/// A chart of a revision.
pub struct ChartSource {
    part: RevisionPart,
    maker: ObjectMaker,
    engine: Engine,
}

/// What a chart is told about the release and the time.
#[derive(Clone, Copy)]
struct Facts {
    is_install: bool,
    revision: u32,
    stored_at: Timestamp,
}

/// A release that Helm has installed, and that the set takes over.
struct Takeover {
    secrets: Vec<String>,
    release: HelmRelease,
}

/// One rendering of a [`ChartSource`], with all that it starts from.
struct ReleaseRendering<'a> {
    source: &'a ChartSource,
    settings: &'a Settings,
    target: &'a RenderTarget<'a>,
    inputs: String,
    /// What the cluster has of the release, from this set or another.
    past: Option<&'a ReleaseEntry>,
    record: Option<Record>,
    takeover: Option<Takeover>,
}

impl ChartSource {
    pub fn new(set: &Key, part: &RevisionPart, sensitivity: Sensitivity) -> Self {
        let resource = &part.resource;
        Self {
            part: part.clone(),
            maker: ObjectMaker {
                set: set.clone(),
                source: resource.to_string().into(),
                release: resource.release_key(),
                sensitivity,
                keeps_written: false,
            },
            engine: Engine::default(),
        }
    }

    pub async fn render(
        &self,
        settings: &Settings,
        target: &RenderTarget<'_>,
    ) -> Result<RenderedRelease, ChartError> {
        let archive = self.part.archive().unwrap_or_default();
        let written = json!([settings.values, settings.patches]).to_string();
        let mut rendering = ReleaseRendering {
            source: self,
            settings,
            target,
            inputs: digest::of::<16>([archive, written.as_bytes()]),
            past: target.past.iter().find(|past| past.is(&self.maker.release)),
            record: None,
            takeover: None,
        };
        rendering.read_cluster().await?;
        rendering.render().await
    }
}

impl ReleaseRendering<'_> {
    async fn read_cluster(&mut self) -> Result<(), ChartError> {
        let ChartCluster::Live(cluster) = self.target.cluster else {
            return Ok(());
        };
        let release = &self.source.maker.release;
        let past = self.past;
        let record = async {
            match past {
                Some(past) if !past.has_record => Ok(None),
                _ => Record::read(cluster, release).await,
            }
        };
        // A take-over may have been cut short before the record had Helm's manifest.
        let history = async {
            match past {
                Some(past) if past.helm_secrets.is_empty() => Ok(None),
                _ => HelmHistory::read(cluster, release).await,
            }
        };
        let (record, history) = tokio::try_join!(record, history)?;
        self.record = record;
        if let Some(history) = history {
            if past.is_none() && !self.target.spec.take_over {
                return Err(ChartError::InstalledByHelm(release.clone()));
            }
            self.takeover = Some(Takeover {
                secrets: history.secrets(),
                release: history.last_deployed(cluster).await?,
            });
        }
        Ok(())
    }

    async fn render(self) -> Result<RenderedRelease, ChartError> {
        let rollout = self.target.rollout;
        let unchanged = (self.past).filter(|past| past.inputs == self.inputs && !rollout.is_retry);
        if let Some(past) = unchanged {
            let facts = Facts {
                is_install: past.install,
                revision: past.revision,
                stored_at: past.stored_at.0,
            };
            let answers = self.remembered().map_or(&[][..], |it| &it.answers);
            let (outcome, manifest) = self.run(facts, answers).await?;
            if outcome.objects.digest == past.output {
                return self.finish(facts, outcome, manifest).await;
            }
        }
        let is_install = !self.is_installed();
        let facts = Facts {
            is_install,
            revision: if is_install { 1 } else { rollout.number + 1 },
            // A binding stores whole seconds.
            stored_at: Timestamp::from_second(rollout.stored_at.as_second()).unwrap_or_default(),
        };
        let (outcome, manifest) = self.run(facts, &[]).await?;
        self.finish(facts, outcome, manifest).await
    }

    fn is_installed(&self) -> bool {
        self.takeover.is_some() || self.past.is_some_and(|past| past.installed)
    }

    fn remembered(&self) -> Option<&Remembered> {
        self.record.as_ref()?.find(&self.inputs)
    }

    /// Also returns Helm's manifest, if that stands for the chart's own objects.
    async fn run(
        &self,
        facts: Facts,
        answers: &[LookupAnswer],
    ) -> Result<(Outcome, Option<String>), ChartError> {
        let ChartSource {
            part,
            maker,
            engine,
        } = self.source;
        let mut maker = maker.clone();
        if self.settings.has_secret {
            maker.sensitivity = Sensitivity::Confidential;
        }
        let request = ChartRequest {
            archive: part.archive().unwrap_or_default(),
            values: &self.settings.values,
            patches: &self.settings.patches,
            release: Release {
                name: maker.release.name.clone(),
                namespace: maker.release.namespace.clone(),
                is_install: facts.is_install,
                revision: facts.revision,
            },
            kube_version: "",
            api_versions: &[],
            with_default_apis: matches!(self.target.cluster, ChartCluster::Described { .. }),
            answers,
            generated: &self
                .record
                .as_ref()
                .map(Record::generated)
                .unwrap_or_default(),
            stored_at: facts.stored_at,
            clock: Timestamp::now(),
            sensitivity: maker.sensitivity,
        };
        let mut outcome = engine.render(&request, &maker, self.target).await?;
        let manifest = self.helms_manifest(&outcome.objects.info);
        if let Some(manifest) = manifest {
            outcome.renew_at = None;
            outcome.objects = Arc::new(ChartObjects {
                templates: self.objects_of(manifest).await?,
                digest: digest::of::<16>([manifest]),
                ..ChartObjects::clone(&outcome.objects)
            });
        }
        Ok((outcome, manifest.map(Into::into)))
    }

    /// What Helm has installed from the same chart and values. Rendering that again would make new
    /// passwords, and restart Pods.
    fn helms_manifest(&self, chart: &ChartInfo) -> Option<&str> {
        // A record from before the release was given back to Helm is out of date.
        let is_new_takeover = self.past.is_none() && self.takeover.is_some();
        if let Some(remembered) = self.remembered().filter(|_| !is_new_takeover) {
            return remembered.manifest.as_deref();
        }
        let release = &self.takeover.as_ref()?.release;
        let is_equal =
            self.settings.patches.is_empty() && release.is_of(chart, &self.settings.values);
        is_equal.then_some(&release.manifest)
    }

    async fn objects_of(&self, manifest: &str) -> Result<Vec<Arc<DesiredObject>>, ChartError> {
        let (maker, manifest) = (self.source.maker.clone(), manifest.to_owned());
        let objects = RENDERERS.run(move || maker.installed(&manifest)).await;
        objects.map_err(|_| ChartError::Crashed)?
    }

    async fn finish(
        self,
        facts: Facts,
        outcome: Outcome,
        manifest: Option<String>,
    ) -> Result<RenderedRelease, ChartError> {
        let maker = &self.source.maker;
        let objects = outcome.objects;
        let is_change = match self.past {
            Some(past) => past.output != objects.digest,
            None => manifest.is_none(),
        };
        let inherited = match (&self.takeover, self.past) {
            (Some(takeover), None) => self.objects_of(&takeover.release.manifest).await?,
            _ => Vec::new(),
        };
        let is_regenerated = self
            .past
            .is_some_and(|past| past.installed && past.has_record)
            && self.record.is_none()
            && !outcome.generated.is_empty();
        let installed = self.is_installed();

        let mut record = self.record.unwrap_or_default();
        let present = Remembered {
            inputs: self.inputs.clone(),
            generated: outcome.generated,
            answers: outcome.answers,
            manifest,
        };
        record.advance(present, self.target.rollout.replaces_unproven);
        let record = record
            .manifest(&maker.release)?
            .map(|secret| maker.object(secret));
        let record = record.transpose().map_err(|_| ChartError::Crashed)?;

        let (spec, past) = (self.target.spec.release(&maker.release), self.past);
        let spec = spec.as_ref();
        let runs_at_deletion = |hook: &HookObject| {
            hook.runs_in(HookPhase::PreDelete) || hook.runs_in(HookPhase::PostDelete)
        };
        Ok(RenderedRelease {
            source: Arc::clone(&maker.source),
            entry: ReleaseEntry {
                name: maker.release.name.clone(),
                namespace: maker.release.namespace.clone(),
                inputs: self.inputs,
                output: objects.digest.clone(),
                revision: facts.revision,
                install: facts.is_install,
                stored_at: Time(facts.stored_at),
                installed,
                has_record: record.is_some(),
                has_delete_hooks: objects.hooks.iter().any(runs_at_deletion),
                skips_hooks: spec.map_or(past.is_some_and(|it| it.skips_hooks), |it| it.skip_hooks),
                skips_crds: spec.map_or(past.is_some_and(|it| it.skips_crds), |it| it.skip_crds),
                hooks: None,
                helm_secrets: self.takeover.map(|it| it.secrets).unwrap_or_default(),
            },
            is_change,
            record,
            inherited,
            is_regenerated,
            renew_at: outcome.renew_at,
            objects,
            _peers: outcome.peers,
        })
    }
}
