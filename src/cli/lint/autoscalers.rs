//! Finds `replicas` beside an autoscaler. Under `Enforce`, the set would undo all that it does.

use serde::Deserialize;

use super::contents::{Contents, SourceObject};
use super::finding::{Level, LintFindings};
use super::input::{InputObject, KindAndKey};
use crate::api::outfitter::addon_set::{self, AddonSetSpec, Strategy};
use crate::payload::Identity;

struct AddonSet<'a> {
    input: &'a InputObject<'a>,
    spec: AddonSetSpec,
    objects: Vec<&'a SourceObject<'a>>,
}

pub fn check(inputs: &[InputObject<'_>], contents: &Contents<'_>, findings: &mut LintFindings) {
    let sets: Vec<_> = inputs
        .iter()
        .filter_map(|input| AddonSet::new(input, contents))
        .collect();
    for set in sets
        .iter()
        .filter(|set| set.spec.strategy == Strategy::Enforce)
    {
        let autoscalers: Vec<_> = sets
            .iter()
            .filter(|other| set.may_share_a_cluster_with(other))
            .flat_map(|other| &other.objects)
            .filter(|object| is_autoscaler(&object.identity))
            .collect();
        for workload in set
            .objects
            .iter()
            .filter(|object| set.enforces_replicas(object))
        {
            if let Some(autoscaler) = autoscalers.iter().find(|it| scales(it, &workload.identity)) {
                let message = format!(
                    "{} sets replicas beside {}, and the AddonSet {} would undo its scaling; \
                     remove the field, or list /spec/replicas under spec.ignore",
                    workload.name(),
                    autoscaler.name(),
                    set.input.id.key.name,
                );
                findings.insert(workload.finding(Level::Warning, message));
            }
        }
    }
}

impl<'a> AddonSet<'a> {
    /// `None` if `input` is no valid AddonSet.
    fn new(input: &'a InputObject<'a>, contents: &'a Contents<'a>) -> Option<Self> {
        if !input
            .manifest
            .identity
            .is(addon_set::GROUP, addon_set::KIND)
        {
            return None;
        }
        let spec = AddonSetSpec::deserialize(&input.object["spec"]).ok()?;
        let sources = spec.resources.iter();
        let objects = sources
            .filter_map(|resource| {
                contents.get(&KindAndKey::of_source(&input.id.key, &resource.on_hub()?))
            })
            .flatten()
            .collect();
        Some(Self {
            input,
            spec,
            objects,
        })
    }

    fn may_share_a_cluster_with(&self, other: &Self) -> bool {
        let theirs = &other.spec.cluster_selector.match_labels;
        let mut ours = self.spec.cluster_selector.match_labels.iter();
        self.input.id.key.namespace == other.input.id.key.namespace
            && ours.all(|(key, value)| theirs.get(key).is_none_or(|their| their == value))
    }

    fn enforces_replicas(&self, workload: &SourceObject<'_>) -> bool {
        let Identity { kind, key, .. } = &workload.identity;
        let is_ignored = (self.spec.ignore.iter())
            .filter(|rule| {
                rule.kind == *kind && rule.name.as_ref().is_none_or(|name| *name == key.name)
            })
            .flat_map(|rule| &rule.paths)
            .any(|path| path == "/spec/replicas" || path == "/spec");
        !workload.object["spec"]["replicas"].is_null() && !is_ignored
    }
}

fn is_autoscaler(object: &Identity) -> bool {
    object.is("autoscaling", "HorizontalPodAutoscaler") || object.is("keda.sh", "ScaledObject")
}

fn scales(autoscaler: &SourceObject<'_>, workload: &Identity) -> bool {
    let target = &autoscaler.object["spec"]["scaleTargetRef"];
    // KEDA's default.
    let kind = target["kind"].as_str().unwrap_or("Deployment");
    kind == workload.kind
        && target["name"] == workload.key.name
        && autoscaler.identity.place().namespace == workload.place().namespace
}
