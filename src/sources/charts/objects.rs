//! From the text that a chart renders to, to its objects and hooks.

use std::sync::Arc;

use serde_json::Value;

use super::ChartError;
use crate::api::outfitter::addon_release::{ApiQuestions, HookPhase};
use crate::api::{Key, builtin};
use crate::apply::marks;
use crate::payload::{self, Hook, HookEvent, ManifestError, Sensitivity, digest};
use crate::sources::DesiredObject;
use crate::sources::renderer::{ChartInfo, Lookup, RenderedChart, RenderedFile};

const HOOK: &str = "helm.sh/hook";
const HOOK_WEIGHT: &str = "helm.sh/hook-weight";
const HOOK_POLICY: &str = "helm.sh/hook-delete-policy";

/// What a chart has rendered to.
#[derive(Clone)]
pub struct ChartObjects {
    pub info: ChartInfo,
    pub templates: Vec<Arc<DesiredObject>>,
    /// From the folder `crds`.
    pub crds: Vec<Arc<DesiredObject>>,
    /// In the order in which they run. Test hooks are left out.
    pub hooks: Vec<HookObject>,
    pub lookups: Vec<Lookup>,
    pub questions: ApiQuestions,
    /// All of them as the chart wrote them, if the maker [keeps that](ObjectMaker::keeps_written).
    pub written: Vec<Value>,
    /// Of the text. It does not depend on the set.
    pub(super) digest: String,
}

#[derive(Clone)]
pub struct HookObject {
    pub object: Arc<DesiredObject>,
    phases: Vec<HookPhase>,
    weight: i64,
    /// The delete policy `before-hook-creation`.
    pub replaces_earlier: bool,
    pub goes_on_success: bool,
    pub goes_on_failure: bool,
}

impl HookObject {
    /// `None` if it runs at no event that Outfitter has.
    fn new(object: Arc<DesiredObject>, written: &Value) -> Option<Self> {
        let events = Hook::of(written)?.events;
        let phases: Vec<_> = events.into_iter().filter_map(phase_of).collect();
        let annotation = |key| written["metadata"]["annotations"][key].as_str();
        let policies = annotation(HOOK_POLICY).unwrap_or("before-hook-creation");
        let has = |policy| {
            policies
                .split(',')
                .any(|it| it.trim().eq_ignore_ascii_case(policy))
        };
        (!phases.is_empty()).then(|| Self {
            object,
            phases,
            weight: annotation(HOOK_WEIGHT)
                .and_then(|it| it.parse().ok())
                .unwrap_or(0),
            replaces_earlier: has("before-hook-creation"),
            goes_on_success: has("hook-succeeded"),
            goes_on_failure: has("hook-failed"),
        })
    }

    pub fn runs_in(&self, phase: HookPhase) -> bool {
        self.phases.contains(&phase)
    }
}

fn phase_of(event: HookEvent) -> Option<HookPhase> {
    Some(match event {
        HookEvent::PreInstall => HookPhase::PreInstall,
        HookEvent::PostInstall => HookPhase::PostInstall,
        HookEvent::PreUpgrade => HookPhase::PreUpgrade,
        HookEvent::PostUpgrade => HookPhase::PostUpgrade,
        HookEvent::PreRollback => HookPhase::PreRollback,
        HookEvent::PostRollback => HookPhase::PostRollback,
        HookEvent::PreDelete => HookPhase::PreDelete,
        HookEvent::PostDelete => HookPhase::PostDelete,
        _ => return None,
    })
}

/// Makes the objects of one release.
#[derive(Clone)]
pub(super) struct ObjectMaker {
    pub set: Key,
    pub source: Arc<str>,
    pub release: Key,
    pub sensitivity: Sensitivity,
    /// The objects are to be printed, and not delivered.
    pub keeps_written: bool,
}

impl ObjectMaker {
    /// This blocks.
    pub fn chart(&self, chart: RenderedChart) -> Result<ChartObjects, ChartError> {
        let mut written = Vec::new();
        let mut crds = Vec::new();
        for file in &chart.crds {
            crds.extend(read(file, |object| {
                written.extend(self.keeps_written.then(|| object.clone()));
                self.object(object)
            })?);
        }
        let mut templates = Vec::new();
        let mut hooks = Vec::new();
        for file in &chart.templates {
            read(file, |object| {
                let copy = self.keeps_written.then(|| object.clone());
                if object["metadata"]["annotations"][HOOK].is_null() {
                    templates.push(self.member(object)?);
                } else if let Some(hook) = HookObject::new(self.object(object.clone())?, &object) {
                    hooks.push(hook);
                } else {
                    return Ok(());
                }
                written.extend(copy);
                Ok(())
            })?;
        }
        // Of equal hooks, an account or a role goes ahead of the Job that needs it.
        hooks.sort_by_cached_key(|hook| {
            let manifest = &hook.object.manifest;
            (
                hook.weight,
                manifest.identity.key.name.clone(),
                manifest.wave,
            )
        });
        let files = chart.crds.iter().chain(&chart.templates);
        Ok(ChartObjects {
            digest: digest::of::<16>(files.map(|file| &file.text)),
            questions: chart.questions(),
            info: chart.info,
            templates,
            crds,
            hooks,
            lookups: chart.lookups,
            written,
        })
    }

    /// The objects in the manifest of a release that Helm has installed. This blocks.
    pub fn installed(&self, manifest: &str) -> Result<Vec<Arc<DesiredObject>>, ChartError> {
        // It has whatever Helm generated or was given.
        let maker = Self {
            sensitivity: Sensitivity::Confidential,
            ..self.clone()
        };
        let file = RenderedFile {
            name: "Helm's release".into(),
            text: manifest.into(),
        };
        read(&file, |object| maker.member(object))
    }

    /// An object with the marks by which Helm knows its own, so that it can take the release back.
    fn member(&self, mut object: Value) -> Result<Arc<DesiredObject>, ManifestError> {
        for (part, key, value) in [
            ("labels", "app.kubernetes.io/managed-by", "Helm"),
            (
                "annotations",
                "meta.helm.sh/release-name",
                &self.release.name,
            ),
            (
                "annotations",
                "meta.helm.sh/release-namespace",
                &self.release.namespace,
            ),
        ] {
            marks::put(&mut object, part, key, value)?;
        }
        self.object(object)
    }

    /// A kind that is not built in may be cluster-scoped. The server then ignores its namespace.
    pub fn object(&self, mut object: Value) -> Result<Arc<DesiredObject>, ManifestError> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let kind = builtin::find(&text(&object["apiVersion"]), &text(&object["kind"]));
        let needs_namespace = kind.is_none_or(|kind| kind.namespaced)
            && text(&object["metadata"]["namespace"]).is_empty();
        if needs_namespace && let Some(Value::Object(metadata)) = object.get_mut("metadata") {
            metadata.insert("namespace".into(), self.release.namespace.as_str().into());
        }
        let object = DesiredObject::new(&self.set, &self.source, object, self.sensitivity)?;
        Ok(object.shared())
    }
}

fn read<T>(
    file: &RenderedFile,
    mut make: impl FnMut(Value) -> Result<T, ManifestError>,
) -> Result<Vec<T>, ChartError> {
    match payload::read_with(file.text.as_bytes(), |object| Ok(make(object)?)) {
        Ok(objects) => Ok(objects.into_iter().map(|(_, object)| object).collect()),
        Err(error) => Err(ChartError::InvalidOutput {
            file: file.name.clone(),
            error,
        }),
    }
}
