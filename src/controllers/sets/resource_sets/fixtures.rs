//! Small values for the tests of this folder's pure modules.

use serde_json::json;

use super::kinds::{Coexistence, ConditionLayout, ResourceSetKinds};
use super::set::{ResourceSetMode, StoredResourceSet};
use super::set_plan::ResourceSetPlan;
use crate::api::Kind;
use crate::api::cluster_api::resource_set::ResourceSetStrategy;
use crate::api::source::{SourceKind, SourceRef};
use crate::sources::{FetchedSource, ParsedSource, Unavailable};

pub fn kinds() -> ResourceSetKinds {
    let kind = |group: &str, name: &str| Kind {
        api_version: format!("{group}/v1beta2"),
        name: name.into(),
        plural: String::new(),
        namespaced: true,
    };
    ResourceSetKinds {
        sets: kind("addons.cluster.x-k8s.io", "ClusterResourceSet"),
        bindings: Some(kind("addons.cluster.x-k8s.io", "ClusterResourceSetBinding")),
        clusters: Some(kind("cluster.x-k8s.io", "Cluster")),
        layout: ConditionLayout::StandardFirst,
        has_cluster_name: true,
        coexistence: Coexistence::Alone,
    }
}

/// The set `base`, which selects every cluster. A source is `None` if missing, and otherwise
/// a list of `name=value` words, each a ConfigMap; any other word does not parse.
pub fn set_plan(
    strategy: ResourceSetStrategy,
    sources: &[(&str, Option<&str>)],
) -> ResourceSetPlan {
    let selector = json!({"matchExpressions": [{"key": "never", "operator": "DoesNotExist"}]});
    let set = json!({
        "metadata": {"name": "base", "uid": "1"},
        "spec": {"clusterSelector": selector, "strategy": strategy},
    });
    let set: StoredResourceSet = serde_json::from_value(set).unwrap();
    let sources = sources.iter().map(|(name, words)| {
        let source =
            words.map(|words| FetchedSource::of_values([("key".into(), payload(words))].into()));
        let reference = SourceRef {
            kind: SourceKind::ConfigMap,
            name: (*name).into(),
        };
        (
            reference,
            source
                .map(|content| ParsedSource::new(&content))
                .ok_or(Unavailable::Missing),
        )
    });
    ResourceSetPlan::new(
        &kinds().sets,
        &set,
        ResourceSetMode::Active,
        sources.collect(),
    )
}

fn payload(words: &str) -> Vec<u8> {
    let document = |word: &str| match word.split_once('=') {
        Some((name, value)) => {
            json!({
                "apiVersion": "v1", "kind": "ConfigMap",
                "metadata": {"name": name}, "value": value,
            })
        }
        None => json!({}),
    };
    json!(words.split(' ').map(document).collect::<Vec<_>>())
        .to_string()
        .into()
}
