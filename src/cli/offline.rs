//! Rendering the AddonSets in files without a hub or a cluster, for `render` and `lint --fetch`.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{anyhow, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::files::File;
use super::lint;
use crate::api::outfitter::addon_set;
use crate::api::source::{SourceKind, SourceRef};
use crate::controllers::sets::addon_sets::{ClusterRenderer, Member, SetPlan, StoredAddonSet};
use crate::payload;
use crate::sources::charts::ChartCluster;
use crate::sources::origins::Origins;
use crate::sources::{
    Desired, FetchedSource, Gatherer, Unavailable, ValuePlace, Variables, decoded_data,
};
use crate::targets::Tenancy;

#[derive(Default)]
pub struct OfflineSets {
    pub sets: Vec<StoredAddonSet>,
    /// The ConfigMaps and Secrets, by namespace.
    sources: HashMap<String, HashMap<SourceRef, Value>>,
}

/// The cluster that the sets are rendered for.
pub struct DescribedCluster {
    /// What templates read as `cluster`.
    pub document: Value,
    /// Empty for Helm's default.
    pub kube_version: String,
    pub api_versions: Vec<String>,
}

impl Default for DescribedCluster {
    fn default() -> Self {
        let metadata =
            json!({"name": "cluster", "namespace": "default", "labels": {}, "annotations": {}});
        Self {
            document: json!({"metadata": metadata}),
            kube_version: String::new(),
            api_versions: Vec::new(),
        }
    }
}

impl OfflineSets {
    pub fn read(files: &[File], default_namespace: &str) -> anyhow::Result<Self> {
        let errors = lint::errors(files, default_namespace);
        ensure!(
            errors.is_empty(),
            "the files cannot be used\n{}",
            errors.trim_end()
        );
        let mut found = Self::default();
        for file in files {
            let read =
                payload::read(&file.bytes).map_err(|error| anyhow!("{}: {error}", file.name))?;
            for (_, manifest) in read {
                let identity = &manifest.identity;
                let mut object = manifest.object();
                let namespace = object["metadata"]["namespace"].as_str();
                let namespace = namespace.unwrap_or(default_namespace).to_owned();
                object["metadata"]["namespace"] = namespace.as_str().into();
                let mut kinds = SourceKind::ALL.into_iter();
                if let Some(kind) = kinds.find(|kind| identity.is("", &kind.served().name)) {
                    let name = identity.key.name.clone();
                    let sources = found.sources.entry(namespace).or_default();
                    sources.insert(SourceRef { kind, name }, object);
                } else if identity.is(addon_set::GROUP, addon_set::KIND) {
                    found.sets.push(serde_json::from_value(object)?);
                }
            }
        }
        Ok(found)
    }

    /// Fetches the set's sources, and returns its first revision with them.
    pub async fn fetch(&self, set: &StoredAddonSet, origins: &Origins) -> anyhow::Result<SetPlan> {
        let key = set.key();
        let none = HashMap::new();
        let gatherer = Gatherer {
            origins,
            set: &key,
            files: self.sources.get(&key.namespace).unwrap_or(&none),
            hub: None,
            ledger: &set.ledger(),
        };
        let found = gatherer.gather(&set.spec.resources).await?;
        Ok(SetPlan::once_completed(
            set,
            found.parts,
            &Tenancy::default(),
            Timestamp::now(),
        )?)
    }

    /// What the set would install on the cluster. Its values from the hub are those in the files, and
    /// the cluster has none.
    pub async fn render(
        &self,
        plan: &SetPlan,
        origins: &Origins,
        cluster: &DescribedCluster,
    ) -> anyhow::Result<Arc<Desired>> {
        let (namespace, document) = (&plan.key.namespace, cluster.document.to_string().into());
        let none = HashMap::new();
        let files = self.sources.get(namespace).unwrap_or(&none);
        let read =
            async |place: &ValuePlace| value_in(files, place).unwrap_or(Err(Unavailable::Missing));
        let values = plan
            .policy
            .values
            .clone()?
            .read(namespace, &document, read)
            .await;
        let renderer = ClusterRenderer {
            renderer: &origins.renderer,
            namespace: &plan.key.namespace,
            variables: Variables {
                cluster: document,
                values,
            },
            cluster: ChartCluster::Described {
                kube_version: &cluster.kube_version,
                api_versions: &cluster.api_versions,
            },
            entries: &[],
        };
        let id = plan.ledger.current.as_deref().unwrap_or_default();
        let rollout = plan.rollout_facts(id, &Member::default());
        Ok(renderer.render(plan, plan.revision(id)?, rollout).await?)
    }
}

/// The value, if it is a ConfigMap or Secret among the `files` of its namespace.
pub fn value_in(
    files: &HashMap<SourceRef, Value>,
    place: &ValuePlace,
) -> Option<Result<Value, Unavailable>> {
    let ValuePlace::Hub(kind, key) = place else {
        return None;
    };
    let (kind, name) = (*kind, key.name.clone());
    let object = files.get(&SourceRef { kind, name })?;
    Some(FetchedSource::of_manifest(kind, object).map(decoded_data))
}
