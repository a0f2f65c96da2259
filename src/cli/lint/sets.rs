//! What can be known to be wrong with a set of either kind.

use std::collections::{BTreeSet, HashMap};

use kube::CustomResourceExt;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::checks::{Finding, Item, Level};
use crate::api::cluster_api::binding::MAX_ITEMS;
use crate::api::cluster_api::resource_set::{self, ClusterResourceSet, ResourceSetSpec};
use crate::api::outfitter::addon_set::{self, AddonSet, AddonSetSpec, SourceSpec};
use crate::api::{Key, Kind};
use crate::controllers::sets::addon_sets::{
    Policy, Revision, RevisionPart, SourceContent, dependencies,
};
use crate::payload::gzip;
use crate::sources::Content;

/// How the sets read a source.
#[derive(Clone, Copy, Default)]
pub struct Listed {
    pub by_resource_set: bool,
    pub template: bool,
}

/// Returns the sources that the sets list, by their kind and place.
pub fn check(
    items: &[Item<'_>],
    findings: &mut BTreeSet<Finding>,
) -> HashMap<(String, Key), Listed> {
    let mut listed = HashMap::<_, Listed>::new();
    for item in items {
        let mut set = Check {
            item,
            items,
            findings,
        };
        let (resources, by_resource_set) = match (
            Kind::group_of(&item.manifest.api_version),
            item.place.0.as_str(),
        ) {
            (resource_set::GROUP, resource_set::KIND) => (set.resource_set(), true),
            (addon_set::GROUP, addon_set::KIND) => (set.addon_set(), false),
            _ => continue,
        };
        if resources.len() > MAX_ITEMS {
            set.error("resources", &format!("lists more than {MAX_ITEMS} sources"));
        }
        for resource in resources {
            if set.source(&resource).is_none() {
                let message =
                    format_args!("lists {}, which is not among these files", resource.source);
                set.findings
                    .insert(item.finding(Level::Warning, "resources", message));
            }
            let how = listed.entry(set.place(&resource)).or_default();
            how.by_resource_set |= by_resource_set;
            how.template |= resource.template;
        }
    }
    listed
}

struct Check<'a, 'i> {
    item: &'a Item<'i>,
    items: &'a [Item<'i>],
    findings: &'a mut BTreeSet<Finding>,
}

impl<'a, 'i> Check<'a, 'i> {
    fn resource_set(&mut self) -> Vec<SourceSpec> {
        let Some(spec) = self.spec::<ClusterResourceSet, ResourceSetSpec>() else {
            return Vec::new();
        };
        if let Err(problem) = spec.cluster_selector.validate() {
            self.error(
                "clusterSelector",
                &format!("has an invalid clusterSelector: {problem}"),
            );
        }
        spec.resources
            .into_iter()
            .map(|source| SourceSpec {
                source,
                template: false,
            })
            .collect()
    }

    fn addon_set(&mut self) -> Vec<SourceSpec> {
        let Some(spec) = self.spec::<AddonSet, AddonSetSpec>() else {
            return Vec::new();
        };
        let (policy, key) = (Policy::new(spec), &self.item.place.1);
        let needs = |name: &str| {
            let other = self
                .items
                .iter()
                .find(|it| it.place == (addon_set::KIND.into(), key.sibling(name)))?;
            serde_json::from_value(other.object["spec"]["dependsOn"].clone()).ok()
        };
        for problem in policy
            .problems
            .iter()
            .chain(&dependencies::cycle(&key.name, needs))
        {
            self.error(
                problem.split(['.', ':', ' ']).nth(1).unwrap_or_default(),
                &format!("is invalid: {problem}"),
            );
        }
        for resource in &policy.spec.resources {
            let Some(item) = self.source(resource) else {
                continue;
            };
            // What is wrong with a plain source as such is reported where it stands, with its line.
            let Ok(content) = Content::of_manifest(resource.source.kind, &item.object) else {
                continue;
            };
            let is_plain = !resource.template
                && content.binary.is_empty()
                && !content.values.keys().any(|it| it.ends_with(gzip::SUFFIX));
            if is_plain && content.parse().manifests.is_err() {
                continue;
            }
            if let Err(problem) = Revision::parse(
                key,
                vec![RevisionPart {
                    resource: resource.clone(),
                    source: SourceContent::new(content).into(),
                }],
            ) {
                let problem = problem
                    .split_once(": ")
                    .map_or(&*problem, |(_, cause)| cause);
                self.findings.insert(item.finding(
                    Level::Error,
                    "",
                    format_args!("has a bad payload: {problem}"),
                ));
            }
        }
        policy.spec.resources
    }

    fn spec<K: CustomResourceExt, Spec: DeserializeOwned>(&mut self) -> Option<Spec> {
        let (crd, written) = (json!(K::crd()), &self.item.object["spec"]);
        self.find_unknown(
            written,
            &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"],
        );
        let spec = serde_path_to_error::deserialize(written).inspect_err(|problem| {
            let path = problem.path().to_string();
            self.error(
                path.split(['.', '[']).next().unwrap_or_default(),
                &format!("has an invalid spec: {problem}"),
            );
        });
        spec.ok()
    }

    fn find_unknown(&mut self, value: &Value, schema: &Value) {
        for item in value.as_array().into_iter().flatten() {
            self.find_unknown(item, &schema["items"]);
        }
        let Some((fields, known)) = value.as_object().zip(schema["properties"].as_object()) else {
            return;
        };
        for (name, field) in fields {
            if let Some(schema) = known.get(name) {
                self.find_unknown(field, schema);
            } else {
                let expected = known
                    .keys()
                    .map(String::as_str)
                    .collect::<Vec<_>>()
                    .join(", ");
                self.error(
                    name,
                    &format!("has the unknown field {name}; expected {expected}"),
                );
            }
        }
    }

    fn place(&self, SourceSpec { source, .. }: &SourceSpec) -> (String, Key) {
        (
            source.kind.served().name.clone(),
            self.item.place.1.sibling(&source.name),
        )
    }

    fn source(&self, resource: &SourceSpec) -> Option<&'a Item<'i>> {
        let place = self.place(resource);
        self.items.iter().find(|item| item.place == place)
    }

    fn error(&mut self, key: &str, message: &str) {
        self.findings
            .insert(self.item.finding(Level::Error, key, message));
    }
}
