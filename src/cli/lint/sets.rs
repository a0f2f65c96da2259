//! Checks ClusterResourceSets and AddonSets.

use std::collections::HashMap;

use kube::CustomResourceExt;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::finding::{Level, LintFindings};
use super::input::{InputObject, KindAndKey};
use crate::api::Kind;
use crate::api::cluster_api::binding::MAX_ITEMS;
use crate::api::cluster_api::resource_set::{self, ClusterResourceSet, ResourceSetSpec};
use crate::api::outfitter::addon_set::{self, AddonSet, AddonSetSpec};
use crate::api::outfitter::addon_source::SourceSpec;
use crate::api::outfitter::addon_values::ValueSource;
use crate::api::source::{SourceKind, SourceRef};
use crate::controllers::sets::addon_sets::{Policy, dependencies};
use crate::payload::gzip;
use crate::sources::{
    FetchedSource, ParsedSource, Revision, RevisionError, RevisionPart, SourceContent,
};
use crate::targets::SetKind;
use crate::targets::Tenancy;

/// How the sets in the input read a source.
#[derive(Clone, Copy, Default)]
pub struct SourceUsage {
    /// It holds a chart, or values for a chart or a template, and no manifests.
    pub holds_values: bool,
    /// At least one ClusterResourceSet lists it.
    pub by_resource_set: bool,
    /// At least one AddonSet lists it with `template: true`.
    pub as_template: bool,
}

pub type ListedSources = HashMap<KindAndKey, SourceUsage>;

/// Checks every set among `inputs`, and returns the sources that they list.
pub fn check(inputs: &[InputObject<'_>], findings: &mut LintFindings) -> ListedSources {
    let mut listed = ListedSources::new();
    for set in inputs {
        let kind = match (
            Kind::group_of(&set.manifest.api_version),
            set.id.kind.as_str(),
        ) {
            (resource_set::GROUP, resource_set::KIND) => SetKind::ResourceSet,
            (addon_set::GROUP, addon_set::KIND) => SetKind::AddonSet,
            _ => continue,
        };
        let mut check = SetCheck {
            set,
            inputs,
            findings,
        };
        let resources = match kind {
            SetKind::ResourceSet => check.resource_set(),
            SetKind::AddonSet => check.addon_set(),
        };
        for id in check.value_objects() {
            listed.entry(id).or_default().holds_values = true;
        }
        if resources.len() > MAX_ITEMS {
            check.error("resources", &format!("lists more than {MAX_ITEMS} sources"));
        }
        for resource in &resources {
            for source in resource.hub_inputs() {
                let id = check.source_id(&source);
                if check.find(&id).is_none() {
                    let message = format!("lists {source}, which is not among these files");
                    check
                        .findings
                        .insert(set.finding_at("resources", Level::Warning, message));
                }
                let usage = listed.entry(id).or_default();
                usage.by_resource_set |= kind == SetKind::ResourceSet;
                usage.as_template |= resource.template;
                usage.holds_values |= resource.is_chart();
            }
        }
    }
    listed
}

struct SetCheck<'a> {
    set: &'a InputObject<'a>,
    inputs: &'a [InputObject<'a>],
    findings: &'a mut LintFindings,
}

impl<'a> SetCheck<'a> {
    /// Checks a ClusterResourceSet, and returns its sources.
    fn resource_set(&mut self) -> Vec<SourceSpec> {
        let Some(spec) = self.spec::<ClusterResourceSet, ResourceSetSpec>() else {
            return Vec::new();
        };
        if let Err(error) = spec.cluster_selector.validate() {
            self.error(
                "clusterSelector",
                &format!("has an invalid clusterSelector: {error}"),
            );
        }
        spec.resources
            .into_iter()
            .map(|source| SourceSpec::of(source, false))
            .collect()
    }

    /// The ConfigMaps and Secrets among the inputs that its `valuesFrom` may name.
    fn value_objects(&self) -> Vec<KindAndKey> {
        let written = self.set.object["spec"]["valuesFrom"].clone();
        let entries: Vec<ValueSource> = serde_json::from_value(written).unwrap_or_default();
        let is_named = |id: &&KindAndKey| {
            entries.iter().any(|entry| {
                let name = id.key.name.clone();
                entry.kind == id.kind
                    && entry
                        .hub_kind()
                        .is_some_and(|kind| entry.may_name(&SourceRef { kind, name }))
            })
        };
        self.inputs
            .iter()
            .map(|input| &input.id)
            .filter(is_named)
            .cloned()
            .collect()
    }

    /// Checks an AddonSet, and returns its sources.
    fn addon_set(&mut self) -> Vec<SourceSpec> {
        let Some(spec) = self.spec::<AddonSet, AddonSetSpec>() else {
            return Vec::new();
        };
        let key = &self.set.id.key;
        let policy = Policy::new(key.clone(), spec, &Tenancy::default());
        let dependencies_of = |name: &str| {
            let other = self.find(&KindAndKey {
                kind: addon_set::KIND.into(),
                key: key.sibling(name),
            })?;
            serde_json::from_value(other.object["spec"]["dependsOn"].clone()).ok()
        };
        let cycle = dependencies::cycle(&key.name, dependencies_of);
        for problem in &policy.problems {
            self.error(problem.top_level_field(), &format!("is invalid: {problem}"));
        }
        if let Some(cycle) = cycle {
            self.error("dependsOn", &format!("is invalid: {cycle}"));
        }
        for resource in &policy.spec.resources {
            self.addon_set_source(resource, &policy.spec);
            self.settings(resource);
        }
        for entry in &policy.spec.values_from {
            if entry.hub_kind().is_some() && !entry.differs_by_cluster() {
                let message = format!(
                    "reads the {} {} for every cluster, so an edit of it passes no stage; put shared values in the sources",
                    entry.kind, entry.name
                );
                (self.findings).insert(self.set.finding_at("valuesFrom", Level::Warning, message));
            }
        }
        policy.spec.resources
    }

    /// Parses one source as the daemon would for this AddonSet, with its gzip and its templates.
    fn addon_set_source(&mut self, resource: &SourceSpec, spec: &AddonSetSpec) {
        let Some(listed) = resource.on_hub().filter(|_| !resource.is_chart()) else {
            return;
        };
        let Some(source) = self.find(&self.source_id(&listed)) else {
            return;
        };
        // A source that does not decode, or a plain one that does not parse, is reported by its own
        // check, which can give the line.
        let Ok(content) = FetchedSource::of_manifest(listed.kind, &source.object) else {
            return;
        };
        let is_plain = !resource.template
            && content.binary.is_empty()
            && !content.values.keys().any(|key| key.ends_with(gzip::SUFFIX));
        if is_plain && ParsedSource::new(&content).manifests.is_err() {
            return;
        }
        let part = RevisionPart {
            resource: resource.clone(),
            source: SourceContent::new(content).into(),
        };
        match Revision::parse(&self.set.id.key, vec![part]) {
            Err(RevisionError::Source { problem, .. }) => {
                let message = format!("has a bad payload: {problem}");
                self.findings.insert(source.finding(Level::Error, message));
            }
            Err(_) => {}
            Ok(revision) => {
                let is_given = |name: &&str| spec.values_from.iter().any(|it| it.alias == *name);
                for name in revision.values_read().flatten().filter(|it| !is_given(it)) {
                    // What looks like an expression in a Secret may be a part of a password.
                    let name = if listed.kind == SourceKind::Secret {
                        "..."
                    } else {
                        name
                    };
                    self.error(
                        "resources",
                        &format!("has no valuesFrom for values.{name}, which {listed} reads"),
                    );
                }
            }
        }
    }

    /// Parses a source's values and patches, with their templates. Values that are not among the
    /// files count as empty.
    fn settings(&mut self, resource: &SourceSpec) {
        let mut files = Vec::new();
        for listed in resource.values_from() {
            let found = self.find(&self.source_id(&listed.source));
            let read = found
                .and_then(|it| FetchedSource::of_manifest(listed.source.kind, &it.object).ok());
            let file = read.map(|it| SourceContent::new(it).values.remove(listed.key()));
            if file == Some(None) {
                let message = format!(
                    "reads {} of {}, which has no such key",
                    listed.key(),
                    listed.source
                );
                self.error("resources", &message);
            }
            files.push(file.flatten().unwrap_or_default());
        }
        let part = RevisionPart::chart(resource, Vec::new(), files);
        for problem in part.problems_of_settings() {
            self.error("resources", &format!("is invalid: {resource}: {problem}"));
        }
    }

    /// The set's spec, checked against the CRD of `K`. `None`, with a finding, if it does not
    /// decode.
    fn spec<K: CustomResourceExt, Spec: DeserializeOwned>(&mut self) -> Option<Spec> {
        let crd = json!(K::crd());
        let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        let written = &self.set.object["spec"];
        self.unknown_fields(written, &schema["properties"]["spec"]);
        match serde_path_to_error::deserialize(written) {
            Ok(spec) => Some(spec),
            Err(error) => {
                let path = error.path().to_string();
                let field = path.split(['.', '[']).next().unwrap_or_default();
                self.error(field, &format!("has an invalid spec: {error}"));
                None
            }
        }
    }

    /// Reports each field of `value`, at any depth, that `schema` does not have.
    fn unknown_fields(&mut self, value: &Value, schema: &Value) {
        for item in value.as_array().into_iter().flatten() {
            self.unknown_fields(item, &schema["items"]);
        }
        let Some((fields, known)) = value.as_object().zip(schema["properties"].as_object()) else {
            return;
        };
        for (name, field) in fields {
            if let Some(schema) = known.get(name) {
                self.unknown_fields(field, schema);
            } else {
                let expected: Vec<_> = known.keys().map(String::as_str).collect();
                let expected = expected.join(", ");
                self.error(
                    name,
                    &format!("has the unknown field {name}; expected {expected}"),
                );
            }
        }
    }

    fn source_id(&self, source: &SourceRef) -> KindAndKey {
        KindAndKey::of_source(&self.set.id.key, source)
    }

    fn find(&self, id: &KindAndKey) -> Option<&'a InputObject<'a>> {
        self.inputs.iter().find(|input| input.id == *id)
    }

    /// Reports an error in the set, on the line of `key`.
    fn error(&mut self, key: &str, message: &str) {
        self.findings
            .insert(self.set.finding_at(key, Level::Error, message));
    }
}
